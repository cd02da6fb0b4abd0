"""A file, a folder or a glob, as one table."""

import contextlib
import csv
import glob
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from wildtab_jax.config import Data
from wildtab_jax.data.labels import column_key, find_column, spelt_like
from wildtab_jax.data.numbers import find_unit, respell_numbers
from wildtab_jax.data.reading.formats import (
    PARQUET,
    TEXT,
    WORKBOOK,
    read_file,
    read_frame,
)
from wildtab_jax.data.reading.limits import check_size
from wildtab_jax.data.reading.text import DECOMPRESS
from wildtab_jax.errors import UserError, listing
from wildtab_jax.files import user_path

_UNREADABLE = (
    *(OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(csv.Error, pd.errors.ParserError, pa.ArrowException, CalamineError),
)
DECIMAL_MARKS = {"point": ".", "comma": ",", None: None}


def read_table(source: str | pd.DataFrame, settings: Data) -> tuple[pd.DataFrame, list[str]]:
    """The data rows of every file, in name order, and notes on what was skipped."""
    files: Sequence = find_files(source) if isinstance(source, str) else [Path("the DataFrame")]
    tables: list[pd.DataFrame] = []
    units: dict[str, str] = {}
    marks: set[str] = set()
    notes, cells, size = [], 0, 0
    for file in files:
        with naming(file, settings):
            sheet = read_file(file, settings) if isinstance(source, str) else read_frame(source)
            table, skipped, likely_decimal = sheet
            rest = table.drop(columns=_as_written(table, settings))
            check_units(rest, units)
            numbers = respell_numbers(rest, DECIMAL_MARKS[settings.decimal], likely_decimal)
            marks |= numbers.attrs.pop("marks")
            table[numbers.columns] = numbers
            cells, size = cells + table.size, size + table.memory_usage().sum()
            check_size(cells=cells, size=size)
            tables.append(_align(table, tables[0], files[0]) if tables else table)
        notes += [f"{file.name}: {note}" for note in skipped]
    tables = [table for table in tables if len(table)]
    if not tables:
        raise UserError(f"{files[0]} has a header, but no rows.")
    table = _concatenate(tables)
    table.attrs = {"units": units, "decimal": marks.pop() if len(marks) == 1 else None}
    return table, notes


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


def _concatenate(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """A column that is of different kinds in different files becomes text."""
    kinds = pd.DataFrame([{name: each[name].dtype.kind for name in each} for each in tables])
    mixed = kinds.columns[kinds.replace("i", "f").nunique() > 1]
    return pd.concat([each.astype(dict.fromkeys(mixed, str)) for each in tables], ignore_index=True)


def _as_written(table: pd.DataFrame, settings: Data) -> list[str]:
    """The columns that hold labels or times, or are dropped. No numbers are read from them."""
    labels: dict[str, Sequence[str | None]] = {
        "data.time": [settings.time],
        "data.split_column": [settings.split_column],
        "data.categorical": settings.categorical,
        "data.drop": settings.drop,
    }
    numeric = []
    for field, name, is_number in (
        ("data.target", settings.target, settings.task == "regression"),
        ("data.source", settings.source, settings.source_bins),
    ):
        labels[field] = [name]
        if name and is_number:  # even if data.drop lists it too
            numeric.append(find_column(field, name, table))
    found = {find_column(field, name, table) for field in labels for name in labels[field] if name}
    return list(found.difference(numeric))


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


def check_units(table: pd.DataFrame, units: dict[str, str]) -> None:
    """Each file's numbers lose their unit, so every file must have the same one."""
    for name in table.select_dtypes("str"):
        unit = find_unit(table[name].head(1000))
        if unit and (earlier := units.setdefault(column_key(name), unit)) != unit:
            raise UserError(f"column {name!r} is in {unit!r}, but in {earlier!r} in earlier rows.")


def _is_table(file: Path) -> bool:
    name = file.with_suffix("") if file.suffix.lower() in DECOMPRESS else file
    return name.suffix.lower() in (*TEXT, *PARQUET, *WORKBOOK)


def _name_order(file: Path) -> list[str | int]:
    """As people count, so that part2 comes before part10."""
    parts = re.split(r"([0-9]+)", str(file))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _align(table: pd.DataFrame, first: pd.DataFrame, first_file: Path) -> pd.DataFrame:
    """Gives `table` the first file's spelling and order of the columns."""
    table = table.set_axis(spelt_like(table, first), axis="columns")
    if sorted(table) != sorted(first):
        differing = sorted(set(table) ^ set(first)) or list(
            table.columns[table.columns.duplicated()]
        )
        raise UserError(
            f"its columns differ from those of {first_file.name}, in {listing(differing)}. "
            "Narrow data.path to files of one layout."
        )
    return table[first.columns]
