"""The rows that the recipe works on, and how it holds some out to stand for the future."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wildtab_jax.data.dataset import Split
from wildtab_jax.members.view import Layout

# The share of the rows that come before each fold's future. A small table needs more folds.
_CUTS, _MORE_CUTS, _SMALL_ROWS = (0.8, 0.87, 0.72), (0.6, 0.67, 0.53), 3000
_SOURCE_GROUPS, _LEAST_TRAINING = 3, 0.2
_HELD_VALUES = 16_000


class Examples(NamedTuple):
    """Encoded rows with their context, in order of time.

    Attributes:
        targets: In their own units, or class indices.
        sources: Tells them apart, even those that have no index.
        rows: Positions among the data rows of the files.
    """

    inputs: np.ndarray
    targets: np.ndarray
    sources: np.ndarray
    rows: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(*(each[rows] for each in self))


class Fold(NamedTuple):
    """The indices of some training rows, and the rows that judge what is fitted on those."""

    training: np.ndarray
    held_out: Examples


def examples(split: Split, layout: Layout, most: int) -> Examples:
    """Up to `most` of a split's rows, drawn at random."""
    chosen = np.random.RandomState(0).permutation(len(split.rows))[:most]
    inputs = split.with_context(chosen)
    order = np.argsort(inputs[:, layout.time], kind="stable") if layout.time else slice(None)
    sources = (
        np.zeros(len(chosen), int) if split.source_codes is None else split.source_codes[chosen]
    )
    return Examples(inputs, split.targets[chosen], sources, split.rows[chosen]).take(order)


def joined(parts: Sequence[Examples]) -> Examples:
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def most_held_out(outputs: int) -> int:
    return max(_HELD_VALUES // max(outputs, 2), 1000)


def make_folds(table: Examples, layout: Layout, outputs: int) -> list[Fold]:
    """Each holds out a third of the sources, and the latest rows of all of them."""
    count, folds = len(table.rows), []
    cuts = _CUTS + _MORE_CUTS if count < _SMALL_ROWS else _CUTS
    for index, cut in enumerate(cuts):
        turn, group = divmod(index, _SOURCE_GROUPS)
        is_late, is_by_time = _future(table, layout, cut, index / len(cuts))
        is_new = np.zeros(count, np.bool_)
        if layout.source is not None:
            is_new = source_groups(table.sources, turn) == group
            if np.sum(~is_late & ~is_new) < _LEAST_TRAINING * np.sum(~is_late):
                is_new[:] = False
        training = np.flatnonzero(~is_late & ~is_new)
        held = np.flatnonzero(is_late if is_by_time else is_late | is_new)
        held = np.random.RandomState(index).permutation(held)[: most_held_out(outputs)]
        held_out = table.take(np.sort(held))
        for place in layout.labels:  # a label that these training rows lack is a new one
            indices = held_out.inputs[:, place]
            indices[~np.isin(indices, table.inputs[training, place])] = 0
        folds.append(Fold(training, held_out))
    return folds


def source_groups(sources: np.ndarray, seed: int = 0) -> np.ndarray:
    """Each row's third of the sources. Each third gets its share of the large and the small."""
    sizes = np.bincount(sources)
    order = np.random.RandomState(seed).permutation(np.flatnonzero(sizes))
    order = order[np.argsort(-np.log2(sizes[order]).round(), kind="stable")]
    groups = np.zeros(len(sizes), int)
    groups[order] = np.arange(len(order)) % _SOURCE_GROUPS
    return groups[sources]


def _future(table: Examples, layout: Layout, cut: float, turn: float) -> tuple[np.ndarray, bool]:
    """Which rows are held out whatever their source, and whether they are the latest."""
    if layout.time:
        times = table.inputs[:, layout.time]
        is_late = times >= times[int(cut * len(times))]
        is_late = (
            is_late
            if np.mean(~is_late) >= _LEAST_TRAINING
            else times > times[int(cut * len(times))]
        )
        if is_late.any():
            return is_late, True
    # A row that was saved twice must not judge its twin, unless rows are alike by nature.
    mixed = np.einsum("ri,i->r", table.inputs, np.random.RandomState(0).rand(layout.width))
    _, twins = np.unique(mixed, return_inverse=True)
    twins = twins if twins.max() > len(twins) / 4 else np.arange(len(twins))
    places = np.random.RandomState(0).permutation(twins.max() + 1)[twins] / (twins.max() + 1)
    return (places - turn) % 1 < 0.2, False
