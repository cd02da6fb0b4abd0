"""The columns that are not inputs: the target, the source and the time."""

import dataclasses
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.core.target import CLASSIFICATION, REGRESSION
from wildtab_jax.data.encoding.codes import MANY_VALUES, find_piles, is_among, is_usual
from wildtab_jax.data.encoding.dates import distinct_times, to_utc
from wildtab_jax.data.encoding.fit import holds_numbers, varies
from wildtab_jax.data.encoding.labels import fit_spelling, level_indices, read_labels
from wildtab_jax.data.encoding.quantity import Quantity, among_words, fit_quantity, split_missing
from wildtab_jax.data.encoding.times import Time, fit_time
from wildtab_jax.data.reading.column import Column, Table
from wildtab_jax.data.reading.numbers import NO_NUMBER
from wildtab_jax.data.splitting import split

_MAX_CLASSES = 200
_PLACEHOLDERS = (
    "0001-01-01",
    "1753-01-01",
    "1899-12-30",
    "1900-01-01",
    "1970-01-01",
    "2099-12-31",
    "2999-12-31",
    "9999-12-31",
)


class Roles(NamedTuple):
    """The rows that have a target, a source and a time.

    Attributes:
        values: A column for each role, with the rows' positions in the table as its index.
        time: How the times were read.
    """

    values: pd.DataFrame
    task: str
    time: Time | None
    notes: list[str]


def read_roles(table: Table, settings: Data) -> Roles:
    named = {role: getattr(settings, role) for role in ("target", "source", "time")}
    columns = {role: table[name] for role, name in named.items() if name}
    known, notes, time = pd.DataFrame(index=range(len(columns["target"]))), [], None

    def keep(role: str, is_known: Any) -> pd.DataFrame:
        if dropped := len(known) - int(is_known.sum()):
            notes.append(f"Dropped {dropped:,} rows with no {role} in {named[role]!r}.")
        if dropped == len(known):
            raise UserError(
                f"No row is left once those with no {role} in {named[role]!r} are dropped."
            )
        return known[is_known] if dropped else known

    # Blanks go first, so that a row that is dropped anyway cannot stop the rest being read.
    task = settings.task or _task(columns["target"], settings)
    labelled = dataclasses.replace(settings, task=task).label_columns()
    for role, column in columns.items():
        rows = known.index.to_numpy()
        if column.name in labelled:
            known[role], merged = read_labels(column, rows, settings)
            notes += merged
            known = keep(role, known[role].notna())
        else:
            known = keep(role, ~_is_blank(column, role, settings)[rows])
    rows = known.index.to_numpy()
    if "time" in columns:
        time, known["time"] = fit_time(columns["time"], rows, settings)
        _refuse_placeholders(columns["time"], known["time"], settings)
    elif settings.time_from_row_order:
        known["time"] = rows.astype(np.float64)
    if "target" not in known:
        reading = _quantity(columns["target"], rows, settings, "Set data.task=classification")
        known["target"] = dataclasses.replace(reading, codes=()).read(columns["target"], rows)
    if settings.source_bins:
        reading = _quantity(columns["source"], rows, settings, "Leave out data.source_bins")
        known["source"] = reading.read(columns["source"], rows)
        known = keep("source", known["source"].notna())
    return Roles(known, task, time, notes)


def drop_coded_targets(
    column: Column, rows: np.ndarray, splits: np.ndarray, settings: Data
) -> tuple[np.ndarray, Quantity, list[str]]:
    """The splits without rows whose target is a code, the target's reading, and a note."""
    reading = fit_quantity(column, rows[splits == split.TRAIN], settings)
    targets, used = column.numbers.values[rows], splits != split.UNUSED
    if settings.for_column("missing", column.name) is None:
        # A target of 999 or -200 is too likely to be real.
        codes = tuple(code for code in reading.codes if is_usual(code) and code != 999)
        doubtful = {999} & set(reading.codes)
        reading = dataclasses.replace(reading, codes=codes)
        rest = targets[used & ~is_among(targets, codes)]
        far = {*find_piles(rest, gap=1), *(code for code in find_piles(rest) if code < 0)} - {0}
        for code in sorted(far | doubtful):
            raise UserError(
                f"In the target {column.name!r}, {(rest == code).sum():,} rows hold {code:g}, far "
                f"from all other values.\nSet data.missing.{column.name}={code:g} if that means "
                "'no value', or to () if it is real."
            )
    coded = is_among(targets, reading.codes) & used
    examples = ", ".join(f"{code:g}" for code in np.unique(targets[coded]))
    note = f"Dropped {coded.sum():,} rows whose target is a code for missing: {examples}."
    return np.where(coded, split.UNUSED, splits), reading, [note] if coded.any() else []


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
        notes.append("'NA' is taken as a class. If it means missing, list it in data.missing.")
    return targets, list(classes), notes


