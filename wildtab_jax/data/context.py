"""A table's context encodings, decided on its training rows."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.data.dataset import Rows
from wildtab_jax.data.encoding.columns import Encoding
from wildtab_jax.data.encoding.context import Bin, Context, Label, Moment, as_number
from wildtab_jax.data.encoding.fit import ID_OR_TEXT, MAX_LEVELS
from wildtab_jax.data.encoding.inputs import Category, Ignored
from wildtab_jax.data.encoding.labels import fit_spelling, group_spellings
from wildtab_jax.data.encoding.quantity import fit_quantity
from wildtab_jax.data.encoding.times import Time
from wildtab_jax.data.reading.column import Column, Table
from wildtab_jax.data.splitting.split import TRAIN

_LEAST_ROWS, _MOST_LEVELS, _LEAST_SHARE = 3, 100_000, 0.1


def fit_context(
    columns: Sequence[Encoding | Ignored],
    table: Table,
    rows: Rows,
    edges: np.ndarray | None,
    time: Time | None,
    settings: Data,
) -> tuple[list[Context], np.ndarray | None]:
    """The encodings, and their `[row, encoding]` values.

    Args:
        columns: The fitted inputs.
        edges: Those of the sources, if they are bins.
    """
    is_training = rows.splits == TRAIN
    training = rows.positions[is_training]
    found: list[tuple[Context, np.ndarray]] = [
        (each, each.encode(table[each.column], rows.positions)[0])
        for each in _fit_labels(columns, table, training, settings)
    ]
    if rows.sources is not None:
        column, sources = table[str(settings.source)], rows.sources[is_training]
        source, indices = _fit_source(column, training, sources, edges, settings)
        found.append((source, indices[rows.sources.codes]))
    if rows.times is not None and (moment := _fit_moment(rows.times[is_training], time, settings)):
        found.append((moment, moment.of(rows.times)))
    values = np.column_stack([each.astype(np.float32) for _, each in found]) if found else None
    return [each for each, _ in found], values


def _fit_labels(
    columns: Sequence[Encoding | Ignored], table: Table, rows: np.ndarray, settings: Data
) -> list[Label]:
    """One for each column of labels that repeat, and are more than a `Category` can hold."""
    labels = []
    for each in columns:
        is_full = isinstance(each, Category) and each.width == MAX_LEVELS
        if is_full or (isinstance(each, Ignored) and each.reason == ID_OR_TEXT):
            column = table[each.column]
            if np.bincount(column.text.codes[rows]).max() < _LEAST_ROWS:
                continue
            groups = group_spellings(column, rows, settings)
            counts = Counter({key: groups[key].total() for key in sorted(groups) if key})
            levels = [key for key, n in counts.most_common(_MOST_LEVELS) if n >= _LEAST_ROWS]
            if len(levels) > 1 and sum(map(counts.__getitem__, levels)) > _LEAST_SHARE * len(rows):
                spelling = fit_spelling(each.column, settings)
                labels.append(Label(each.column, sorted(levels), spelling))
    return labels


def _fit_source(
    column: Column,
    rows: np.ndarray,
    sources: pd.Categorical,
    edges: np.ndarray | None,
    settings: Data,
) -> tuple[Label | Bin, np.ndarray]:
    """The encoding of the training `rows`' `sources`, and the index that it gives each category."""
    is_known = np.bincount(sources.codes, minlength=len(sources.categories)) > 0
    indices, names = np.cumsum(is_known) * is_known, sources.categories[is_known].tolist()
    if edges is not None:
        reading = fit_quantity(column, rows, settings)
        return Bin(column.name, edges.tolist(), indices.tolist(), names, reading), indices
    spelling = fit_spelling(column.name, settings)
    return Label(column.name, list(map(spelling.key, names)), spelling, is_source=True), indices


def _fit_moment(times: np.ndarray, reading: Time | None, settings: Data) -> Moment | None:
    """None if the training rows, whose `times` these are, all have the same."""
    first, last = as_number(np.array([times.min(), times.max()])).tolist()
    name = settings.time or ""
    return Moment(name, last, last - first, reading or Time()) if last > first else None
