"""A table written a piece at a time, as CSV, TSV or Parquet."""

import contextlib
import csv
import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.data.reading.files import PARQUET
from wildtab_jax.data.reading.names import spelt_like

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_COMPRESSED = (".gz", ".bz2", ".zst")
# A spreadsheet would run a cell that starts like this, unless it is only a number or a sign.
_FORMULA, _HARMLESS = r"^\s*[=+\-@]", r"^\s*[+\-]+[\p{Sc}\d\s.,'%]*([eE][+\-]?\d+)?\s*$"


def check_output(output: Path, inputs: list[Path], overwrite: bool) -> None:
    if _format(output) not in (*_SEPARATORS, *PARQUET) or output.is_dir():
        raise UserError(f"--output must name a .csv, .tsv or .parquet file, got {str(output)!r}.")
    if output.exists() and any(output.samefile(each) for each in inputs):
        raise UserError(f"--output {output} is also the input. Choose another.")
    if not output.parent.is_dir():
        raise UserError(f"--output is in {output.parent}, and there is no such folder.")
    if output.exists() and output.stat().st_size and not (overwrite or _holds_predictions(output)):
        raise UserError(
            f"--output {output} exists, and predict did not write it. Choose another, or add "
            "--overwrite to replace it."
        )


def _holds_predictions(path: Path) -> bool:
    """Whether its columns end as predict leaves them."""
    try:
        if separator := _SEPARATORS.get(_format(path)):
            with io.TextIOWrapper(pa.input_stream(path), "utf-8", newline="") as text:
                names = next(csv.reader(text, delimiter=separator), [""])
        else:
            names = pq.read_schema(path).names
    except (OSError, ValueError, csv.Error):
        return False
    added = [name.removeprefix("predicted_") for name in names]
    return "prediction" in added and "out_of_range" in added[-2:]


def _format(path: Path) -> str:
    is_packed = path.suffix in _COMPRESSED and Path(path.stem).suffix in _SEPARATORS
    return (Path(path.stem) if is_packed else path).suffix.lower()


@contextlib.contextmanager
def table_writer(path: Path) -> Iterator[Callable[[pa.Table, Path], None]]:
    """Gives a function that appends a piece, read from a named file. The first sets the columns."""
    separator, schema, parquet = _SEPARATORS.get(_format(path)), None, None

    def write(table: pa.Table, source: Path) -> None:
        nonlocal schema, parquet
        is_first, schema = schema is None, schema or table.schema.remove_metadata()
        table = table.rename_columns(spelt_like(table.column_names, schema.names))
        if differing := sorted(set(table.column_names) ^ set(schema.names)):
            raise UserError(f"{source} differs from the first file in {listing(differing)}.")
        table = table.select(schema.names)
        try:
            if separator:
                _write_text(stream, table, separator, with_header=is_first)
            else:
                parquet = parquet or stack.enter_context(pq.ParquetWriter(stream, schema))
                parquet.write_table(table.cast(schema))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise UserError(f"The cells of {source} do not fit {path.name}: {error}") from error

    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(pa.output_stream(path))
        yield write


def _write_text(stream: Any, table: pa.Table, separator: str, with_header: bool) -> None:
    if with_header:
        line = io.StringIO()
        names = inert(table.column_names)
        csv.writer(line, delimiter=separator, lineterminator="\n").writerow(names)
        stream.write(line.getvalue().encode())
    needs_quotes = False
    for index, field in enumerate(table.schema):
        if not (pa.types.is_primitive(field.type) or pa.types.is_decimal(field.type)):
            text = _as_text(table[index])
            if not _only_digits(text):
                special = pc.match_substring_regex(text, f'["\r\n{separator}]')
                text, needs_quotes = _inert_cells(text), needs_quotes or pc.any(special).as_py()
            table = table.set_column(index, field.name, text)
    options = pyarrow.csv.WriteOptions(
        include_header=False,
        delimiter=separator,
        quoting_style="needed" if needs_quotes else "none",
    )
    pyarrow.csv.write_csv(table, stream, options)


def _as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        if not isinstance(cells.type, pa.BaseExtensionType):
            return cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # raw bytes, or lists
        pass
    return pa.chunked_array([pa.array(cells.to_pandas().map(str, "ignore"), pa.string())])


def _only_digits(text: pa.ChunkedArray) -> bool:
    """Whether all cells are plain numbers. A look at the bytes spares two searches by pattern."""
    return not any(
        bytes(each.buffers()[2] or b"").translate(None, b"0123456789.-") for each in text.chunks
    )


def inert(texts: Iterable[str]) -> list[str]:
    """The texts, with an apostrophe before each that a spreadsheet would take for a formula."""
    return _inert_cells(pa.array(list(texts))).to_pylist()


def _inert_cells(text: Any) -> Any:
    """Puts an apostrophe before each formula in an Arrow array of text."""
    suspects = pc.unique(text.filter(pc.match_substring_regex(text, _FORMULA)))
    formulas = suspects.filter(pc.invert(pc.match_substring_regex(suspects, _HARMLESS)))
    if not len(formulas):
        return text
    return pc.if_else(pc.is_in(text, formulas), pc.binary_join_element_wise("'", text, ""), text)