def class_kind(column: Column, classes: list[str]) -> str:
    """What predicted classes come back as. Only in a text file may digits stand for numbers."""
    if column.kind == "text" and all(part.separator for part in column.parts):
        if set(classes) == {"False", "True"}:
            return "boolean"
        plain = all(re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.(0|\d*[1-9]))?", each) for each in classes)
        return "number" if plain and len(set(map(float, classes))) == len(classes) else "text"
    return column.kind if column.kind in ("number", "boolean") else "text"


def _task(column: Column, settings: Data) -> str:
    """Classification for a target of labels, or of two values."""
    rows = np.flatnonzero(~_is_blank(column, "target", settings))
    values = column.numbers.values[rows]
    if len(rows) and not holds_numbers(column, rows, settings):
        # A few words among many numbers are more likely mistakes, which regression will name.
        is_few = len(pd.unique(values)) <= MANY_VALUES
        return CLASSIFICATION if is_few or np.isnan(values).mean() > 0.5 else REGRESSION
    codes, _ = split_missing(settings.for_column("missing", column.name) or ())
    values = values[~np.isnan(values) & ~is_among(values, codes)]
    if not len(values) or not varies(values):
        return REGRESSION
    return (
        CLASSIFICATION
        if ((values == values.min()) | (values == values.max())).all()
        else REGRESSION
    )


def _is_blank(column: Column, role: str, settings: Data) -> np.ndarray:
    if column.kind == "date" and role == "time":
        times, typed = Time().read(column, slice(None)), settings.for_column("missing", column.name)
        return np.isnat(times) | np.isin(
            times, to_utc(pd.Series(typed or (), dtype=str), "ISO8601")
        )
    spelling = fit_spelling(column.name, settings)
    if column.stamps and not spelling.missing:
        return np.isnat(column.stamps.times)
    values, units = column.numbers
    blank = np.isinf(values) | (
        np.isnan(values) if units is None else among_words(column, list(NO_NUMBER))
    )
    if spelling.missing and (role == "time" or units is not None):
        # A target's codes are dropped once the rows are split, however they were found.
        is_listed = level_indices(column, slice(None), spelling, [""]) == 0
        blank |= is_listed & (np.isnan(values) | (role == "time"))
    return blank


def _refuse_placeholders(column: Column, times: pd.Series, settings: Data) -> None:
    """A time such as 1900-01-01 or -999 would put its rows in the first period, or the last."""
    distinct = distinct_times(times.to_numpy())
    if len(distinct) <= MANY_VALUES or settings.for_column("missing", column.name) is not None:
        return
    for end, nearest in (distinct[:2], distinct[:-3:-1]):
        is_usual_date = distinct.dtype.kind == "M" and str(end)[:10] in _PLACEHOLDERS
        is_far = abs(end - nearest) > distinct[-2] - distinct[1]
        if is_far and (is_usual_date or (distinct.dtype.kind == "f" and is_usual(end))):
            cell = (
                str(end)[:10]
                if column.kind == "date"
                else column.cell(times.index[times == end][0])
            )
            raise UserError(
                f"In data.time {column.name!r}, {cell!r} lies far from all other times.\nSet "
                f"data.missing.{column.name}={cell} if it means 'no time', or to () if not."
            )


def _quantity(column: Column, rows: np.ndarray, settings: Data, if_labels: str) -> Quantity:
    reading = fit_quantity(column, rows, settings)
    if len(text := rows[reading.strays(column)[rows]]):
        raise UserError(
            f"Column {column.name!r} must hold numbers, but {len(text):,} cells do not, first in "
            f"data row {text[0] + 1:,}: {listing(column.counts(text)[0], 3)}.\n"
            f"Correct those cells, or list them in data.missing. {if_labels} if they are labels."
        )
    return reading
