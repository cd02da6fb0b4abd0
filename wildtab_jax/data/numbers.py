"""Numbers as people write them: 1.234,5 and $1,234.50 and 12 % and (7)."""

import re

import numpy as np
import pandas as pd

from wildtab_jax.errors import UserError

_NO_NUMBER = ["", "-", "--", ".", "?", "na", "n/a", "n.a.", "nan", "null", "none", "nil", "missing"]
_NO_NUMBER += [
    "#n/a",
    "#na",
    "#div/0!",
    "#value!",
    "#num!",
    "#ref!",
    "\\n",
    "\N{EN DASH}",
    "\N{EM DASH}",
]
_PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺]|Rs\.?|USD|EUR|GBP|CHF)"
# Cells such as 1,234 and 1.234 mean different numbers under the two decimal marks.
_EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_MAY_BE_NUMBER = rf"\W*{_CURRENCY}?\W*\d"
_TIDYING = {
    r"[\s\p{Zs}]+": " ",
    r"^[ ']+| $": "",
    "\N{MINUS SIGN}": "-",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    rf"^([+(-]?) ?{_CURRENCY} ?| ?{_CURRENCY}(\)?)$": r"\1\2",
    r"^\((.*)\)$|^([\d.,]+)-$": r"-\1\2",
}
_SAMPLE_ROWS = 2000


def is_blank(values: pd.Series) -> pd.Series:
    """Whether each cell is empty, or says that there is no number."""
    if pd.api.types.is_numeric_dtype(values):
        return values.isna()
    return values.isna() | values.astype(str).str.strip().str.lower().isin(_NO_NUMBER)


def to_numbers(values: pd.Series) -> np.ndarray:
    """Float64, with NaN for any cell that is not a plainly written number."""
    if not pd.api.types.is_numeric_dtype(values):
        text = values.astype(str).str.strip()
        values = text.where(text.str.fullmatch(_PLAIN)).astype("float64[pyarrow]")
    return values.to_numpy(np.float64, na_value=np.nan)


def respell_numbers(table: pd.DataFrame, decimal: str | None, likely: str | None) -> pd.DataFrame:
    """Makes floats of the text columns that hold only numbers, and respells those in the rest.

    Args:
        table: One file's columns.
        decimal: The decimal mark, if the user has named it.
        likely: The mark to assume if no cell says otherwise.

    Returns:
        The table, with the marks that were named or shown in `attrs["marks"]`.
    """
    text = {name: table[name] for name in table if table[name].dtype == "str"}
    shown = {name: _marks_shown(_bare(cells.head(_SAMPLE_ROWS))[0]) for name, cells in text.items()}
    in_file = {mark for marks in shown.values() for mark in marks}
    hints = in_file | {likely} - {None}
    fallback = decimal or (hints.pop() if len(hints) == 1 else None)
    table = table.copy()
    for name, cells in text.items():
        is_point = (decimal or next(iter(shown[name]), fallback)) == "."
        table[name] = _as_plain(cells, is_point)
        if table[name].dtype == "str" and cells.str.match(_MAY_BE_NUMBER).any():
            table[name] = _respell(cells, decimal, fallback)
    table.attrs = {"marks": {decimal} if decimal else in_file}
    return table


def _as_plain(cells: pd.Series, is_point: bool) -> pd.Series:
    """The quick way, for a column that a program wrote. Any other comes back as it was."""
    if is_point or not cells.str.contains(".", regex=False).any():
        try:
            return cells.mask(cells == "").astype("float64[pyarrow]").astype(np.float64)
        except ValueError:
            pass
    return cells


def _respell(cells: pd.Series, decimal: str | None, fallback: str | None) -> pd.Series:
    codes, uniques = pd.factorize(cells.fillna(""))
    written = pd.Series(uniques, dtype=str)
    bare, factors = _bare(written)
    shown = {} if decimal else _marks_shown(bare)
    mark = decimal or next(iter(shown), fallback)
    is_number = bare.str.fullmatch(_pattern(".")) | bare.str.fullmatch(_pattern(","))
    blank = is_blank(written)
    if is_number.sum() > (~blank).sum() / 2:
        if len(shown) > 1:
            raise UserError(
                f"column {cells.name!r} has both decimal points and decimal commas, as in "
                f"{shown['.']!r} and {shown[',']!r}. Write them all one way."
            )
        if mark is None and (unclear := bare[bare.str.fullmatch(_EITHER_WAY)]).any():
            raise UserError(
                f"in column {cells.name!r}, {unclear.iloc[0]!r} could have decimals or thousands. "
                "Set data.decimal to point or comma."
            )
    mark = mark or "."
    digits = bare.where(bare.str.fullmatch(_pattern(mark)))
    digits = digits.str.replace(rf"[^\deE+\-{mark}]", "", regex=True).str.replace(mark, ".")
    numbers = pd.Series(to_numbers(digits)) / factors
    parsed = numbers.notna()
    respelt = numbers if (parsed | blank).all() else written.mask(parsed, numbers.astype(str))
    return respelt.take(codes).set_axis(cells.index)


def find_unit(cells: pd.Series) -> str:
    """What follows nearly all of a column's numbers, if anything does."""
    endings = (
        cells[cells.str.match(_MAY_BE_NUMBER, na=False)].str.lstrip("+-0123456789.,' ").str.strip()
    )
    counts = endings.value_counts()
    unit = counts.index[0] if len(counts) and counts.iloc[0] >= 0.9 * len(endings) else ""
    is_rest_of_date = re.search(r"^[/:]|\d\d", unit)
    return "" if is_rest_of_date or len(unit) > 12 else unit


def _bare(cells: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Cells without their currency or unit, and what to divide each by."""
    cells = cells.fillna("")
    for pattern, replacement in _TIDYING.items():
        cells = cells.str.replace(pattern, replacement, regex=True)
    percent = cells.str.endswith("%")
    cells = cells.str.replace(r" ?%$", "", regex=True)
    if unit := find_unit(cells):
        # Among 1.2k and 3k, a bare 900 is on another scale.
        is_multiple = unit.lower() in ("k", "m", "mn", "b", "bn")
        cells = cells.where(cells.str.endswith(unit) | (not is_multiple), "")
        cells = cells.str.removesuffix(unit).str.strip()
    return cells, np.where(percent, 100, 1)


def _marks_shown(bare: pd.Series) -> dict[str, str]:
    """The decimal marks that the cells need, each with such a cell.

    A stray few among many that read either way are more likely typing errors.
    """
    point, comma = (bare.str.fullmatch(_pattern(mark)) for mark in ".,")
    needed = {".": bare[point & ~comma], ",": bare[comma & ~point]}
    stray = bare.str.fullmatch(_EITHER_WAY).sum() / 50
    return {mark: cells.iloc[0] for mark, cells in needed.items() if len(cells) > stray}


def _pattern(mark: str) -> str:
    group = "[,' ]" if mark == "." else "[.' ]"
    # Groups of two are the Indian way: 12,34,567.
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"
    return rf"[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
