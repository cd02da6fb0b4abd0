"""Delimited text, with every cell kept as text."""

import bz2
import contextlib
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from wildtab_jax.core.errors import UserError
from wildtab_jax.data.reading import limits
from wildtab_jax.data.reading.column import File
from wildtab_jax.data.reading.grid import HEADER_SEARCH_ROWS, NOTE, TOTAL, data_rows, header_score
from wildtab_jax.data.reading.names import distinct
from wildtab_jax.data.reading.numbers import holds

_SEPARATORS = ",;\t|"
_FIGURE = re.compile(r"\S*\d\S*")
_HEAD, _BLOCK = 2**19, 2**22  # characters
# Each column of each block has a cost of its own, so a wide table comes in larger blocks.
_BLOCK_FOR_EACH_COLUMN, _LARGEST_BLOCK = 2**15, 2**24


class _Layout(NamedTuple):
    separator: str
    header: list[str]
    lines: int  # up to the header's end
    width: int  # of the rows, which a separator at each line's end makes one more
    is_spaced: bool  # whether a space follows each separator


class _Blocks(io.RawIOBase):
    """Whole lines of text, as the UTF-8 that Arrow reads."""

    def __init__(self, text: IO[str], layout: _Layout) -> None:
        self._text, self._layout = text, layout

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        size = min(max(_BLOCK, _BLOCK_FOR_EACH_COLUMN * self._layout.width), _LARGEST_BLOCK)
        block, separator = _read_lines(self._text, size), self._layout.separator
        # Arrow takes a quotation mark after a space for part of the cell.
        return (
            block.replace(f"{separator} ", separator) if self._layout.is_spaced else block
        ).encode()


def open_text(path: Path, wanted: Collection[str], encoding: str, is_new: bool) -> File:
    def opened() -> IO[bytes]:
        return DECOMPRESS.get(path.suffix.lower(), io.FileIO)(path)

    with io.TextIOWrapper(opened(), encoding, newline="") as text:
        layout = _find_layout(_read_lines(text, _HEAD), wanted)

    def pieces(skipped: Counter[str]) -> Iterator[pa.Table]:
        with io.TextIOWrapper(opened(), encoding, newline="") as text:
            for _ in range(layout.lines):
                text.readline()
            for index, grid in enumerate(_grids(text, layout, skipped)):
                keep = data_rows(grid, layout.header, index == 0, is_new, skipped)
                yield grid if keep.all() else grid.filter(keep)

    def sizes() -> Iterator[tuple[int, int]]:
        with opened() as stream:
            while block := stream.read(_BLOCK):
                yield (block.count(b"\n") or block.count(b"\r")) * len(layout.header), len(block)

    return File(layout.separator, pieces, sizes, is_sheet=True)


def _read_lines(text: IO[str], size: int) -> str:
    block, rest = text.read(size), text.readline(limits.LIMITS["line_size"][0] + 1)
    limits.check_size(line_size=len(rest))
    return block + rest


def _find_layout(head: str, wanted: Collection[str]) -> _Layout:
    if not head.strip():
        raise UserError("it is empty.")
    if head.count("\0") > len(head) / 10:
        raise UserError("it is not text in this encoding. For UTF-16, set data.encoding=utf-16.")
    rows: dict[str, list[tuple[list[str], int]]] = {separator: [] for separator in _SEPARATORS}
    for separator, found in rows.items():
        lines = io.StringIO(head, newline="")
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with contextlib.suppress(csv.Error):  # at a cell too long to be a header's
            for cells in itertools.islice(reader, HEADER_SEARCH_ROWS):
                found.append((cells, reader.line_num))
    candidates = [(separator, index) for separator in rows for index in range(len(rows[separator]))]
    if not candidates:
        raise UserError("its first line is too long to be a header.")
    separator, index = max(candidates, key=lambda at: header_score(rows[at[0]][at[1]][0], wanted))
    (header, lines_read), *below = rows[separator][index:]
    limits.check_size(columns=len(header))
    widths = Counter(len(cells) for cells, _ in below if sum(map(bool, cells)) > 1)
    width = max(widths, key=widths.__getitem__, default=len(header))
    if any(name.strip() for name in header[width:]):
        width = len(header)
    is_spaced = all(f"{separator} {name}" in head.replace('"', "") for name in header[1:4])
    is_spaced = is_spaced and f'{separator} "' in head
    return _Layout(separator, header[:width], lines_read, width, is_spaced)


def _grids(text: IO[str], layout: _Layout, skipped: Counter[str]) -> Iterator[pa.Table]:
    names, separator, ragged = distinct(layout.header), layout.separator, []

    def on_ragged(row: Any) -> str:
        first, *rest = (cell.strip('" ') for cell in row.text.split(separator))
        is_alone = not any(rest) and not _FIGURE.fullmatch(first)
        is_short = 2 * row.actual_columns <= len(names)
        is_total = is_short and re.match(rf"(?i){TOTAL}\W*$", first)
        # A note may hold a year, but a row with two figures may be data that is cut short.
        is_note = re.match(NOTE, first) and (is_short or first.startswith("# "))
        is_note = is_note and sum(bool(_FIGURE.fullmatch(cell)) for cell in rest) < 2
        if is_alone or is_total or is_note:
            skipped["notes" if first else "blank or ruled"] += 1
            return "skip"
        ragged.append(row)
        return "error"

    columns = list(map(str, range(layout.width)))
    try:
        for batch in pyarrow.csv.open_csv(
            _Blocks(text, layout),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=2**27, column_names=columns),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
        ):
            grid = pa.Table.from_batches([batch])
            _check_cells(grid, layout)
            yield grid.select(columns[: len(names)]).rename_columns(names)
    except pa.ArrowInvalid as error:
        if ragged:
            raise _ragged(ragged[0].text, ragged[0].actual_columns, layout) from None
        if "Empty CSV" not in str(error):
            raise


def _check_cells(grid: pa.Table, layout: _Layout) -> None:
    for index, cells in enumerate(grid.itercolumns()):
        if index >= len(layout.header):
            for row in grid.filter(pc.match_substring_regex(cells, r"\S"))[:1].to_pylist():
                raise _ragged(layout.separator.join(row.values()), layout.width, layout)
        if holds(cells, b"\n") or holds(cells, b"\r"):
            # In prose a space follows each comma, and in a row none does.
            every, in_prose = (
                pc.count_substring(cells, layout.separator + after).to_numpy()
                for after in ("", " ")
            )
            for cell in cells.filter(every - in_prose >= layout.width - 1).to_pylist():
                if "\n" in cell or "\r" in cell:
                    raise _stray_quote(cell)


def _stray_quote(text: str) -> UserError:
    return UserError(
        f"a stray quotation mark runs several rows into one cell, at {text[:40]!r}. "
        "Remove it, or write it twice within a quoted cell."
    )


def _ragged(row: str, cells: int, layout: _Layout) -> UserError:
    if row.count('"') % 2 or row.count("\n") > 1:
        return _stray_quote(row)
    amount = "more" if cells > len(layout.header) else "fewer"
    if cells == len(layout.header):
        return UserError(f"most rows end in a separator, but {row[:60]!r} does not. Add one.")
    return UserError(
        f"a row has {amount} cells than the header's {len(layout.header)}: {row[:60]!r}. Give it "
        f"one for each column, even if empty, and quote any that holds {layout.separator!r}."
    )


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
