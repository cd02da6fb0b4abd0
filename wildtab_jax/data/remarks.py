"""What deserves a word about a user's inputs. None of it changes them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from wildtab_jax.config import Data
from wildtab_jax.core.errors import listing
from wildtab_jax.data.dataset import Dataset, Rows
from wildtab_jax.data.encoding.codes import MANY_VALUES, find_piles, is_among
from wildtab_jax.data.encoding.columns import Encoding
from wildtab_jax.data.encoding.fit import DROPPED
from wildtab_jax.data.encoding.inputs import Category, Ignored, Number
from wildtab_jax.data.encoding.labels import group_spellings, merge_notes
from wildtab_jax.data.encoding.quantity import among_words
from wildtab_jax.data.reading.column import Column, Table

_SAMPLE_ROWS = 5000
_NEAR_COPY = 0.995  # rank correlation
_NEAR_SUM = 1e-3  # share of the target's spread that a linear fit leaves


def column_notes(
    columns: Sequence[Encoding | Ignored], table: Table, used: np.ndarray, settings: Data
) -> list[str]:
    unused = defaultdict(list)
    notes = []
    for each in columns:
        if isinstance(each, Number):
            notes += _number_notes(each, table[each.column], used, settings)
        elif isinstance(each, Category):
            # Only the training rows could refuse a merge, and they have not.
            groups = group_spellings(table[each.column], used, settings, check=False)
            notes += merge_notes(each.column, {key: groups[key] for key in each.levels})
            if len(each.levels) > MANY_VALUES and all(
                key[:1] in "0123456789" for key in each.levels
            ):
                notes.append(f"{each.column!r} is taken as labels: {listing(each.levels, 3)}.")
        elif isinstance(each, Ignored) and each.reason != DROPPED:  # the user knows
            unused[each.reason].append(each.column)
    return [f"Not used as inputs ({why}): {listing(unused[why], 8)}." for why in unused] + notes


def leak_notes(dataset: Dataset) -> list[str]:
    """Points out inputs from which the target can all but be read, where they have a value."""
    owners, x, y = _sample(dataset, dataset.splits["train"].targets)
    suspects = _rank_correlations(x, y) >= _NEAR_COPY
    if len(dataset.target.classes) > 2:  # one of a copy's levels matches the commonest class
        suspects |= _rank_correlations(x, y == np.bincount(y).argmax()) >= _NEAR_COPY
    whole = ~np.isnan(x).any(axis=1)
    if not suspects.any() and whole.sum() > 10 * x.shape[1]:
        x, y = x[whole] - x[whole].mean(axis=0), y[whole] - y[whole].mean()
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


def _number_notes(number: Number, column: Column, used: np.ndarray, settings: Data) -> list[str]:
    notes, name, reading, values = [], number.column, number.reading, column.numbers.values
    odd = reading.strays(column) | among_words(column, reading.words)
    coded = is_among(values, reading.codes)
    if len(rows := used[(odd | coded)[used]]):
        words = column.counts(used[odd[used]])[0] if odd.any() else []
        cells = [*(f"{code:g}" for code in reading.codes if code in values), *words]
        notes.append(
            f"In {name!r}, {len(rows):,} cells count as missing: "
            f"{listing((cell[:20] for cell in cells), 5)}. data.missing.{name} sets the codes."
        )
    if settings.for_column("missing", name) is None:
        some = used[:: 1 + len(used) // 100_000]
        for code in find_piles(values[some[~coded[some]]], or_negative=True):
            notes.append(
                f"In {name!r}, many rows hold {code:g}, apart from all other values. It is taken "
                f"as a number: set data.missing.{name}={code:g} if it means 'no value'."
            )
    if reading.unit and (column.numbers.units[column.text.codes[used]] == "").any():  # type: ignore[index]
        notes.append(
            f"In {name!r}, numbers without a unit are taken as {reading.bare or reading.unit!r}."
        )
    return notes


def _sample(dataset: Dataset, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each input's column, and some training rows with their `values`. NaN marks a missing one."""
    every, owners = max(1, len(values) // _SAMPLE_ROWS), list[str]()
    x: np.ndarray = dataset.splits["train"].inputs[::every].astype(np.float64)
    for each in dataset.columns:
        if not isinstance(each, Ignored):
            own = x[:, len(owners) : len(owners) + each.width]
            if isinstance(each, Number) and each.flags_missing:
                own[own[:, 1] > 0, 0] = np.nan
            elif isinstance(each, Category) and not each.levels[0]:
                own[own[:, 0] > 0, 1:] = np.nan
            owners += [each.column] * each.width
    return np.array(owners, object), x, values[::every]


def _rank_correlations(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of each column of `x` with `y`, over the rows that it has. Zero if those are few."""
    known = ~np.isnan(x)
    found, whole = np.zeros(x.shape[1]), _centred_ranks(y)
    for index, (values, rows) in enumerate(zip(x.T.copy(), known.T.copy(), strict=True)):
        if rows.sum() >= 20:
            a, b = _centred_ranks(values[rows]), whole if rows.all() else _centred_ranks(y[rows])
            found[index] = abs(a @ b) / max(np.sqrt((a @ a) * (b @ b)), 1e-9)
    return found


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    """With a mean of zero. Equal values share a rank."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts + len(values)) / 2)[which]
