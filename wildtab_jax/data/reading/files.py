"""A file, a folder, a glob or a frame, as one table."""

import contextlib
import glob
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError

from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.core.files import user_path
from wildtab_jax.data.reading.column import Column, File, Part, Table, typed_text
from wildtab_jax.data.reading.limits import check_size
from wildtab_jax.data.reading.names import column_key, spelt_as_in, spelt_like
from wildtab_jax.data.reading.numbers import marks_shown, only_mark, two_way_cell
from wildtab_jax.data.reading.text import DECOMPRESS, open_text
from wildtab_jax.data.reading.totals import find_totals
from wildtab_jax.data.reading.typed import Frame, open_frame, open_parquet, simplified
from wildtab_jax.data.reading.workbook import open_workbook

PARQUET, _WORKBOOK = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods")
_UNREADABLE = (
    *(OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(pa.ArrowException, CalamineError),
)


def read_table(source: str | Frame, settings: Data) -> tuple[Table, Data, list[str]]:
    """The data rows of every file in name order, the settings in their spelling, and notes."""
    files: dict[Path, File] = {}
    size = np.zeros(2, int)
    for path in find_files(source) if isinstance(source, str) else [Path("the DataFrame")]:
        with naming(path, settings):
            named = settings.named_columns()
            files[path] = (
                open_file(path, named, settings) if isinstance(source, str) else open_frame(source)
            )
            for more in files[path].sizes():
                size += more
                check_size(cells=size[0], size=size[1])
    tables: dict[Path, Table] = {}
    notes = []
    for path, file in files.items():
        skipped: Counter[str] = Counter()
        with naming(path, settings):
            if pieces := [piece for piece in file.pieces(skipped) if len(piece)]:
                cells = _aligned(without_empty(pa.concat_tables(pieces), ()), tables)
                settings = spelt_as_in(dict.fromkeys(cells.column_names), settings)
                tables[path] = _columns(cells, file, settings)
                if file.is_sheet and settings.totals != "keep":
                    totals = find_totals(tables[path], settings)
                    if totals.any():
                        skipped["totals"] = int(totals.sum())
                        tables[path] = _columns(cells.filter(~totals), file, settings)
        notes += describe_skipped(path, skipped)
    if not tables:
        raise UserError(f"{next(iter(files))} has a header, but no rows.")
    first, *others = tables.values()
    if others:
        first = {
            name: Column(name, [each[name].parts[0] for each in tables.values()]) for name in first
        }
    return first, settings, notes


def open_file(path: Path, wanted: Collection[str], settings: Data, is_new: bool = False) -> File:
    """Finds the header, which is the row with most of the `wanted` names.

    Args:
        is_new: Whether the rows are for a stored model, so that fewer can be ruled out as data.
    """
    keys = set(map(column_key, wanted))
    if path.suffix.lower() in PARQUET:
        return open_parquet(path)
    if path.suffix.lower() in _WORKBOOK:
        return open_workbook(path, keys, settings.sheet, is_new)
    return open_text(path, keys, settings.encoding, is_new)


def find_files(path: str, field: str = "data.path") -> list[Path]:
    named = user_path(path)
    if named.is_file():
        return [named]
    if named.is_dir():
        files = [file for file in named.iterdir() if _is_table(file)]
        files = files or list(named.glob("*=*/**/*.parquet"))
    else:
        files = [Path(match) for match in glob.glob(str(named), recursive=True)]  # noqa: PTH207
    # Offices keep lock files such as "~$sales.xlsx" beside the real ones.
    files = [file for file in files if file.is_file() and not file.name.startswith((".", "~$"))]
    if not files:
        raise UserError(f"{field} {path!r} names no CSV, TSV, Parquet or Excel file.")
    return sorted(files, key=_name_order)


@contextlib.contextmanager
def naming(file: Path | str, settings: Data) -> Iterator[None]:
    """Puts the file's name to whatever goes wrong in reading it."""
    try:
        yield
    except UnicodeError as error:
        raise UserError(
            f"{file} is not in the encoding {settings.encoding}. Save it as UTF-8, or set "
            "data.encoding: Excel's plain CSV is often cp1252, and its Unicode text utf-16."
        ) from error
    except (UserError, *_UNREADABLE) as error:
        raise UserError(f"In {file}: {str(error).strip()}") from error


def describe_skipped(path: Path, skipped: Counter[str]) -> list[str]:
    counts = ", ".join(f"{what} ({count:,})" for what, count in skipped.items() if count)
    return [f"Skipped rows of {path.name} that are not data: {counts}."] if counts else []


def without_empty(cells: pa.Table, wanted: Collection[str]) -> pa.Table:
    """Drops the columns that have neither a name nor a value."""
    return cells.drop_columns(
        [
            name
            for index, name in enumerate(cells.column_names)
            if name == f"column {index + 1}" and name not in wanted
            if not Column(name, [Part(simplified(cells[index]))]).matches(r"\S").any()
        ]
    )


def _columns(cells: pa.Table, file: File, settings: Data) -> Table:
    """Settles each column's decimal mark: by the user, by its own cells, or by the file's."""
    columns = dict(zip(cells.column_names, map(simplified, cells.columns), strict=True))
    labels = settings.label_columns()
    text = {name: typed_text(each) for name, each in columns.items() if name not in labels}
    shown = {name: marks_shown(each) for name, each in text.items() if each is not None}
    in_file = file.usual_decimal.union(*(shown[name] for name in shown if name != settings.time))
    table = {}
    for name, each in columns.items():
        marks = settings.decimal_marks(name) or shown.get(name) or in_file
        example = two_way_cell(text[name]) if len(marks) != 1 and name in shown else None
        table[name] = Column(name, [Part(each, file.separator, only_mark(marks, example, name))])
    return table


def _aligned(cells: pa.Table, earlier: dict[Path, Table]) -> pa.Table:
    """With the first file's spelling of the columns."""
    for path, first in earlier.items():
        cells = cells.rename_columns(spelt_like(cells.column_names, first))
        if differing := sorted(set(cells.column_names) ^ set(first)):
            raise UserError(
                f"its columns differ from those of {path.name}, in {listing(differing)}. "
                "Narrow data.path to files of one layout."
            )
        break
    return cells


def _is_table(file: Path) -> bool:
    name = file.with_suffix("") if file.suffix.lower() in DECOMPRESS else file
    return name.suffix.lower() in (".csv", ".tsv", *PARQUET, *_WORKBOOK)


def _name_order(file: Path) -> list[str | int]:
    """As people count, so that part2 comes before part10."""
    parts = re.split(r"([0-9]+)", str(file))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
