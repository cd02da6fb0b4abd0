"""What to expect of a random search, going by a pool of its runs."""

import numpy as np


def chances_of_winning(count: int, budgets: int, *, replacement: bool) -> np.ndarray:
    """`[n - 1, rank]`: the chance that each of `count` runs, best first, is the best of n drawn."""
    rank, budget = np.arange(count + 1), np.arange(1, budgets + 1)[:, None]
    # The chance that none of n runs ranks above each rank. Without replacement it is
    # C(rank, n) / C(count, n), written as a product that cannot overflow.
    drawn = np.zeros_like(budget) if replacement else budget - 1
    none_better = np.cumprod(np.maximum(rank - drawn, 0) / (count - drawn), axis=0)
    return np.diff(none_better, axis=1)[:, ::-1]


def expected_performance(
    scores: np.ndarray, values: np.ndarray, budgets: int, *, replacement: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and spread of the value of the lowest-scoring of n runs, for n from 1 to `budgets`.

    With replacement as in Dodge et al. (2019), or without as in Tang et al. (2020).
    """
    values = values[np.argsort(-scores, kind="stable")[::-1]]
    chances = chances_of_winning(len(values), budgets, replacement=replacement)
    means = chances @ values
    return means, np.sqrt((chances * (values - means[:, None]) ** 2).sum(axis=1))
