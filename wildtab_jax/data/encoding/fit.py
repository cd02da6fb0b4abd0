"""What each input column is, decided on its training rows."""

import dataclasses
import re
from collections import Counter

import numpy as np

from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.data.encoding.codes import FAR, MANY_VALUES
from wildtab_jax.data.encoding.inputs import Category, Ignored, Number
from wildtab_jax.data.encoding.labels import (
    MIN_LEVEL_ROWS,
    fit_spelling,
    group_spellings,
    label_digests,
)
from wildtab_jax.data.encoding.quantity import Quantity, fit_quantity, split_missing
from wildtab_jax.data.encoding.times import looks_like_dates
from wildtab_jax.data.reading.column import Column
from wildtab_jax.data.reading.names import label_key
from wildtab_jax.data.reading.numbers import NO_NUMBER

DROPPED, ROW_NUMBER, DATES = "in data.drop", "an id or row number", "dates"
ID_OR_TEXT = "an id or free text, with too few repeated values"
ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|index|key|code|no|nr)\W*$|^(unnamed|column \d))|[a-z](Id|ID)$"
)
MAX_LEVELS, _MAX_KNOWN_LEVELS, _MAX_UNITS = 64, 50_000, 5
_CODE = re.compile(r"\s*\d+[A-Z]+\s*")  # such as 9E or 4WD
_NOISE = 1e-12  # of a value's size, as between 0.3 and 0.1 + 0.2


def fit_column(column: Column, rows: np.ndarray, settings: Data) -> Number | Category | Ignored:
    name = column.name
    if name in settings.drop:
        return Ignored(name, DROPPED)
    if column.kind == "other":
        return Ignored(name, "neither numbers, dates nor text")
    if name not in (*settings.categorical, *settings.numeric) and looks_like_dates(column, rows):
        return Ignored(name, DATES)
    if name in settings.categorical or not (
        name in settings.numeric or holds_numbers(column, rows, settings)
    ):
        return _fit_category(column, rows, settings)
    if name not in settings.numeric and _is_id(name, column.numbers.values[rows]):
        return Ignored(name, ROW_NUMBER)
    reading = fit_quantity(column, rows, settings)
    if (is_stray := reading.strays(column)[rows]).any():
        cells, _, counts = column.counts(rows[is_stray])
        common = {label_key(cells[index]) for index in np.flatnonzero(counts >= MIN_LEVEL_ROWS)}
        reading = dataclasses.replace(reading, words=(*reading.words, *sorted(common)[:MAX_LEVELS]))
    return fit_number(column, rows, reading)


def fit_number(column: Column, rows: np.ndarray, reading: Quantity) -> Number | Ignored:
    numbers = reading.read(column, rows)
    known = numbers[~np.isnan(numbers)]
    if not len(known):
        return Ignored(column.name, "empty in training")
    if len(known) == len(numbers) and not varies(known):
        return Ignored(column.name, "constant in training")
    extremes = float(known.min()), float(known.max())
    return Number(column.name, *moments(known), len(known) < len(numbers), extremes, reading)


def varies(numbers: np.ndarray) -> bool:
    """By more than rounding."""
    low, high = numbers.min(), numbers.max()
    return bool(high - low > _NOISE * max(-low, high))


def moments(numbers: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation, once any wild outliers have been drawn in."""
    low, high = middle = np.quantile(numbers, [0.05, 0.95])
    if varies(middle):
        numbers = np.clip(numbers, low - FAR * (high - low), high + FAR * (high - low))
    return float(numbers.mean()), float(numbers.std() if varies(numbers) else 0) or 1.0


def _fit_category(column: Column, rows: np.ndarray, settings: Data) -> Category | Ignored:
    if np.bincount(column.text.codes[rows]).max() == 1:
        return Ignored(column.name, ID_OR_TEXT)
    groups = group_spellings(column, rows, settings)
    if len(groups) == 1:
        return Ignored(column.name, "empty in training" if "" in groups else "constant in training")
    counts = Counter({key: groups[key].total() for key in sorted(groups)})
    levels = sorted(key for key, rows in counts.most_common(MAX_LEVELS) if rows >= MIN_LEVEL_ROWS)
    if len(levels) < 2:
        return Ignored(column.name, ID_OR_TEXT)
    total = sum(counts[key] for key in levels)
    shares = tuple(counts[key] / total for key in levels)
    rare = label_digests(dict(counts.most_common(_MAX_KNOWN_LEVELS)).keys() - levels)
    return Category(
        column.name, tuple(levels), shares, fit_spelling(column.name, settings), rare=rare
    )


def holds_numbers(column: Column, rows: np.ndarray, settings: Data) -> bool:
    """Whether it is a measurement, in spite of some text. Labels may start with digits too."""
    if column.kind == "boolean" or (units := column.numbers.units) is None:
        return column.kind != "boolean"
    blank = {*NO_NUMBER, *split_missing(settings.for_column("missing", column.name) or ())[1]}
    numbers: dict[str, str] = {}
    texts: Counter[str] = Counter()
    filled, (cells, indices, counts) = 0, column.counts(rows)
    found = {unit for unit in units[indices] if unit is not None}
    marked = [cell for cell, unit in zip(cells, units[indices], strict=True) if unit]
    are_codes = len(found) > _MAX_UNITS or (len(found) > 1 and all(map(_CODE.fullmatch, marked)))
    for cell, unit, count in zip(cells, units[indices], counts.tolist(), strict=True):
        if unit == "" or (cell.strip().lower() not in blank and label_key(cell) not in blank):
            filled += count
            if unit is None or (unit and are_codes):
                texts[cell] += count
            else:
                numbers[cell] = unit
    if len(numbers) <= MANY_VALUES:
        is_typo = texts.total() < MIN_LEVEL_ROWS and texts.total() <= filled / 10
        return len(set(numbers.values())) == 1 and is_typo
    if len(texts) >= len(numbers) and texts.total() > filled / 10:
        return False
    # One text keeps its meaning as "missing". Several among whole numbers may all be labels.
    others = texts.total() - max(texts.values(), default=0)
    if others >= MIN_LEVEL_ROWS and not np.nansum(column.numbers.values[rows] % 1):
        raise UserError(
            f"Column {column.name!r} could be numbers or labels: it has {listing(numbers, 2)}, and "
            f"{listing(dict(texts.most_common()), 3)}.\nList it in data.categorical, or in "
            "data.numeric to count its text as missing."
        )
    return True


def _is_id(name: str, numbers: np.ndarray) -> bool:
    """Whole numbers that never repeat, and either count the rows or are named as an id."""
    numbers = numbers[np.isfinite(numbers)]
    if not (ID_NAME.search(name) or (len(numbers) > 1 and np.diff(numbers).min() == 1)):
        return False
    return not (numbers % 1).any() and len(np.unique(numbers)) == len(numbers)
