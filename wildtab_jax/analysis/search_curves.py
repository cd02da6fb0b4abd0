"""How far validation could be trusted, and what a larger search buys."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.analysis.results import Results
from wildtab_jax.analysis.selection import best_checkpoint
from wildtab_jax.analysis.statistics import (
    expected_performance,
)


class Curve(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    spread: np.ndarray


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
