"""Rows that repeat another. A model looks too good if tested on copies of its training rows."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from wildtab_jax.data.splitting.split import TEST_IN, TRAIN, UNUSED, VALID_IN

# Yields one array for each column that tells rows apart, with an entry for each row.
Keys = Callable[[], Iterator[np.ndarray]]


def keep_twins_together(
    splits: np.ndarray, keys: Keys, always: bool
) -> tuple[np.ndarray, list[str]]:
    """Moves each copy of a row to its first's split, or if that is out of domain leaves it out.

    Args:
        always: Whether to do so even where so few distinct rows exist that chance makes twins.
    """
    # Training rows come first, so that a row is never taken from training to be tested on.
    used = np.flatnonzero(splits != UNUSED)
    in_domain = np.isin(splits, [TRAIN, VALID_IN, TEST_IN])
    rows = used[np.argsort(np.where(in_domain, TRAIN, splits)[used], kind="stable")]
    groups = np.zeros(len(rows), np.uint64)  # a hash of each row's keys so far
    for index, key in enumerate(keys()):
        groups = pd.util.hash_array(groups + pd.util.hash_array(key[rows]))
        if index >= 2:  # the target, source and time seldom tell rows apart singly
            rows, groups = _repeated(rows, groups)
        if not len(rows):
            break
    rows, groups = _repeated(rows, groups)
    if not len(rows):
        return splits, []
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    counted = f"{len(rows) - len(firsts):,} rows repeat another in every column that is used."
    if not always:
        shares = (pd.Series(key[used]).value_counts(True, dropna=False) for key in keys())
        by_chance = -np.expm1(-len(used) * np.prod([(each**2).sum() for each in shares]))
        if by_chance > len(rows) / len(used) / 4:
            return splits, [f"{counted} With so few distinct values that is chance, so they stay."]
    first = rows[firsts][members]
    moved = splits.copy()
    may_move = (in_domain[rows] & in_domain[first]) | (splits[rows] == splits[first])
    moved[rows] = np.where(may_move, splits[first], UNUSED)
    left_out = f", by leaving out {(~may_move).sum():,}" if not may_move.all() else ""
    return moved, [f"{counted} Such twins are kept in one split{left_out}."]


def _repeated(rows: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ordered = np.sort(hashes)
    has_twin = pd.Index(hashes).isin(ordered[1:][ordered[1:] == ordered[:-1]])
    return rows[has_twin], hashes[has_twin]
