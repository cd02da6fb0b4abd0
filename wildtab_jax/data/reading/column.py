"""Files' cells as they hold them, in columns that can be viewed as text or as numbers."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wildtab_jax.data.reading.numbers import as_plain, parse_cells
from wildtab_jax.data.reading.stamps import Stamps, as_stamps

# A workbook's column in which only some cells are real numbers, which have no decimal mark.
MIXED = pa.struct({"text": pa.string(), "is_number": pa.bool_()})
Positions = np.ndarray | slice
T = TypeVar("T")
U = TypeVar("U")
_ROWS_FOR_THREADS, _MOST_THREADS = 50_000, 4


class File(NamedTuple):
    """A file whose header has been found.

    Attributes:
        separator: Between its cells. Empty if they have types.
        pieces: Yields its rows, and counts the lines that it skips under what they were.
        sizes: Yields the cells and bytes of one stretch after another, without keeping them.
        is_sheet: Whether people may have added totals to it.
    """

    separator: str
    pieces: Callable[[Counter[str]], Iterator[pa.Table]]
    sizes: Callable[[], Iterator[tuple[int, int]]]
    is_sheet: bool

    @property
    def usual_decimal(self) -> set[str]:
        """Decimal commas would not do between commas. Other separators leave it open."""
        return {"."} if self.separator in ("", ",") else set()


class Part(NamedTuple):
    """One file's share of a column.

    Attributes:
        separator: Between that file's cells. Empty if its cells have types.
        decimal: The mark that settles cells such as 1,234.
    """

    cells: pa.ChunkedArray
    separator: str = ""
    decimal: str = "."


class Text(NamedTuple):
    spellings: pa.Array  # each distinct cell, with "" for an empty one
    codes: np.ndarray  # [row], indices into those


class Numbers(NamedTuple):
    values: np.ndarray  # [row], without regard to units; NaN where there is no number
    units: np.ndarray | None  # `Cell.unit` of each spelling; None if all are bare or blank


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    parts: Sequence[Part]

    def __len__(self) -> int:
        return sum(len(part.cells) for part in self.parts)

    @functools.cached_property
    def kind(self) -> str:
        """The kind that the files give it, which is "text" where they disagree."""
        kinds = {kind_of(part.cells.type) for part in self.parts}
        return "other" if "other" in kinds else kinds.pop() if len(kinds) == 1 else "text"

    @functools.cached_property
    def text(self) -> Text:
        chunks = [chunk for part in self.parts for chunk in _as_text(part.cells).chunks]
        encoded = pa.chunked_array(chunks, pa.large_string()).dictionary_encode().combine_chunks()
        return Text(encoded.dictionary, encoded.indices.to_numpy())

    @functools.cached_property
    def stamps(self) -> Stamps | None:
        """Its times, if a program wrote them as text. That spares millions a look at each."""
        cells = [part.cells for part in self.parts]
        if self.kind != "text" or {each.type for each in cells} - {pa.string(), pa.large_string()}:
            return None
        chunks = [chunk for each in cells for chunk in each.cast(cells[0].type).chunks]
        return as_stamps(pa.chunked_array(chunks, cells[0].type))

    @property
    def numbers(self) -> Numbers:
        # Python 3.11's cached_property has one lock for all columns, which would queue the threads.
        if "numbers" not in vars(self):
            vars(self)["numbers"] = self._parse()
        return vars(self)["numbers"]

    def _parse(self) -> Numbers:
        plain = [_plain(part) for part in self.parts]
        if all(each is not None for each in plain):
            return Numbers(np.concatenate(plain) if len(plain) > 1 else plain[0], None)  # type: ignore[arg-type]
        (spellings, codes), start = self.text, 0
        values, units, two_way = parse_cells(spellings)
        values = values[codes]
        for cells, _, decimal in self.parts:
            rows, start = slice(start, start + len(cells)), start + len(cells)
            if cells.type == MIXED or kind_of(cells.type) == "text":
                is_real = cells.type == MIXED and pc.struct_field(cells, "is_number").to_numpy()
                is_thousands = ((two_way != "") & (two_way != decimal))[codes[rows]]
                scaled = (1000 * values[rows]).round()
                values[rows] = np.where(is_thousands & ~np.bool_(is_real), scaled, values[rows])
        return Numbers(values, units)

    def counts(self, rows: Positions = slice(None)) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The spellings in these rows, their indices, and how many rows have each."""
        counts = np.bincount(self.text.codes[rows], minlength=len(self.text.spellings))
        present = np.flatnonzero(counts)
        return self.text.spellings.take(present).to_pylist(), present, counts[present]

    def matches(self, pattern: str) -> np.ndarray:
        """Whether each row's cell has this pattern, in any letter case."""
        found = pc.match_substring_regex(self.text.spellings, pattern, ignore_case=True)
        return np.asarray(found)[self.text.codes]

    def cell(self, row: int) -> str:
        return self.text.spellings[self.text.codes[row]].as_py()


Table = dict[str, Column]


def map_columns(function: Callable[[T], U], columns: Iterable[T], rows: int) -> list[U]:
    """On every core, if the columns are long enough to keep Arrow and NumPy busy."""
    if rows < _ROWS_FOR_THREADS:
        return list(map(function, columns))
    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS)) as pool:
        return list(pool.map(function, columns))


@functools.cache
def kind_of(of: pa.DataType) -> str:
    if pa.types.is_integer(of) or pa.types.is_floating(of):
        return "number"
    if pa.types.is_timestamp(of) or pa.types.is_boolean(of):
        return "date" if pa.types.is_timestamp(of) else "boolean"
    return "text" if of in (pa.string(), pa.large_string(), MIXED) else "other"


def typed_text(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The cells that were typed as text, and so may show a decimal mark."""
    if cells.type == MIXED:
        return pc.struct_field(cells.filter(pc.invert(pc.struct_field(cells, "is_number"))), "text")
    return cells if kind_of(cells.type) == "text" else None


def _plain(part: Part) -> np.ndarray | None:
    if kind_of(part.cells.type) == "number":
        return part.cells.cast(pa.float64(), safe=False).to_numpy()
    is_text = kind_of(part.cells.type) == "text" and part.cells.type != MIXED
    return as_plain(part.cells, part.decimal) if is_text else None


def _as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if cells.type == MIXED:
        cells = pc.struct_field(cells, "text")
    elif pa.types.is_floating(cells.type) or pa.types.is_boolean(cells.type):
        # As Python writes them: 1.0 and True.
        encoded = cells.dictionary_encode().combine_chunks()
        values = encoded.dictionary.to_numpy(zero_copy_only=False)
        spellings = pa.array(values.astype(str), pa.string(), mask=values != values)
        cells = pa.chunked_array([spellings.take(encoded.indices)])
    elif kind_of(cells.type) == "other":
        cells = pa.chunked_array([pa.nulls(len(cells))])
    return cells.cast(pa.large_string()).fill_null("")
