"""One file, as named columns. Text stays text here, so that nothing is misread early."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from wildtab_jax.config import Data
from wildtab_jax.data.labels import label_key
from wildtab_jax.data.reading import limits
from wildtab_jax.data.reading.grid import HEADER_SEARCH_ROWS, data_rows, header_score, name_columns
from wildtab_jax.errors import UserError, listing, unknown

PARQUET, WORKBOOK, TEXT = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods"), (".csv", ".tsv")
_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 2**20
_CHUNK_CELLS = 2**21


class Sheet(NamedTuple):
    table: pd.DataFrame
    notes: list[str]
    likely_decimal: str | None


def read_file(path: Path, settings: Data) -> Sheet:
    """Raises `UserError` without the file's name, which the caller adds."""
    named = [settings.target, settings.source, settings.time, settings.split_column]
    wanted = [name for name in (*named, *settings.drop) if name]
    if path.suffix.lower() in PARQUET:
        return Sheet(_read_parquet(path), [], ".")
    if path.suffix.lower() in WORKBOOK:
        grid = _read_workbook(path, wanted, settings.sheet)
        table, notes = data_rows(grid, settings.target, settings.source)
        return Sheet(table.apply(_keep_cell_types, args=[settings.decimal]), notes, ".")
    grid, separator = _read_text(path, wanted, settings.encoding)
    table, notes = data_rows(grid, settings.target, settings.source)
    return Sheet(table, notes, "." if separator == "," else None)


def _read_parquet(path: Path) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        meta = file.metadata
        size = sum(meta.row_group(index).total_byte_size for index in range(meta.num_row_groups))
        limits.check_size(
            cells=meta.num_rows * meta.num_columns, size=size, columns=meta.num_columns
        )
        names = [
            field.name
            for field in file.schema_arrow
            if not (pa.types.is_nested(field.type) or "binary" in str(field.type))
            and not field.name.startswith("__index_level_")
        ]
        # Without pandas' metadata, a named index is a column like any other. Nullable integers
        # keep long ids exact.
        table = file.read(names).to_pandas(
            ignore_metadata=True,
            date_as_object=False,
            types_mapper={pa.int64(): pd.Int64Dtype()}.get,
        )
    # A partitioned data set keeps some columns in its folders' names, as in site=North.
    for name, equals, value in (folder.name.partition("=") for folder in path.parents):
        if not equals:
            break
        table[unquote(name)] = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
    return _plain_columns(table)


def read_frame(frame: pd.DataFrame) -> Sheet:
    """A DataFrame, as if it had been saved as Parquet. A named index is a column."""
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"it must be a pandas DataFrame, not {type(frame).__name__}.")
    limits.check_size(cells=frame.size, columns=frame.shape[1])
    named = [name for name in frame.index.names if name is not None and name not in frame]
    table = frame.reset_index(named) if named else frame
    return Sheet(_plain_columns(table.reset_index(drop=True)), [], ".")


def _plain_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Whatever holds neither numbers nor dates becomes text."""
    table = name_columns(table.columns, table)
    return table.astype({name: str for name in table if table[name].dtype.kind not in "iufM"})


def _keep_cell_types(cells: pd.Series, decimal: str | None) -> pd.Series:
    """A workbook's column as numbers or dates, if all its cells are. Otherwise as text."""
    typed = cells.mask(cells == "").convert_dtypes()
    if typed.dtype.kind in "ifM":
        return typed
    mark = "," if decimal == "comma" else "."
    return cells.map(
        lambda cell: str(cell).replace(".", mark) if isinstance(cell, float) else cell
    ).astype(str)


