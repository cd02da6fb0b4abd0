"""Numbers as people write them: 1.234,5 and $1,234.50 and 12 % and (7)."""

import contextlib
import functools
import math
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wildtab_jax.core.errors import UserError
from wildtab_jax.data.reading.names import tidy

# What programs and people write where they have no number.
_COMMON_BLANKS = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "?", "-"]
NO_NUMBER = {word.lower() for word in _COMMON_BLANKS} | {
    *(
        "--",
        ".",
        "n.a.",
        "n.d.",
        "nan",
        "nat",
        "<na>",
        "nil",
        "missing",
        "unknown",
        "inf",
        "-inf",
        "\\n",
    ),
    *("#na", "#div/0!", "#value!", "#num!", "#ref!", "\N{EN DASH}", "\N{EM DASH}"),
}
_CURRENCY_CODES = "USD|EUR|GBP|CHF|JPY|AUD|BRL|CAD|CNY|DKK|HKD|INR|MXN|NOK|NZD|PLN|SEK|SGD|ZAR"
CURRENCY = rf"(?:[A-Z]{{0,2}}\$|[£¥฿₠-₿]|Rs\.?|kr\.?|{_CURRENCY_CODES})"
_SAME_UNIT = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥"}
_MINUS = "\N{MINUS SIGN}\N{EN DASH}"
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_TO_ASCII |= str.maketrans(_MINUS + "\N{RIGHT SINGLE QUOTATION MARK}", "--'")
# Digits that have only one reading, between text that has none.
_SIMPLE = (
    r"^(?P<before>[^\d.,]*)(?P<digits>0[.,]\d+|\d+(?:[.,](?:\d\d?|\d{4,}))?"
    r"|[1-9]\d{0,2}(?:,\d{3})+\.\d+)(?P<after>(?:[^\d.,]\D*)?)$"
)
_PROSE_OR_DATE = r"^[ -/:-~]*[A-Za-z]{4}|^\d+[-/.]\d\d?[-/.]\d"
_HEAD = 50  # cells that are looked at before all are


def _pattern(mark: str) -> str:
    """A whole cell with this decimal mark, in the syntax that Python and Arrow share."""
    space = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
    group = f"[,'{space}]" if mark == "." else f"[.'{space}]"
    # Groups of two are the Indian way: 12,34,567.
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"
    digits = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    unit = r"/?[^\d\s.,:;+\-()<>*#@_&/](?:[^\d()]{0,10}[^\d\s()]|[^\d()]{0,5}\d[^\d()]{0,4})?"
    sign = f"[{space}'(+{_MINUS}-]*"
    return rf"^{sign}({CURRENCY})?{sign}({digits})-?[{space}]*({unit})?[{space})]*$"


_PATTERNS = {mark: re.compile(_pattern(mark)) for mark in ".,"}


class Cell(NamedTuple):
    """What a cell says, whatever its neighbours do.

    Attributes:
        value: NaN if it is no number.
        unit: Its unit or currency, "" for a bare number, and None if it is no number.
        two_way: For a cell such as 1,234, the mark in it. `value` takes that for a decimal mark.
    """

    value: float = math.nan
    unit: str | None = None
    two_way: str = ""


def parse_cell(written: str) -> Cell:
    text = tidy(written).translate(_TO_ASCII)
    readings = {}
    for mark, pattern in _PATTERNS.items():
        if match := pattern.match(text):
            readings[mark] = float(re.sub(rf"[^\deE+\-{mark}]", "", match[2]).replace(mark, "."))
            before, after = unit_key(match[1] or ""), unit_key(match[3] or "")
            unit = unit_key(before + after if before != after else before)
    if not readings:
        return Cell()
    mark = min(readings, key=readings.__getitem__)
    sign = -1 if re.search(r"^\D*[-(]|\d-(?!\d)", text) else 1
    return Cell(sign * readings[mark], unit, mark if len(set(readings.values())) > 1 else "")


