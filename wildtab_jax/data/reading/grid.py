"""Finding the table in a grid of cells: its header, and the rows that are not data."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from wildtab_jax.data.labels import column_key, tidy
from wildtab_jax.data.numbers import is_blank, to_numbers
from wildtab_jax.errors import UserError

HEADER_SEARCH_ROWS = 200
_EDGE_ROWS = 5
_NUMBER_LIKE = r"\W{0,3}\d[\d\s.,'eE+/:\-]*\W{0,2}"
_TOTAL = r"(?:(?:grand |sub-?)?totals?|summe|gesamt(?:ergebnis)?|totaal|totale|合計|合计)"
_STATISTIC = re.compile(r"(sums?|average|avg|mean|median|min(imum)?|max(imum)?|count)\W*", re.I)


def header_score(cells: Sequence[object], wanted: Collection[str]) -> tuple[int, int]:
    """How like a header a row is: the columns that the user named, and then its width."""
    keys = {column_key(cell) for cell in cells}
    words = sum(any(character.isalpha() for character in key) for key in keys)
    return len(keys & {column_key(name) for name in wanted}), words


def name_columns(
    header: Sequence[object], body: pd.DataFrame, keep_blank: bool = False
) -> pd.DataFrame:
    """Gives `body` the header's names. A column with neither a name nor a value is dropped."""
    names = [tidy(cell) for cell in header]
    keep = [
        index
        for index, name in enumerate(names)
        if name or keep_blank or _filled(body.iloc[:, index]).any()
    ]
    names = [names[index] or f"column {index + 1}" for index in keep]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"two columns are called {repeated[0]!r}. Rename one.")
    return body.iloc[:, keep].set_axis(names, axis="columns")


def data_rows(
    table: pd.DataFrame, target: str | None, source: str | None
) -> tuple[pd.DataFrame, list[str]]:
    """Drops blank rows, repeated headers, and units, totals and footnotes. Says what went."""
    filled, is_header = _survey(table)
    is_total, notes = np.zeros(len(table), np.bool_), []
    for name in table:
        if name == table.columns[0] or column_key(name) == column_key(source):
            is_total |= _is_total(table[name])
    if is_total.any():
        notes.append(
            f"Skipped {is_total.sum():,} rows of totals, such as {_quote(table[is_total].iloc[0])}."
        )
    keep = (filled > 0) & ~is_header & ~is_total
    table, filled = table[keep], filled[keep]

    first, last = 0, len(table)
    while first < min(2, last) and _is_units(table.iloc[first : first + 50]):
        notes.append(f"Skipped a row of units or descriptions: {_quote(table.iloc[first])}.")
        first += 1
    while last > max(first, len(table) - _EDGE_ROWS):
        is_footnote = filled[last - 1] == 1 and table.shape[1] > 2
        if not (is_footnote or _is_summary(table.iloc[first:last], target)):
            break
        last -= 1
        notes.append(f"Skipped a row of totals or notes: {_quote(table.iloc[last])}.")
    return table.iloc[first:last].reset_index(drop=True), notes


def rows_to_predict(
    table: pd.DataFrame, begins: bool, ends: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Like `data_rows`, for a piece of a file, but it drops only what is plainly no data.

    A doubtful row would spoil training. Here it costs nothing, and losing a real one would.
    """
    filled, is_header = _survey(table)
    keep = (filled > 0) & ~is_header
    notes = [f"Skipped blank rows: {blank:,}."] if (blank := (filled == 0).sum()) else []
    table, filled = table[keep], filled[keep]
    first, last = 0, len(table)
    if last > _EDGE_ROWS:
        has_units = _is_units(table.iloc[:50]) and table.iloc[0].nunique() > 2
        first = int(begins and (has_units or _is_rule(table.iloc[0])))
        while ends and last > len(table) - _EDGE_ROWS:
            label = tidy(table.iloc[last - 1, 0]).lower()
            is_remark = filled[last - 1] == 1 and table.shape[1] > 2 and len(label.split()) > 2
            is_total = re.fullmatch(rf"{_TOTAL}\W*", label)
            if not (is_remark or is_total or _is_rule(table.iloc[last - 1])):
                break
            last -= 1
    skipped = [*range(first), *range(last, len(table))]
    notes += [f"Skipped a row of units, totals or notes: {_quote(table.iloc[i])}." for i in skipped]
    return table.iloc[first:last].reset_index(drop=True), notes


def _is_rule(row: pd.Series) -> bool:
    """Whether it has only dashes and the like."""
    return not re.search(r"\w", "".join(row.dropna().astype(str)))


def _survey(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """How many cells each row fills, and whether it repeats the header."""
    filled = np.zeros(len(table), np.int32)
    for name in table:
        filled += _filled(table[name]).to_numpy()
    is_header = filled > 0
    for name in table:
        if is_header.any() and not name.startswith("column "):
            is_header[is_header] = table[name][is_header].astype(str).str.strip() == name
    return filled, is_header


def _is_units(rows: pd.DataFrame) -> bool:
    """Whether the first row has words, and no numbers, in the columns that hold numbers."""
    text = rows.astype(str)
    is_number, blank = (
        text.apply(lambda cells: cells.str.fullmatch(_NUMBER_LIKE)),
        text.apply(is_blank),
    )
    numeric = is_number.iloc[1:].sum() > (~blank.iloc[1:]).sum() / 2
    numbers, words = is_number.iloc[0][numeric].sum(), (~blank & ~is_number).iloc[0][numeric].sum()
    return bool(words > numbers)


def _is_total(cells: pd.Series) -> np.ndarray:
    """Whether each label is a lone "Total", a "Subtotal", or another label and "Total"."""
    text = cells.astype(str).str.strip().str.lower()
    counts = text[text.str.contains(_TOTAL, na=False)].value_counts()
    labels, found = set(text.unique()) if len(counts) else set(), []
    for label, count in counts.items():
        rest = re.sub(rf"^{_TOTAL}\W*|\W*{_TOTAL}\W*$", "", label)
        # A bare "Total" that keeps coming back is the name of something.
        is_bare_total = not rest and (count == 1 or label.startswith("sub"))
        if is_bare_total or (rest not in ("", label) and rest in labels):
            found.append(label)
    return text.isin(found).to_numpy()


def _is_summary(rows: pd.DataFrame, target: str | None) -> bool:
    """Whether the last row is labelled as a statistic, or holds the sum of the targets above it."""
    for name, cell in rows.iloc[-1].items():
        # A label that also occurs higher up is the name of something.
        is_label = _STATISTIC.fullmatch(tidy(cell)) or re.fullmatch(
            rf"{_TOTAL}\W*", tidy(cell).lower()
        )
        if is_label and (rows[name] == cell).sum() == 1:
            return True
    targets = [to_numbers(rows[name]) for name in rows if column_key(name) == column_key(target)]
    # In a few rows, one can be the sum of the rest by chance.
    return len(rows) > _EDGE_ROWS and any(
        abs(values[-1]) > np.nanmax(np.abs(values[:-1]), initial=0)
        and np.isclose(values[-1], np.nansum(values[:-1]), rtol=1e-5)
        for values in targets
    )


def _filled(cells: pd.Series) -> pd.Series:
    return cells.notna() & (cells.astype(str).str.strip() != "")


def _quote(row: pd.Series) -> str:
    return repr(", ".join(tidy(cell) for cell in row[_filled(row)])[:60])