def _read_workbook(path: Path, wanted: Collection[str], sheet: str | None) -> pd.DataFrame:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limits.check_size(workbook_size=sum(each.file_size for each in archive.infolist()))
    with pd.ExcelFile(path, engine="calamine") as book:
        names = [
            each for each in book.sheet_names if not sheet or label_key(each) == label_key(sheet)
        ]
        if sheet and not names:
            raise unknown("data.sheet", sheet, book.sheet_names)
        grids = {
            each: pd.read_excel(book, each, header=None, dtype=object, na_filter=False)
            for each in names
        }

    def scores(grid: pd.DataFrame) -> list[tuple[int, int]]:
        return [header_score(row, wanted) for row in grid.head(HEADER_SEARCH_ROWS).to_numpy()]

    found = {name: max(scores(grid))[0] for name, grid in grids.items() if len(grid)}
    if not found:
        raise UserError("it is empty.")
    best, *rivals = (name for name in found if found[name] == max(found.values()))
    if rivals and found[best]:
        raise UserError(f"the sheets {listing([best, *rivals])} all fit. Set data.sheet to one.")
    grid, by_row = grids[best], scores(grids[best])
    limits.check_size(columns=grid.shape[1])
    header = by_row.index(max(by_row))
    return name_columns(list(grid.iloc[header]), grid.iloc[header + 1 :])


def _read_text(path: Path, wanted: Collection[str], encoding: str) -> tuple[pd.DataFrame, str]:
    limits.check_size(size=path.stat().st_size)
    with _open_text(path, encoding) as text:
        head = text.read(_HEAD_CHARACTERS)
    if not head.strip():
        raise UserError("it is empty.")
    if head.count("\0") > len(head) / 10:
        raise UserError("it is not text in this encoding. For UTF-16, set data.encoding=utf-16.")
    separator, header, lines = _find_header(head, wanted)
    limits.check_size(columns=len(header))

    chunks, cells, size = [], 0, 0
    with _open_text(path, encoding) as text:
        for _ in range(lines):
            text.readline()
        # The spare column takes a separator at the end of a line, and shows up a row too long.
        for chunk in pd.read_csv(
            text,
            sep=separator,
            names=range(len(header) + 1),
            dtype=str,
            na_filter=False,
            skipinitialspace=True,
            chunksize=_CHUNK_CELLS // len(header),
        ):
            chunks.append(chunk)
            cells, size = cells + len(chunk) * len(header), size + chunk.memory_usage().sum()
            limits.check_size(cells=cells, size=size - 8 * (cells + len(chunk)))
    body = pd.concat(chunks)
    spare = body.pop(len(header)).fillna("").str.strip()
    if not isinstance(body.index, pd.RangeIndex) or spare.any():
        row = body.iloc[int((spare != "").argmax())]
        raise UserError(
            f"a row has more cells than the header's {len(header)}: "
            f"{separator.join(row.fillna(''))[:60]!r}. "
            f"Put quotes around any cell that holds {separator!r}."
        )
    for _, column in body.items():
        broken = column[column.str.contains("\n", regex=False, na=False)]
        if len(broken := broken[broken.str.count(re.escape(separator)) >= len(header) - 1]):
            raise UserError(
                f"a stray quotation mark runs several rows into one cell, "
                f"at {broken.iloc[0][:40]!r}. "
                "Remove it, or write it twice within a quoted cell."
            )
    return name_columns(header, body), separator


def _find_header(head: str, wanted: Collection[str]) -> tuple[str, list[str], int]:
    """The separator, the header's cells, and the number of lines up to its end."""
    candidates = []
    for separator in _SEPARATORS:
        reader = csv.reader(
            io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True
        )
        for cells in itertools.islice(reader, HEADER_SEARCH_ROWS):
            candidates.append((separator, cells, reader.line_num))
    return max(candidates, key=lambda candidate: header_score(candidate[1], wanted))


def _open_text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(DECOMPRESS.get(path.suffix.lower(), _open)(path), encoding, newline="")


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
        if len(members) != 1:
            raise UserError(f"it holds {len(members)} files. Unpack it, and name the folder.")
        return archive.open(members[0])


DECOMPRESS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
    ".zst": pa.input_stream,
}
