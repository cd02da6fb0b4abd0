"""The columns that are not inputs: the target, the source and the time."""

import dataclasses

import numpy as np
import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.data import split
from wildtab_jax.data.encoding import (
    find_sentinels,
    is_among,
)
from wildtab_jax.data.labels import as_labels, find_column
from wildtab_jax.data.numbers import is_blank, to_numbers
from wildtab_jax.data.times import parse_times
from wildtab_jax.errors import UserError, listing

ROLES = ("target", "source", "time", "split_column")
_MAX_CLASSES = 200


def spell_as_in(table: pd.DataFrame, settings: Data) -> Data:
    """The settings, with every column named exactly as the table has it."""
    named = {role: getattr(settings, role) for role in ROLES if getattr(settings, role)}
    found = {role: find_column(f"data.{role}", name, table) for role, name in named.items()}
    for role, name in found.items():
        if (first := next(each for each in found if found[each] == name)) != role:
            raise UserError(f"data.{first} and data.{role} are both {name!r}. They must differ.")
    lists = {
        field: tuple(find_column(f"data.{field}", name, table) for name in getattr(settings, field))
        for field in ("drop", "categorical")
    }
    changes: dict = found | lists
    return dataclasses.replace(settings, **changes)


def read_roles(table: pd.DataFrame, settings: Data) -> tuple[pd.DataFrame, list[str]]:
    """The target, source and time of the rows that have them all, and a count of the rest."""
    readers = {
        "target": as_labels if settings.task == "classification" else _amounts,
        "source": _measurements if settings.source_bins else as_labels,
        "time": lambda values: parse_times(values, settings.date_format),
    }
    known, notes = pd.DataFrame(index=table.index), []
    for role, read in readers.items():
        if name := getattr(settings, role):
            known[role] = read(table[name].take(known.index))
            if dropped := int(known[role].isna().sum()):
                notes.append(f"Dropped {dropped:,} rows with no {role} in {name!r}.")
            known = known.dropna()
            if known.empty:
                raise UserError(
                    f"No row is left once those with no {role} in {name!r} are dropped."
                )
    if settings.time_from_row_order:
        known["time"] = known.index.to_numpy(np.float64)
    return known, notes


def drop_coded_targets(targets: np.ndarray, splits: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The splits without rows whose target is a code for "missing", and a note of them."""
    # A target of 999 is too likely to be real.
    codes = [code for code in find_sentinels(targets[splits == split.TRAIN]) if not 0 < code < 9999]
    coded = is_among(targets, codes) & (splits != split.UNUSED)
    if not coded.any():
        return splits, []
    examples = listing(np.unique(targets[coded]).tolist())
    note = f"Dropped {coded.sum():,} rows whose target is a code for missing: {examples}."
    return np.where(coded, split.UNUSED, splits), [note]


def index_classes(labels: pd.Series, splits: np.ndarray) -> tuple[np.ndarray, list[str], list[str]]:
    """Each row's index into the classes seen in training, or -1; those classes; and notes."""
    classes = labels[splits == split.TRAIN].cat.remove_unused_categories().cat.categories
    if len(classes) > _MAX_CLASSES:
        raise UserError(
            f"data.target has {len(classes):,} classes in training, and the limit is "
            f"{_MAX_CLASSES}. Is it a regression target?"
        )
    targets, notes = labels.cat.set_categories(classes).cat.codes.to_numpy(np.int32), []
    if unseen := ((targets < 0) & (splits != split.UNUSED)).sum():
        notes.append(f"{unseen:,} held-out rows have a class that training lacks: all mistakes.")
    if "NA" in classes:
        notes.append("'NA' is taken as a class. If it means missing, empty those cells.")
    return targets, list(classes), notes


def _numbers(values: pd.Series, if_labels: str) -> np.ndarray:
    numbers = to_numbers(values)
    if (text := np.isnan(numbers) & ~is_blank(values)).any():
        raise UserError(
            f"Column {values.name!r} must hold numbers, but {text.sum():,} cells do not, first in "
            f"data row {values.index[text][0] + 1:,}: "
            f"{listing(values[text].astype(str).unique(), 3)}.\n"
            f"Correct or empty those cells. {if_labels} if they are labels."
        )
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _amounts(values: pd.Series) -> np.ndarray:
    return _numbers(values, "Set data.task=classification")


def _measurements(values: pd.Series) -> np.ndarray:
    """A source to be binned. A code such as -9999 belongs in no bin."""
    numbers = _numbers(values, "Leave out data.source_bins")
    return np.where(is_among(numbers, find_sentinels(numbers[~np.isnan(numbers)])), np.nan, numbers)
