"""A model's inputs as its user knows them: one for each column, read back from encoded rows."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wildtab_jax.data.encoding.calendar import Calendar, Gap
from wildtab_jax.data.encoding.columns import Encoding
from wildtab_jax.data.encoding.context import Label
from wildtab_jax.data.encoding.inputs import Category, Number

_CYCLE_LEVELS = {
    "hour": tuple(f"{hour}:00" for hour in range(24)),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "season": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
}


class Input(NamedTuple):
    """A column, or one cycle of the calendar.

    Attributes:
        place: Its encoding's, among all of them.
        columns: Its own, of the encoded rows.
        levels: Its labels. Empty for a number.
        also: A further encoded column that tells all of its labels apart, if there is one.
    """

    name: str
    encoding: Encoding
    place: int
    columns: slice
    levels: Sequence[str]
    decode: Callable[[np.ndarray], np.ndarray]
    also: tuple[int, ...] = ()

    @property
    def is_calendar(self) -> bool:
        return isinstance(self.encoding, Calendar)

    def values(self, encoded: np.ndarray) -> np.ndarray:
        """`[row]` numbers or indices into the levels, with NaN for neither."""
        return self.decode(encoded[:, self.columns])


def inputs_of(encodings: Sequence[Encoding]) -> list[Input]:
    """The source and the time are not among them, since new rows are bound to differ in those."""
    starts = np.cumsum([0, *(each.width for each in encodings)]).tolist()
    found: dict[str, Input] = {}
    for place, encoding in enumerate(encodings):
        for each in _inputs(encoding, place, starts[place]):
            first = found.get(each.name)
            found[each.name] = first._replace(also=(starts[place],)) if first else each
    return list(found.values())


def _inputs(encoding: Encoding, place: int, start: int) -> Iterator[Input]:
    columns = slice(start, start + encoding.width)
    if isinstance(encoding, Number):
        yield Input(encoding.column, encoding, place, columns, (), encoding.decode)
    elif isinstance(encoding, Gap):
        yield Input(encoding.column, encoding.days, place, columns, (), encoding.days.decode)
    elif isinstance(encoding, Category):
        yield Input(encoding.column, encoding, place, columns, encoding.levels, encoding.decode)
    elif isinstance(encoding, Label) and not encoding.is_source:
        # It has too many levels to count each, and what matters is whether the model knows one.
        yield Input(encoding.column, encoding, place, columns, ("any known label",), _if_known)
    elif isinstance(encoding, Calendar):
        for cycle in encoding.cycles:
            name, levels = f"{encoding.column}: {cycle}", _CYCLE_LEVELS[cycle]
            own = [i for i, each in enumerate(encoding.names, start) if each.startswith(name)]
            decode = functools.partial(_step_of_cycle, steps=len(levels))
            yield Input(name, encoding, place, slice(own[0], own[-1] + 1), levels, decode)


def _if_known(indices: np.ndarray) -> np.ndarray:
    return np.where(indices[:, 0] > 0, 0, np.nan)


def _step_of_cycle(waves: np.ndarray, steps: int) -> np.ndarray:
    turns = np.arctan2(waves[:, 0], waves[:, 1], dtype=np.float64) / (2 * np.pi)
    return np.where(waves[:, :2].any(axis=1), np.floor(turns * steps + 1e-4) % steps, np.nan)
