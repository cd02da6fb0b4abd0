"""What the results say: the verdict against ERM, and how far validation could be trusted."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.core.families import CONSTANT
from wildtab_jax.records import RECOMMENDED
from wildtab_jax.report.results import Results
from wildtab_jax.report.statistics import (
    MIN_GROUPS,
    Interval,
    expected_performance,
    paired_interval,
)
from wildtab_jax.selection import best_checkpoint

BETTER, WORSE, UNCLEAR = "better", "worse", "unclear"
_HARDLY = 0.05  # of a constant's error


class Comparison(NamedTuple):
    """A method's test_out error minus ERM's, over the seeds that both have."""

    interval: Interval
    seeds: int
    wins: int  # the seeds in which its error is the lower
    fair: bool = True  # whether both have had their full budget

    @property
    def verdict(self) -> str:
        if not self.fair:
            return "unfinished"
        return BETTER if self.interval.high < 0 else WORSE if self.interval.low > 0 else UNCLEAR


class Curve(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    spread: np.ndarray


def out_of_domain_rows(results: Results) -> np.ndarray:
    """test_out's `[source, period]` rows, in the groups that the verdict takes for samples."""
    return _as_samples(results, results.cell_rows("test_out"))


def compare_with_erm(results: Results, rule: str) -> dict[str, Comparison]:
    """The objectives, the baselines and `recommended` are three families of comparisons."""
    if "erm" not in results.contenders:
        return {}
    erm, rows = results.cells("erm", rule, "test_out"), out_of_domain_rows(results)
    rivals = [method for method in results.methods if method != "erm"]
    families = Counter(_family(results, each) for each in rivals)
    comparisons = {}
    for method in rivals:
        cells = results.cells(method, rule, "test_out")
        if method == RECOMMENDED and cells:  # the one predictor meets each of ERM's seeds
            cells = dict.fromkeys(erm, cells[0])
        paired = [_as_samples(results, cells[seed] - erm[seed]) for seed in cells if seed in erm]
        if paired and np.isfinite(paired).all():
            interval = paired_interval(np.array(paired), rows, families[_family(results, method)])
            base = np.mean([erm[seed].sum() for seed in erm]) / rows.sum()
            if results.metric.power > 1:
                interval = Interval(
                    *(results.metric.error(base + np.array(interval)) - results.metric.error(base))
                )
            fair = not results.missing.keys() & {"erm", method}
            wins = sum(each.sum() < 0 for each in paired)
            comparisons[method] = Comparison(interval, len(paired), wins, fair)
    return comparisons


def answer(results: Results, rule: str) -> list[str]:
    """The verdict in plain words, with its headline first."""
    failed = [
        name
        for name, runs in results.contenders.items()
        if runs and not results.choices[rule][name]
    ]
    failures = [f"Every run diverged for {', '.join(failed)}."] if failed else []
    failures += against_constant(results, rule)
    comparisons = {
        name: each for name, each in compare_with_erm(results, rule).items() if each.fair
    }
    if not comparisons:
        return [
            "There is no verdict: it needs a full, usable search of ERM and of another method.",
            *failures,
        ]
    if max(each.seeds for each in comparisons.values()) < 2:
        return ["There is no verdict: it needs at least two seeds.", *failures]

    def named(verdict: str) -> str:
        return ", ".join(method for method, each in comparisons.items() if each.verdict == verdict)

    than_erm = f"better than ERM out of domain, by {results.metric.title.removesuffix(' (%)')}"
    sentences = [
        f"Clearly {than_erm}: {named(BETTER)}."
        if named(BETTER)
        else f"Nothing is clearly {than_erm}."
    ]
    if named(WORSE):
        sentences.append(f"Clearly worse: {named(WORSE)}.")
    lowest = min(comparisons, key=lambda method: comparisons[method].interval.estimate)
    if comparisons[lowest].interval.estimate < 0 and comparisons[lowest].verdict == UNCLEAR:
        sentences.append(f"{lowest} has the lowest error, by a margin that chance could explain.")
    rows = out_of_domain_rows(results)
    if results.study.data.splits["test_out"].sources and len(rows) < MIN_GROUPS:
        sentences.append("test_out has too few sources to speak for other sources than its own.")
    return sentences + failures


def against_constant(results: Results, rule: str) -> list[str]:
    """A sentence if no method is much better out of domain than one that ignores the inputs."""
    metric = results.metric
    scores = {
        each: results.score(each, rule, "test_out", metric.name)[0] for each in results.methods
    }
    errors = {each: metric.flip(score) for each, score in scores.items() if np.isfinite(score)}
    constant = errors.pop(CONSTANT, np.nan)
    best = min(errors, key=errors.__getitem__, default=None)
    if best is None or not errors[best] >= (1 - _HARDLY) * constant:
        return []
    how = "hardly beats" if errors[best] < constant else "does not beat"
    return [
        f"The best model, {best}, {how} a constant out of domain: its {metric.title} is "
        f"{scores[best]:.4g}, and the constant's {scores[CONSTANT]:.4g}."
    ]


def validation_against_test(results: Results, rule: str) -> pd.DataFrame:
    """Each run's validation score and test_out error, and whether its seed chose it."""
    rows = []
    for method, records in results.contenders.items():
        # Folds differ in how hard they are, so only the latest one's runs are set side by side.
        records = [each for each in records if each.fold == len(results.earlier)]
        chosen = {id(choice.record) for choice in results.choices[rule][method]}
        for record in records:
            if choice := best_checkpoint(record, rule):
                test = results.metric.flip(results.value(choice, "test_out", results.metric.name))
                rows.append((method, choice.score, test, id(record) in chosen))
    table = pd.DataFrame(rows, columns=["method", "validation", "test", "chosen"])
    return table.astype({"validation": float, "test": float, "chosen": bool})


def rank_correlation(runs: pd.DataFrame) -> float:
    """NaN if there are too few runs, or no spread, to tell."""
    ranks = runs[["validation", "test"]].dropna().rank()
    if len(ranks) < 3 or (ranks.nunique() < 2).any():
        return np.nan
    return float(np.corrcoef(ranks.to_numpy().T)[0, 1])


def search_curves(
    results: Results, rule: str, *, oracle: bool = False, replacement: bool = True
) -> dict[str, Curve]:
    """The test_out error to expect from a search of n draws, with all seeds' runs as the pool.

    With `oracle`, runs are ranked by that same test error, which no real search can do.
    """
    runs = validation_against_test(results, rule)
    curves = {}
    for method, own in runs[np.isfinite(runs["test"])].groupby("method", sort=False):
        test = own["test"].to_numpy()
        scores = test if oracle else own["validation"].to_numpy()
        count = min(len(own), results.draws(method))
        mean, spread = expected_performance(scores, test, count, replacement=replacement)
        curves[method] = Curve(np.arange(1, count + 1), mean, spread)
    return curves


def _family(results: Results, method: str) -> tuple[bool, bool]:
    return results.is_baseline(method), method == RECOMMENDED


def _as_samples(results: Results, cells: np.ndarray) -> np.ndarray:
    """Domains that are only blocks of time are one source, and enough folds are the periods."""
    if len(results.studies) >= MIN_GROUPS:
        folds = results.grid("test_out").period_folds
        cells = cells @ (folds[:, None] == np.unique(folds))
    has_sources = results.study.data.splits["test_out"].sources
    return cells if has_sources else cells.sum(axis=0, keepdims=True)
