"""The report's arithmetic: paired intervals and expected-performance curves."""

from typing import NamedTuple

import numpy as np
from scipy import special

LEVEL = 0.95
# Fewer groups than this say too little about their own spread, and are taken as given.
MIN_GROUPS = 4


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def paired_interval(differences: np.ndarray, rows: np.ndarray, comparisons: int) -> Interval:
    """The mean difference between two methods' errors, with a Bonferroni interval.

    Seeds, sources and periods are each treated as a sample. Rows that share a source or a period
    are not independent, so the variance is found by leaving out whole groups, and the three
    variances add. The degrees of freedom are Satterthwaite's.

    Args:
        differences: `[seed, source, period]`, each summed over its cell's rows.
        rows: `[source, period]`.
    """
    by_seed = differences.sum(axis=(1, 2)) / rows.sum()
    estimate = float(by_seed.mean())
    if len(by_seed) < 2:
        return Interval(estimate, -np.inf, np.inf)
    parts = [(by_seed.var(ddof=1) / len(by_seed), len(by_seed) - 1)]
    for other_axis in (1, 0):
        sums, sizes = differences.mean(axis=0).sum(axis=other_axis), rows.sum(axis=other_axis)
        sums, sizes = sums[sizes > 0], sizes[sizes > 0]
        if len(sizes) >= MIN_GROUPS:
            left_out = (sums.sum() - sums) / (sizes.sum() - sizes)
            # Unequal groups count as fewer.
            effective = sizes.sum() ** 2 / np.square(sizes, dtype=float).sum()
            parts.append(((len(sizes) - 1) * left_out.var(), max(effective - 1, 1)))
    variances, freedoms = np.transpose(parts)
    if not variances.sum():
        return Interval(estimate, estimate, estimate)
    # Three seeds that agree by luck must not hand the degrees of freedom to the other parts, so
    # each is weighed at an upper confidence bound.
    weights = variances * freedoms / special.chdtri(freedoms, 0.9)
    freedom = weights.sum() ** 2 / (weights**2 / freedoms).sum()
    reach = special.stdtrit(freedom, 1 - (1 - LEVEL) / 2 / comparisons) * variances.sum() ** 0.5
    return Interval(estimate, estimate - reach, estimate + reach)


def expected_performance(
    scores: np.ndarray, values: np.ndarray, budgets: int, *, replacement: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and spread of the value of the lowest-scoring of n runs, for n from 1 to `budgets`.

    With replacement as in Dodge et al. (2019), or without as in Tang et al. (2020).
    """
    values = values[np.argsort(-scores, kind="stable")]
    count = len(values)
    rank, budget = np.arange(count + 1), np.arange(1, budgets + 1)[:, None]
    # The chance that none of n runs ranks above each rank. Without replacement it is
    # C(rank, n) / C(count, n), written as a product that cannot overflow.
    drawn = np.zeros_like(budget) if replacement else budget - 1
    none_better = np.cumprod(np.maximum(rank - drawn, 0) / (count - drawn), axis=0)
    chances = np.diff(none_better, axis=1)
    means = chances @ values
    return means, np.sqrt((chances * (values - means[:, None]) ** 2).sum(axis=1))
