"""What deserves a word about a user's inputs. None of it changes them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from wildtab_jax.data.dataset import Dataset, Rows
from wildtab_jax.data.encoding import DROPPED, Category, Encoding, Ignored, Number, is_among
from wildtab_jax.data.numbers import is_blank, to_numbers
from wildtab_jax.errors import listing

_SAMPLE_ROWS = 5000
_NEAR_COPY = 0.995  # rank correlation
_NEAR_SUM = 1e-3  # share of the target's spread that a linear fit leaves


def column_notes(columns: Sequence[Encoding | Ignored], table: pd.DataFrame) -> list[str]:
    notes = []
    reasons = dict.fromkeys(each.reason for each in columns if isinstance(each, Ignored))
    reasons.pop(DROPPED, None)  # the user knows
    for reason in reasons:
        names = [
            each.column for each in columns if isinstance(each, Ignored) and each.reason == reason
        ]
        notes.append(f"Not used as inputs ({reason}): {listing(names, 8)}.")
    for each in columns:
        if (
            isinstance(each, Category)
            and len(each.levels) > 20
            and all(level[:1].isdigit() for level in each.levels if level)
        ):
            notes.append(
                f"{each.column!r} is taken as labels, not numbers: {listing(each.levels, 3)}."
            )
        if isinstance(each, Number):
            values = table[each.column]
            numbers = to_numbers(values)
            odd = (np.isnan(numbers) & ~is_blank(values)) | is_among(numbers, each.sentinels)
            if odd.any():
                examples = listing(values[odd].astype(str).unique(), 3)
                notes.append(
                    f"In {each.column!r}, {odd.sum():,} cells count as missing: {examples}."
                )
    return notes


def leak_notes(dataset: Dataset) -> list[str]:
    """Points out inputs from which the target can all but be read."""
    owners, x, y = _sample(dataset, dataset.splits["train"].targets)
    suspects = _rank_correlations(x, y) >= _NEAR_COPY
    if not suspects.any() and len(y) > 10 * x.shape[1]:
        x, y = x - x.mean(axis=0), y - y.mean()
        weights = np.linalg.lstsq(x, y, rcond=1e-6)[0]
        if np.median(np.abs(x @ weights - y)) < _NEAR_SUM * y.std():
            suspects = np.abs(weights) * x.std(axis=0) > 0.02 * y.std()
    if not suspects.any():
        return []
    return [
        f"The target can all but be read off {listing(dict.fromkeys(owners[suspects]), 5)}. "
        "If that is not known at prediction time, list it in data.drop."
    ]


def time_copy_notes(dataset: Dataset, rows: Rows) -> list[str]:
    """Points out inputs that only tell the time, and so leave their range in the tests."""
    if rows.times is None:
        return []
    times = rows.times[np.searchsorted(rows.positions, dataset.splits["train"].rows)]
    owners, x, y = _sample(dataset, times.astype(np.float64))
    copies = owners[_rank_correlations(x, y) >= _NEAR_COPY]
    if not len(copies):
        return []
    return [f"{listing(copies, 5)} all but equals the time. Consider listing it in data.drop."]


def _sample(dataset: Dataset, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each input's column, and some of the training rows with their `values`."""
    encodings = [each for each in dataset.columns if not isinstance(each, Ignored)]
    owners = np.array([each.column for each in encodings for _ in range(each.width)], object)
    every = max(1, len(values) // _SAMPLE_ROWS)
    return owners, dataset.splits["train"].inputs[::every].astype(np.float64), values[::every]


def _rank_correlations(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return pd.DataFrame(x).rank().corrwith(pd.Series(y).rank()).abs().to_numpy()
