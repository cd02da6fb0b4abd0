"""A table's fitted encodings together: applying them, and storing them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, get_args

import numpy as np

from wildtab_jax.core.plain import from_plain
from wildtab_jax.data.encoding.calendar import Calendar, Gap
from wildtab_jax.data.encoding.context import Bin, Label, Moment
from wildtab_jax.data.encoding.inputs import Category, Ignored, Number
from wildtab_jax.data.reading.column import map_columns

Encoding = Number | Category | Calendar | Gap | Label | Bin | Moment
_KINDS = {each.__name__.lower(): each for each in (*get_args(Encoding), Ignored)}
MOST_NAMED = 3


def encode(
    encodings: Sequence[Encoding], read: Callable[[str], Any], rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`[row, input]` in float32, and `[encoding, row]` whether a cell is unlike training's.

    Args:
        read: Gives the `Column` of a name.
    """
    starts = np.cumsum([0, *(each.width for each in encodings)])
    values = np.empty((len(rows), starts[-1]), np.float32)
    unfamiliar = np.zeros((len(encodings), len(rows)), np.bool_)

    def fill(index: int) -> None:
        each: Any = encodings[index]
        own, flags = each.encode(*map(read, each.columns), rows)
        values[:, starts[index] : starts[index + 1]], unfamiliar[index, flags] = own, True

    map_columns(fill, range(len(encodings)), len(rows))
    return values, unfamiliar


def name_flagged(encodings: Sequence[Encoding], unfamiliar: np.ndarray) -> np.ndarray:
    """For each row, the columns that `encode` found unlike training's, or "" if there are none."""
    names, rows = np.full(unfamiliar.shape[1], "", object), np.flatnonzero(unfamiliar.any(axis=0))
    if len(rows):
        bits = np.ascontiguousarray(np.packbits(unfamiliar[:, rows], axis=0).T)
        _, firsts, which = np.unique(bits.view(f"V{bits.shape[1]}"), True, True)
        texts = []
        for pattern in unfamiliar[:, rows[firsts]].T:
            found = list(dict.fromkeys(each.column for each in compress(encodings, pattern)))
            more = f" and {len(found) - MOST_NAMED} more" if len(found) > MOST_NAMED else ""
            texts.append("; ".join(found[:MOST_NAMED]) + more)
        names[rows] = np.array(texts, object)[which.ravel()]
    return names


def used(columns: Sequence[Encoding | Ignored]) -> list[Encoding]:
    return [each for each in columns if not isinstance(each, Ignored)]


def to_json(fitted: Encoding | Ignored) -> dict[str, Any]:
    return {"kind": type(fitted).__name__.lower(), **dataclasses.asdict(fitted)}


def from_json(stored: Mapping[str, Any]) -> Any:
    return from_plain(
        _KINDS[stored["kind"]], {name: stored[name] for name in stored if name != "kind"}
    )
