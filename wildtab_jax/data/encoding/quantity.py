"""How a column's cells are read as numbers on one scale."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.encoding.codes import find_codes, is_among
from wildtab_jax.data.reading.column import Column, Positions
from wildtab_jax.data.reading.names import label_key
from wildtab_jax.data.reading.numbers import CURRENCY, NO_NUMBER, parse_cell, unit_key

ANY_CURRENCY, FRACTION = "\N{CURRENCY SIGN}", "fraction"
# Beside 45% or 1.2k, a bare number may be on either of two scales.
_SCALE = re.compile(
    r"[%‰]|pct|per ?cent|\W?(k|m|mn|mio|b|bn|mrd|tsd|thousand|[mb]illion|lakh|crore)", re.I
)


@dataclasses.dataclass(frozen=True)
class Quantity:
    """Reads each cell alone, so that it means the same in every file.

    Attributes:
        unit: The unit or currency beside the numbers in training, if any was.
        bare: The unit that the user gave for numbers without one, or `FRACTION`.
        decimal: The decimal mark in training.
        separator: The one between cells in the file that had this mark.
        codes: Numbers that mean "no value".
        words: The keys of texts that do, beside those that always do.
    """

    unit: str = ""
    bare: str = ""
    decimal: str = "."
    separator: str = ""
    codes: Sequence[float] = ()
    words: Sequence[str] = ()

    def read(self, column: Column, rows: Positions) -> np.ndarray:
        """The values of these rows, with NaN for a blank, a code or stray text."""
        values, units = column.numbers
        values, divisors = values[rows], np.array(self._divisor(""))
        if units is not None:
            by_unit = {unit: self._divisor(unit) for unit in set(units)}
            divisors = np.array([by_unit[unit] for unit in units])[column.text.codes[rows]]
        missing = ~np.isfinite(values) | is_among(values, self.codes)
        if self.words:
            missing |= among_words(column, self.words)[rows]
        if (foreign := np.isnan(divisors) & ~missing).any():
            raise self._another_scale(
                column.name, column.cell(np.arange(len(column))[rows][foreign][0])
            )
        return np.where(missing, np.nan, values / divisors)

    def strays(self, column: Column) -> np.ndarray:
        """Whether each row holds text that is neither a number nor a known word for none."""
        values, units = column.numbers
        if units is None:
            return np.zeros(len(values), np.bool_)
        return np.isnan(values) & ~among_words(column, [*NO_NUMBER, *self.words])

    def _divisor(self, unit: str | None) -> float:
        """What puts a number in this unit on training's scale. NaN if nothing is known to."""
        ours = "" if self.unit == ANY_CURRENCY else unit_key(self.unit)
        if self.unit == ANY_CURRENCY and unit and re.fullmatch(CURRENCY, unit, re.I):
            return 1
        if self.bare == FRACTION and {unit, ours} <= {"%", ""}:
            return 100 if unit else 1
        bare = self.bare or (None if _SCALE.fullmatch(ours) else ours)
        if (unit or bare) == (ours or bare):
            return 100 if ours == "%" else 1
        return np.nan

    def _another_scale(self, name: str, cell: str) -> UserError:
        unit, ours = parse_cell(cell).unit, self.unit.replace(ANY_CURRENCY, "")
        problem = f"In column {name!r}, {cell!r} is on another scale than the training rows, "
        if unit and (ours or self.bare):
            return UserError(
                f"{problem}which are in {ours or self.bare!r}. Convert it, list it in "
                f"data.missing.{name}, or if these are labels list the column in data.categorical."
            )
        also = f", or to {FRACTION} if 0.45 is 45%" if "%" in (unit, ours) else ""
        return UserError(
            f"{problem}or may be: they have {repr(ours) if ours else 'no unit'}. "
            f"Set data.unit.{name}={unit or ours} if numbers without a unit are in that one{also}."
        )


def fit_quantity(column: Column, rows: Positions, settings: Data) -> Quantity:
    """The unit is the commonest in these rows, and the codes are the user's or found in them."""
    values, units = column.numbers
    given = settings.for_column("missing", column.name)
    codes, words = split_missing(given or ())
    tally: Counter[str] = Counter()
    if units is not None:
        for spelling, index, count in zip(*column.counts(rows), strict=True):
            if units[index] and not (words and label_key(spelling) in words):
                tally[units[index]] += count
    _, separator, decimal = column.parts[0]
    return Quantity(
        unit=max(tally, key=tally.__getitem__, default=""),
        bare=unit_key(settings.for_column("unit", column.name) or ""),
        decimal=decimal,
        separator=separator,
        codes=tuple(find_codes(values[rows], values) if given is None else codes),
        words=words,
    )


def split_missing(typed: Sequence[str]) -> tuple[list[float], tuple[str, ...]]:
    """The numbers among the entries of `data.missing`, and the keys of the rest."""
    cells = {each: parse_cell(each) for each in typed}
    codes = [cell.value for cell in cells.values() if cell.unit == ""]
    return codes, tuple(label_key(each) for each, cell in cells.items() if cell.unit != "")


def among_words(column: Column, words: Sequence[str]) -> np.ndarray:
    """Whether each row's cell is one of these words, in any spelling. A bare number is none."""
    if (units := column.numbers.units) is None or not words:
        return np.zeros(len(column), np.bool_)
    keys = set(map(label_key, words))
    has_units = any(parse_cell(word).unit for word in words)  # as 999 kg has
    texts = np.flatnonzero(units != "" if has_units else pd.isna(units))
    found = np.zeros(len(units), np.bool_)
    found[texts] = [
        label_key(each) in keys for each in column.text.spellings.take(texts).to_pylist()
    ]
    return found[column.text.codes]
