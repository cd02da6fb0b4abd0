"""Finding the table in a grid of text: its header, and the rows that cannot be data."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wildtab_jax.data.reading.names import column_key
from wildtab_jax.data.reading.numbers import CURRENCY, NO_NUMBER, parse_cell

HEADER_SEARCH_ROWS = 200
TOTAL = r"(?:(?:grand |sub-?)?totals?|summe|gesamt(?:ergebnis)?|totaal|totale|合計|合计)"
# A comment, "Source: ours", or a sentence, but not an id such as #1042.
NOTE = r"^\s*(?:[#*](?:\D*$|.*\s\S)|[^\d\s][^:]*: \S|(?:\S+\s+){4}\S)"
_VOID = r"^[\s=_`-]*$"
_LETTER = re.compile(r"[^\W\d_]")
_UNIT = re.compile(rf"[(\[].*[)\]]|%|°.?|{CURRENCY}")
_MEASURE = (
    rf"(?:%|°.?|{CURRENCY}|[kMGhcmµμ]?(?:[mgslLWVAJNKth]|Wh|Pa|Hz|bar|mol)[23²³]?"
    r"|deg ?[CF]?|min|sec|hrs?|(?:hour|day|year)s?|ft|lbs?|oz|mph|kn|rpm|pp[mb]|dB|psi|pcs)"
)
# A single letter is left out, since it may be a flag, as T is for a trace of rain.
_SYMBOL = re.compile(rf"(?![A-Za-z]$)[(\[]?{_MEASURE}(?:[/·* ]{_MEASURE})*[)\]]?")
_UNITS_ROWS, _ROWS_BELOW = 2, 50


def header_score(cells: Sequence[str], wanted: Collection[str]) -> tuple[int, int]:
    """How like a header a row is: how many `wanted` column keys it has, and then its words."""
    words = set(filter(_LETTER.search, cells))
    return len({*map(column_key, words), *cells}.intersection(wanted)), len(words)


def data_rows(
    grid: pa.Table, header: Sequence[str], is_first: bool, is_new: bool, skipped: Counter[str]
) -> np.ndarray:
    """Whether each row may be data.

    Args:
        is_first: Whether the grid is the file's first piece, which may start with rows of units.
        is_new: Whether the rows are for a stored model, which takes even one without a number.
        skipped: Counts the other rows, under what they were.
    """
    keep, last = np.ones(len(grid), np.bool_), pc.ascii_trim(grid[-1], " \t\r\n=_`-")
    suspects = np.flatnonzero(pc.is_in(last, pa.array(["", header[-1].strip(" =_`-")])))

    def skip(what: str, patterns: Sequence[str]) -> None:
        rows = suspects
        for index in reversed(range(len(patterns))):
            if len(rows):
                found = pc.match_substring_regex(grid[index].take(rows), patterns[index])
                rows = rows[np.asarray(found)]
        skipped[what] += int(keep[rows].sum())
        keep[rows] = False

    skip("blank or ruled", [_VOID] * len(header))
    if len(header) > 2:
        skip("notes", [NOTE, *[_VOID] * (len(header) - 1)])
    skip("repeated headers", [rf"^\W*\Q{name.strip()}\E\s*$" for name in header])
    for _ in range(_UNITS_ROWS * is_first):
        rows = np.flatnonzero(keep)[:_ROWS_BELOW]
        if not (len(rows) and _is_units(grid, rows, is_new)):
            break
        keep[rows[0]] = False
        skipped["units or descriptions"] += 1
    return keep


def _is_units(grid: pa.Table, rows: np.ndarray, is_new: bool) -> bool:
    """Whether the first row has no number, no label that recurs, and words above numbers.

    In new rows such words may stand for missing values, so one must be the symbol of a unit, and
    two must if the row also has text above a column of labels.
    """
    words, filled = set(), set()
    for cells in grid.itercolumns():
        first, *below = (cell.strip() for cell in cells.take(rows).to_pylist())
        if first.lower() in NO_NUMBER:
            continue
        filled.add(first)
        below = [cell for cell in below if cell.lower() not in NO_NUMBER]
        if first in below or parse_cell(first).unit is not None:
            return False
        if sum(parse_cell(cell).unit is not None for cell in below) > len(below) / 2:
            words.add(first)
    if is_new:
        return len(list(filter(_SYMBOL.fullmatch, words))) >= (1 if words == filled else 2)
    return len(words) > 1 or any(map(_UNIT.fullmatch, words))
