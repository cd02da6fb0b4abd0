"""Excel and OpenDocument workbooks, in which each cell has a type of its own."""

import datetime
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook

from wildtab_jax.core.errors import UserError, listing, unknown
from wildtab_jax.data.reading import limits
from wildtab_jax.data.reading.column import MIXED, File
from wildtab_jax.data.reading.grid import HEADER_SEARCH_ROWS, data_rows, header_score
from wildtab_jax.data.reading.names import distinct, label_key


def open_workbook(path: Path, wanted: Collection[str], sheet: str | None, is_new: bool) -> File:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limits.check_size(workbook_size=sum(each.file_size for each in archive.infolist()))
    with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
        names = [name for name in book.sheet_names if label_key(name) == label_key(sheet or name)]
        if sheet and not names:
            raise unknown("data.sheet", sheet, book.sheet_names)
        sheets = {name: book.get_sheet_by_name(name).to_python(False) for name in names}
    scores = {
        name: [header_score(list(map(_text, row)), wanted) for row in rows[:HEADER_SEARCH_ROWS]]
        for name, rows in sheets.items()
        if rows
    }
    if not scores:
        raise UserError("it is empty.")
    named = {name: max(each)[0] for name, each in scores.items()}
    best, *rivals = (name for name in named if named[name] == max(named.values()))
    if rivals and named[best]:
        raise UserError(f"the sheets {listing([best, *rivals])} all fit. Set data.sheet to one.")
    first, *rows = sheets[best][scores[best].index(max(scores[best])) :]
    header = list(map(_text, first))
    limits.check_size(columns=len(header))

    def pieces(skipped: Counter[str]) -> Iterator[pa.Table]:
        if rows:
            text = [list(map(_text, cells)) for cells in zip(*rows, strict=True)]
            keep = data_rows(pa.table(text, distinct(header)), header, True, is_new, skipped)
            kept = zip(
                *(row for row, is_data in zip(rows, keep, strict=True) if is_data), strict=True
            )
            if keep.any():
                yield pa.table(list(map(_typed, kept)), distinct(header))

    return File("", pieces, lambda: iter([(len(rows) * len(header), 0)]), is_sheet=True)


def _text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _typed(cells: Sequence[Any]) -> pa.Array:
    """A column as numbers, dates or the like if all its cells are, and otherwise as text."""
    values = [None if cell == "" else cell for cell in cells]
    types = set(map(type, values)) - {type(None)}
    if types and types <= {int, float}:
        numbers = pa.array(values, pa.float64())
        is_whole = all(value % 1 == 0 and abs(value) < 2**53 for value in filter(None, values))
        return numbers.cast(pa.int64()) if is_whole else numbers
    if types and types <= {datetime.date, datetime.datetime}:
        return pa.array([value and str(value) for value in values]).cast(pa.timestamp("us"))
    if types in ({bool}, {datetime.timedelta}):
        return pa.array(values)
    if float in types:
        return pa.array([(_text(cell), isinstance(cell, float)) for cell in cells], MIXED)
    return pa.array(map(_text, cells), pa.string())
