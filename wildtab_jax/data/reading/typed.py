"""Tables whose columns have types: Parquet files, and pandas, Polars and Arrow tables."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wildtab_jax.core.errors import UserError
from wildtab_jax.data.reading import limits
from wildtab_jax.data.reading.column import File, kind_of
from wildtab_jax.data.reading.names import distinct

_INDEX = "__index_level_"  # how pandas stores an index without a name
_PIECE_BYTES = 2**27
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class Frame(Protocol):
    """A pandas or Polars DataFrame, or an Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def open_frame(frame: Frame) -> File:
    """A table in memory, as if it had been saved as Parquet. A named index is a column."""
    if isinstance(frame, pd.DataFrame):
        named = [name for name in frame.index.names if name is not None and name not in frame]
        whole = frame.reset_index(named) if named else frame
        table = pa.table([_from_pandas(cells) for _, cells in whole.items()], distinct(whole))
    elif hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "schema"):
        table = pa.table(frame)
        table = table.rename_columns(distinct(table.column_names))
    else:
        kind = type(frame).__name__
        raise UserError(f"it must be a pandas or Polars DataFrame or an Arrow table, not {kind}.")
    limits.check_size(columns=table.num_columns)
    sizes = [(len(table) * table.num_columns, 0)]
    return File("", lambda _: iter([table]), lambda: iter(sizes), is_sheet=False)


def open_parquet(path: Path) -> File:
    with pq.ParquetFile(path) as file:
        meta, schema = file.metadata, file.schema_arrow
    limits.check_size(columns=meta.num_columns)
    schema = pa.schema(field for field in schema if not field.name.startswith(_INDEX))
    text = [
        each.name for each in schema if "string" in str(each.type) or "binary" in str(each.type)
    ]

    def batches(columns: list[str]) -> Iterator[tuple[pa.RecordBatch, int]]:
        """Text stays in its dictionary, where a few bytes may stand for a great many."""
        with pq.ParquetFile(path, read_dictionary=text, pre_buffer=False) as file:
            for batch in file.iter_batches(limits.PIECE_CELLS // len(schema) or 1, columns=columns):
                yield batch, sum(map(_expanded_size, batch.columns))

    def pieces(_: Counter[str]) -> Iterator[pa.Table]:
        for batch, size in batches(schema.names):
            rows = len(batch) // (1 + size // _PIECE_BYTES) or 1
            for start in range(0, len(batch), rows):
                table = _with_partitions(pa.table(batch.slice(start, rows)).cast(schema), path)
                yield table.rename_columns(distinct(table.column_names))

    def sizes() -> Iterator[tuple[int, int]]:
        groups = map(meta.row_group, range(meta.num_row_groups))
        yield meta.num_rows * meta.num_columns, sum(each.total_byte_size for each in groups)
        yield from ((0, size) for _, size in (batches(text) if text else ()))

    return File("", pieces, sizes, is_sheet=False)


def simplified(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """As numbers, dates, booleans or text, if it can be. A duration is its seconds."""
    of = cells.type
    if kind_of(of) != "other" or pa.types.is_nested(of):
        return cells.cast(pa.float32()) if of == pa.float16() else cells
    if pa.types.is_dictionary(of):
        values = [simplified(pa.chunked_array([each.dictionary])) for each in cells.chunks]
        taken = (each.take(chunk.indices) for each, chunk in zip(values, cells.chunks, strict=True))
        return pa.chunked_array(
            [each.combine_chunks() for each in taken] or [pa.array([], pa.string())]
        )
    if getattr(of, "extension_name", "") == "pandas.period":
        return pa.chunked_array([_from_pandas(cells.to_pandas())])
    if pa.types.is_duration(of):
        return pc.divide(
            cells.cast(pa.int64()).cast(pa.float64(), safe=False), _PER_SECOND[of.unit]
        )
    if pa.types.is_date(of):
        return cells.cast(pa.timestamp("us"))
    with contextlib.suppress(pa.ArrowException):  # raw bytes stay as they are
        text = cells.cast(pa.large_string())
        return text.cast(pa.float64()) if pa.types.is_decimal(of) else text
    return cells


def _from_pandas(cells: pd.Series) -> pa.Array:
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.start_time
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):  # at mixed objects
        array = pa.array(cells, from_pandas=True)
        if "pandas.interval" not in str(array.type):
            return array
    return pa.array(cells.astype(str))


def _expanded_size(cells: pa.Array) -> int:
    if not pa.types.is_dictionary(cells.type):
        return 0
    return pc.sum(pc.binary_length(cells.dictionary).take(cells.indices), min_count=0).as_py()


def _with_partitions(table: pa.Table, path: Path) -> pa.Table:
    """A partitioned data set keeps some columns in its folders' names, as in site=North."""
    for name, equals, value in (folder.name.partition("=") for folder in path.parents):
        if not equals:
            break
        if unquote(name) not in table.column_names:
            text = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            table = table.append_column(unquote(name), pa.repeat(text, len(table)))
    return table
