"""The tables that the terminal and the page show, as text."""

import pandas as pd

from wildtab_jax.analysis.results import Results
from wildtab_jax.analysis.selection import mean_and_stderr
from wildtab_jax.analysis.verdict import STALLED, compare_with_erm, stalled_shares
from wildtab_jax.core.families import is_member
from wildtab_jax.core.records import RECOMMENDED, RULES
from wildtab_jax.report.numbers import change, decimals, gap, number, with_error

_SHIFTS = {
    "no shift": "test_in",
    "new sources": "test_new_sources",
    "later times": "test_later",
    "both": "test_out",
}


def digits_for(results: Results, rule: str, metric: str) -> int:
    return decimals(
        results.score(method, rule, "test_out", metric)[0] for method in results.methods
    )


def main_table(results: Results, rule: str, metric: str) -> pd.DataFrame:
    digits, rows = digits_for(results, rule, metric), []
    for method in results.methods:
        records = results.contenders.get(method, [])
        validation, inside, outside = (
            results.score(method, rule, split, metric)
            for split in ("valid_out", "test_in", "test_out")
        )
        # The validation score only shows what chose the run, so it goes without an error.
        scores = [
            number(validation[0], digits),
            with_error(*inside, digits),
            with_error(*outside, digits),
        ]
        if records and not results.choices[rule][method]:
            scores = ["all failed"] * 3
        diverged = sum(record.status == "diverged" for record in records)
        counts = (
            ["-", "-"]
            if method == RECOMMENDED
            else [f"{len(records)}/{results.budget(method)}", str(diverged)]
        )
        rows.append([method, *scores, gap(inside[0], outside[0]), *counts])
    return pd.DataFrame(
        rows, columns=["method", "valid_out", "test_in", "test_out", "gap", "runs", "diverged"]
    )


def verdict_table(results: Results, rule: str) -> pd.DataFrame:
    rows = []
    for method, comparison in compare_with_erm(results, rule).items():
        estimate, low, high = map(change, comparison.ratio[:3])
        interval = f"{low} to {high}" if comparison.seeds > 1 else "needs two seeds"
        wins = f"{comparison.wins}/{comparison.seeds}"
        rows.append([method, comparison.verdict, estimate, interval, wins])
    return pd.DataFrame(rows, columns=["method", "verdict", "against ERM", "interval", "won"])


def rules_table(results: Results, metric: str) -> pd.DataFrame:
    """test_out under each selection rule."""
    digits = digits_for(results, RULES[0], metric)
    rows = [
        [
            method,
            *(
                with_error(*results.score(method, rule, "test_out", metric), digits)
                for rule in RULES
            ),
        ]
        for method in results.methods
    ]
    return pd.DataFrame(rows, columns=["method", *RULES])


def shift_table(results: Results, rule: str, metric: str) -> pd.DataFrame:
    """A backtest's scores under each kind of shift. Empty unless it has both sources and time."""
    splits = {name: split for name, split in _SHIFTS.items() if split in results.held_out}
    digits = digits_for(results, rule, metric)
    rows = [
        [
            method,
            *(
                with_error(*results.score(method, rule, each, metric), digits)
                for each in splits.values()
            ),
        ]
        for method in results.methods
    ]
    return pd.DataFrame(rows if len(splits) > 2 else [], columns=["method", *splits])


def fold_table(results: Results, rule: str, metric: str) -> pd.DataFrame:
    """A backtest's test_out score in each fold."""
    digits, folds, rows = digits_for(results, rule, metric), range(len(results.studies)), []
    for method in results.methods:
        seeds = results.by_seed(method, rule).values()
        scores = (
            [results.value(each[fold], "test_out", metric) for each in seeds] for fold in folds
        )
        rows.append([method, *(with_error(*mean_and_stderr(each), digits) for each in scores)])
    return pd.DataFrame(rows, columns=["method", *(f"fold {fold}" for fold in folds)])


def splits_table(results: Results) -> pd.DataFrame:
    rows = [
        [
            f"{name}, fold {fold}" if results.earlier else name,
            f"{split.rows:,}",
            len(split.sources) or "-",
            len(split.domains),
            " to ".join(split.period) or "-",
        ]
        for fold, study in enumerate(results.studies)
        for name, split in study.data.splits.items()
        if not results.earlier or name in ("train", "valid_out", "test_out")
    ]
    return pd.DataFrame(rows, columns=["split", "rows", "sources", "domains", "period"])


def choices_table(results: Results, rule: str) -> pd.DataFrame:
    rows = []
    for method in results.contenders:
        for record, evaluation, _ in results.choices[rule][method]:
            run, step = record.run, record.evaluations[evaluation]
            settings = ", ".join(
                f"{name}={value if isinstance(value, int) else format(value, '.3g')}"
                for name, value in run.hparams.items()
            )
            rows.append([method, record.fold, run.id.seed, run.id.draw, step, settings])
    table = pd.DataFrame(
        rows, columns=["method", "fold", "seed", "draw", "step", "hyperparameters"]
    )
    return table if results.earlier else table.drop(columns="fold")


def notes(results: Results, rule: str) -> list[str]:
    """All that a reader of the tables should bear in mind."""
    found = list(dict.fromkeys(note for study in results.studies for note in study.notes))
    for method in results.contenders:
        usable = len(results.by_seed(method, rule))
        if 0 < usable < results.seeds and method not in results.missing:
            found.append(f"{method} has a usable run in only {usable} of {results.seeds} seeds.")
    if stalled := [
        f"{name} ({share:.0%})" for name, share in stalled_shares(results).items() if share > 0.5
    ]:
        found.append(
            f"Most draws stalled for {', '.join(stalled)}: they ended with over {STALLED} times "
            "tuned ERM's error in domain, so the search had few to choose from. Raise train.steps, "
            "or narrow the ranges with search.space."
        )
    compared = sum(map(len, results.contenders.values()))
    if (
        beyond := sum(each.finished and not is_member(each.id.model) for each in results.records)
        - compared
    ):
        found.append(
            f"{beyond:,} runs lie beyond the latest command's draws or seeds. "
            "They are kept, and listed in runs.csv, but not compared."
        )
    return found


def unfinished(results: Results) -> str:
    return (
        f"{sum(results.missing.values()):,} runs are missing, of {', '.join(results.missing)}. "
        "To complete them, run the search with these among its objectives or baselines."
    )
