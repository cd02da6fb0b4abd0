"""Delimited text: where its header is, and its rows in pieces, with every cell as text."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import pandas as pd
import pyarrow as pa

from wildtab_jax.data.reading import limits
from wildtab_jax.data.reading.grid import HEADER_SEARCH_ROWS, header_score
from wildtab_jax.errors import UserError

_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 2**20


class Layout(NamedTuple):
    separator: str
    header: list[str]
    lines: int  # up to the header's end

    @property
    def likely_decimal(self) -> str | None:
        return "." if self.separator == "," else None


def find_layout(path: Path, wanted: Collection[str], encoding: str) -> Layout:
    with _open_text(path, encoding) as text:
        head = text.read(_HEAD_CHARACTERS)
    if not head.strip():
        raise UserError("it is empty.")
    if head.count("\0") > len(head) / 10:
        raise UserError("it is not text in this encoding. For UTF-16, set data.encoding=utf-16.")
    candidates = []
    for separator in _SEPARATORS:
        reader = csv.reader(
            io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True
        )
        for cells in itertools.islice(reader, HEADER_SEARCH_ROWS):
            candidates.append(Layout(separator, cells, reader.line_num))
    layout = max(candidates, key=lambda candidate: header_score(candidate.header, wanted))
    limits.check_size(columns=len(layout.header))
    return layout


def text_pieces(path: Path, layout: Layout, encoding: str) -> Iterator[pd.DataFrame]:
    with _open_text(path, encoding) as text:
        for _ in range(layout.lines):
            text.readline()
        # The spare column takes a separator at the end of a line, and shows up a row too long.
        for piece in pd.read_csv(
            text,
            sep=layout.separator,
            names=range(len(layout.header) + 1),
            dtype=str,
            na_filter=False,
            skipinitialspace=True,
            chunksize=limits.PIECE_CELLS // len(layout.header),
        ):
            yield _checked(piece, layout.separator, len(layout.header))


def _checked(body: pd.DataFrame, separator: str, columns: int) -> pd.DataFrame:
    spare = body.pop(columns).fillna("").str.strip()
    if not isinstance(body.index, pd.RangeIndex) or spare.any():
        row = body.iloc[int((spare != "").argmax())]
        raise UserError(
            f"a row has more cells than the header's {columns}: "
            f"{separator.join(row.fillna(''))[:60]!r}. "
            f"Put quotes around any cell that holds {separator!r}."
        )
    for _, column in body.items():
        broken = column[column.str.contains("\n", regex=False, na=False)]
        if len(broken := broken[broken.str.count(re.escape(separator)) >= columns - 1]):
            raise UserError(
                f"a stray quotation mark runs several rows into one cell, "
                f"at {broken.iloc[0][:40]!r}. "
                "Remove it, or write it twice within a quoted cell."
            )
    return body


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
