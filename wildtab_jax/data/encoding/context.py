"""What the recipe knows of a row beyond the inputs that every method shares.

That is its source, its time, and its labels in columns with too many for one input each.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from wildtab_jax.data.encoding.labels import Spelling, level_indices
from wildtab_jax.data.encoding.quantity import Quantity
from wildtab_jax.data.encoding.times import Time
from wildtab_jax.data.reading.column import Column

# A row without a time is taken to lie this far past training, in lengths of the training period.
USUAL_HORIZON = 0.2


class _OneInput:
    column: str
    width = 1

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,) if self.column else ()

    @property
    def names(self) -> list[str]:
        return [self.column or "row order"]


@dataclasses.dataclass(frozen=True)
class Label(_OneInput):
    """A label's place among `levels`, counted from 1. Any other label, or none, is 0."""

    column: str
    levels: Sequence[str]
    reading: Spelling
    is_source: bool = False

    @property
    def matters(self) -> bool:
        """Rows without a source are predicted as a new source's are."""
        return not self.is_source

    def encode(self, cells: Column | None, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[row, 1]` indices, and that no row is out of range for its label here."""
        indices = np.zeros(len(rows))
        if cells is not None:
            indices += 1 + level_indices(cells, rows, self.reading, self.levels)
        return indices[:, None], np.zeros(len(rows), np.bool_)


@dataclasses.dataclass(frozen=True)
class Bin(_OneInput):
    """A source that is a range of a number.

    Attributes:
        indices: For each range, its place among those in training counted from 1, or else 0.
        levels: The names of those in training.
    """

    column: str
    edges: Sequence[float]
    indices: Sequence[int]
    levels: Sequence[str]
    reading: Quantity
    is_source = True
    matters = False

    def encode(self, cells: Column | None, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[row, 1]` indices, and that no row is out of range for its source."""
        values = np.full(len(rows), np.nan) if cells is None else self.reading.read(cells, rows)
        indices = np.array(self.indices)[np.searchsorted(self.edges, values, side="right")]
        return np.where(np.isnan(values), 0, indices)[:, None], np.zeros(len(rows), np.bool_)


@dataclasses.dataclass(frozen=True)
class Moment(_OneInput):
    """The time, as -1 at the start of training and 0 at its `end`.

    Attributes:
        column: Empty if the time is the order of the rows, which new rows do not share.
        end: For dates it is in seconds since 1970, and `span` is in seconds.
    """

    column: str
    end: float
    span: float
    reading: Time
    matters = False

    def of(self, times: np.ndarray) -> np.ndarray:
        """From dates or numbers, with NaT or NaN for none."""
        moments = (as_number(times) - self.end) / self.span
        return np.where(np.isfinite(moments), moments, USUAL_HORIZON)

    def encode(self, *given: Column | np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """`[row, 1]` moments, from the column's cells if there are any, and then the rows."""
        cells, rows = given[0], np.asarray(given[-1])
        times = np.full(len(rows), np.nan)
        if isinstance(cells, Column):
            times = (self.reading.read if self.reading.number else self.reading.read_new)(
                cells, rows
            )
        return self.of(times)[:, None], np.zeros(len(rows), np.bool_)


Context = Label | Bin | Moment


def as_number(times: np.ndarray) -> np.ndarray:
    """Dates become seconds since 1970."""
    is_date = times.dtype.kind == "M"
    return (times - np.datetime64(0, "s")) / np.timedelta64(1, "s") if is_date else times


def source_input(encodings: Sequence) -> int | None:
    """Where an encoded row has its source's index, if it does."""
    return _position(encodings, [getattr(each, "is_source", False) for each in encodings])


def time_input(encodings: Sequence) -> int | None:
    """Where an encoded row has its `Moment`, if it does."""
    return _position(encodings, [isinstance(each, Moment) for each in encodings])


def _position(encodings: Sequence, found: list[bool]) -> int | None:
    return sum(each.width for each in encodings[: found.index(True)]) if any(found) else None
