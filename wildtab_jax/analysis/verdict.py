"""Each method against ERM, out of domain."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from wildtab_jax.analysis.results import Results
from wildtab_jax.analysis.statistics import (
    MIN_GROUPS,
    Interval,
    paired_interval,
)
from wildtab_jax.core.records import RECOMMENDED

BETTER, WORSE, UNCLEAR = "better", "worse", "unclear"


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


def _family(results: Results, method: str) -> tuple[bool, bool]:
    return results.is_baseline(method), method == RECOMMENDED


def _as_samples(results: Results, cells: np.ndarray) -> np.ndarray:
    """Domains that are only blocks of time are one source, and enough folds are the periods."""
    if len(results.studies) >= MIN_GROUPS:
        folds = results.grid("test_out").period_folds
        cells = cells @ (folds[:, None] == np.unique(folds))
    has_sources = results.study.data.splits["test_out"].sources
    return cells if has_sources else cells.sum(axis=0, keepdims=True)
