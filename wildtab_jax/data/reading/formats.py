"""One file, as named columns. Text stays text here, so that nothing is misread early."""

import itertools
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from wildtab_jax.config import Data
from wildtab_jax.data.labels import label_key
from wildtab_jax.data.reading import limits
from wildtab_jax.data.reading.grid import (
    HEADER_SEARCH_ROWS,
    data_rows,
    header_score,
    name_columns,
    rows_to_predict,
)
from wildtab_jax.data.reading.text import find_layout, text_pieces
from wildtab_jax.errors import UserError, listing, unknown

PARQUET, WORKBOOK, TEXT = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods"), (".csv", ".tsv")
_INDEX = "__index_level_"  # how pandas stores an index without a name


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
        return _typed(*data_rows(grid, settings.target, settings.source), settings)
    limits.check_size(size=path.stat().st_size)
    layout, pieces, cells, size = find_layout(path, wanted, settings.encoding), [], 0, 0
    for piece in text_pieces(path, layout, settings.encoding):
        pieces.append(piece)
        cells, size = cells + piece.size, size + piece.memory_usage().sum()
        limits.check_size(cells=cells, size=size - 8 * cells)
    grid = name_columns(layout.header, pd.concat(pieces))
    return Sheet(*data_rows(grid, settings.target, settings.source), layout.likely_decimal)


def read_pieces(
    path: Path, wanted: Collection[str], settings: Data
) -> Iterator[tuple[Sheet, pa.Table]]:
    """The same rows, in bounded memory. Each piece comes with its cells as the file has them."""
    if path.suffix.lower() in PARQUET:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            limits.check_size(columns=file.metadata.num_columns)
            names = [name for name in file.schema_arrow.names if not name.startswith(_INDEX)]
            for batch in file.iter_batches(limits.PIECE_CELLS // (len(names) or 1), columns=names):
                table = _with_partitions(pa.table(batch), path)
                yield Sheet(_from_arrow(table), [], "."), table
        return
    if path.suffix.lower() in WORKBOOK:
        grid = _read_workbook(path, wanted, settings.sheet)
        sheets: Iterable[Sheet] = [_typed(*rows_to_predict(grid, True, True), settings)]
    else:
        sheets = _text_sheets(path, wanted, settings)
    for sheet in sheets:
        yield sheet, pa.Table.from_pandas(sheet.table, preserve_index=False)


def _text_sheets(path: Path, wanted: Collection[str], settings: Data) -> Iterator[Sheet]:
    layout = find_layout(path, wanted, settings.encoding)
    pieces = itertools.chain(text_pieces(path, layout, settings.encoding), [None])
    for index, (piece, following) in enumerate(itertools.pairwise(pieces)):
        ends = index == 0, following is None
        # A column without a name that is blank here may not be in the next piece.
        grid = name_columns(layout.header, piece, keep_blank=not all(ends))
        yield Sheet(*rows_to_predict(grid, *ends), layout.likely_decimal)


def _typed(table: pd.DataFrame, notes: list[str], settings: Data) -> Sheet:
    return Sheet(table.apply(_keep_cell_types, args=[settings.decimal]), notes, ".")


def _read_parquet(path: Path) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        meta = file.metadata
        size = sum(meta.row_group(index).total_byte_size for index in range(meta.num_row_groups))
        limits.check_size(
            cells=meta.num_rows * meta.num_columns, size=size, columns=meta.num_columns
        )
        return _from_arrow(_with_partitions(file.read(_flat_columns(file.schema_arrow)), path))


def _flat_columns(schema: pa.Schema) -> list[str]:
    return [
        field.name
        for field in schema
        if not (pa.types.is_nested(field.type) or "binary" in str(field.type))
        and not field.name.startswith(_INDEX)
    ]


def _with_partitions(table: pa.Table, path: Path) -> pa.Table:
    """A partitioned data set keeps some columns in its folders' names, as in site=North."""
    for name, equals, value in (folder.name.partition("=") for folder in path.parents):
        if not equals:
            break
        if unquote(name) not in table.column_names:
            text = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            table = table.append_column(unquote(name), pa.repeat(text, len(table)))
    return table


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    # Without pandas' metadata, a named index is a column like any other. Nullable integers keep
    # long ids exact.
    frame = table.select(_flat_columns(table.schema)).to_pandas(
        ignore_metadata=True, date_as_object=False, types_mapper={pa.int64(): pd.Int64Dtype()}.get
    )
    return _plain_columns(frame)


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