def parse_cells(cells: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each field of `Cell`, as an array.

    Most cells differ only in their digits, which Arrow converts. What stands around those is
    parsed once, with a 1 in their place.
    """
    digits = np.ones(len(cells))
    if len(cells) > _HEAD:
        before, found, after = pc.extract_regex(cells, _SIMPLE).flatten()
        commas = (pc.replace_substring(found, ",", each) for each in ("", "."))
        digits = pc.if_else(pc.match_substring(found, "."), *commas).cast(pa.float64()).fill_null(1)
        one = pa.scalar("1", cells.type)
        cells = pc.coalesce(pc.binary_join_element_wise(before, after, one), cells)
        cells = pc.if_else(pc.match_substring_regex(cells, _PROSE_OR_DATE), "", cells)
    distinct = cells.dictionary_encode()
    parsed = np.array(list(map(parse_cell, distinct.dictionary.to_pylist())), object).reshape(-1, 3)
    values, units, two_way = parsed[distinct.indices].T
    return values.astype(np.float64) * digits, units, two_way


@functools.lru_cache(2**10)
def unit_key(unit: str) -> str:
    """Equal for KG and kg, and for yr and yrs, but not for mW and MW. A key is its own key."""
    unit = re.sub(r"(?<=[^\W\d]{2})[sS]+$", "", unit.strip().rstrip("."))
    key = unit if unit[:1] in "mM" and len(unit) < 4 else unit.casefold()
    return _SAME_UNIT.get(key, key)


def as_plain(cells: pa.ChunkedArray, mark: str) -> np.ndarray | None:
    """The values of a column that a program wrote: bare numbers and blanks. None for any other."""
    if mark == "," and holds(cells, b"."):
        return None
    # A cast is slow to fail, so a few cells are tried first.
    for each in (cells[:_HEAD], cells) if len(cells) > 100 * _HEAD else (cells,):
        text = pc.replace_substring(each, ",", ".") if mark == "," else each
        try:
            values = [_as_floats(chunk) for chunk in text.chunks]
        except pa.ArrowInvalid:
            return None
    return pa.chunked_array(values, pa.float64()).to_numpy()


def _as_floats(text: pa.Array) -> pa.Array:
    with contextlib.suppress(pa.ArrowInvalid):
        return text.cast(pa.float64())
    return pc.if_else(pc.is_in(text, pa.array(_COMMON_BLANKS)), None, text).cast(pa.float64())


def marks_shown(cells: pa.ChunkedArray) -> set[str]:
    """The decimal marks that some cell needs, as 12,5 and 1.234.567 need the comma."""
    present = [mark for mark in ".," if holds(cells, mark.encode())]
    if len(present) == 1:
        for cell in filter(None, cells[:_HEAD].to_pylist()):
            if len(fitting := [mark for mark in ".," if _PATTERNS[mark].match(cell)]) == 1:
                return set(fitting)
    fits = _fits(pc.unique(cells).drop_null()) if present else {}
    return {mark for mark in fits if (fits[mark] & ~(fits["."] & fits[","])).any()}


def two_way_cell(column: pa.ChunkedArray) -> str | None:
    """A cell such as 1,234, in a column that is mostly numbers."""
    cells = pc.unique(column).drop_null()
    point, comma = _fits(cells).values()
    found = point & comma & np.asarray(pc.match_substring_regex(cells, r"\d[.,]\d{3}"))
    return cells[found.argmax()].as_py() if found.any() and (point | comma).mean() >= 0.5 else None


def only_mark(marks: Collection[str], example: str | None, column: str) -> str:
    """The one decimal mark among `marks`. Without such an `example` as 1,234, any will do."""
    if len(marks) != 1 and example:
        raise UserError(
            f"in column {column!r}, {example!r} could have decimals or thousands. "
            f"Set data.decimal, or data.decimal.{column}, to point or comma."
        )
    return max(marks, default=".")


def holds(cells: pa.ChunkedArray, character: bytes) -> bool:
    """Whether any cell has this character, from a quick look at the bytes."""
    for chunk in filter(len, cells.chunks):
        _, offsets, text = chunk.buffers()
        width = np.int64 if pa.types.is_large_string(chunk.type) else np.int32
        start, end = np.frombuffer(offsets, width)[[chunk.offset, chunk.offset + len(chunk)]]
        if end > start and character in text[start:end].to_pybytes():
            return True
    return False


def _fits(cells: pa.Array) -> dict[str, np.ndarray]:
    return {mark: np.asarray(pc.match_substring_regex(cells, _pattern(mark))) for mark in ".,"}
