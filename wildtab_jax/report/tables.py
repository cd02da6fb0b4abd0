"""The tables that the terminal and the page show, as text."""

import pandas as pd

from wildtab_jax.records import RULES
from wildtab_jax.report.findings import compare_with_erm
from wildtab_jax.report.numbers import decimals, gap, number, with_error
from wildtab_jax.report.results import Results


def digits_for(results: Results, rule: str, metric: str) -> int:
    return decimals(
        results.score(method, rule, "test_out", metric)[0] for method in results.contenders
    )


def main_table(results: Results, rule: str, metric: str) -> pd.DataFrame:
    digits, rows = digits_for(results, rule, metric), []
    for method, records in results.contenders.items():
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
        budget = f"{len(records)}/{results.draws(method) * results.seeds}"
        diverged = sum(record.status == "diverged" for record in records)
        rows.append([method, *scores, gap(inside[0], outside[0]), budget, str(diverged)])
    return pd.DataFrame(
        rows, columns=["method", "valid_out", "test_in", "test_out", "gap", "runs", "diverged"]
    )


def verdict_table(results: Results, rule: str) -> pd.DataFrame:
    digits, rows = digits_for(results, rule, results.metrics[0]), []
    for method, comparison in compare_with_erm(results, rule).items():
        estimate, low, high = (number(value, digits, "+") for value in comparison.interval)
        interval = f"{low} to {high}" if comparison.seeds > 1 else "needs two seeds"
        wins = f"{comparison.wins}/{comparison.seeds}"
        rows.append([method, comparison.verdict, estimate, interval, wins])
    return pd.DataFrame(rows, columns=["method", "verdict", "minus ERM", "interval", "seeds won"])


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
        for method in results.contenders
    ]
    return pd.DataFrame(rows, columns=["method", *RULES])


def choices_table(results: Results, rule: str) -> pd.DataFrame:
    rows = []
    for method, choices in results.choices[rule].items():
        for record, evaluation, _ in choices:
            run, step = record.run, record.evaluations[evaluation]
            settings = ", ".join(
                f"{name}={value if isinstance(value, int) else format(value, '.3g')}"
                for name, value in run.hparams.items()
            )
            rows.append([method, str(run.id.seed), str(run.id.draw), str(step), settings])
    return pd.DataFrame(rows, columns=["method", "seed", "draw", "step", "hyperparameters"])


def notes(results: Results, rule: str) -> list[str]:
    """All that a reader of the tables should bear in mind."""
    found = list(results.study.notes)
    for method, choices in results.choices[rule].items():
        if 0 < len(choices) < results.seeds and method not in results.missing:
            found.append(
                f"{method} has a usable run in only {len(choices)} of {results.seeds} seeds."
            )
    compared = sum(map(len, results.contenders.values()))
    if beyond := sum(record.finished for record in results.records) - compared:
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
