"""New rows as `wildtab check` takes them: with whatever sources, times and targets they have."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from wildtab_jax.analysis.shift.rows import Rows
from wildtab_jax.analysis.shift.tally import EVERY_SOURCE, NO_SOURCE, Piece
from wildtab_jax.commands.profile import predicted
from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.core.plain import from_plain
from wildtab_jax.data.encoding.columns import Encoding, encode
from wildtab_jax.data.encoding.context import Bin, Label, Moment
from wildtab_jax.data.encoding.inputs import Category, Number
from wildtab_jax.data.encoding.labels import NO_LABEL, Spelling, fit_spelling
from wildtab_jax.data.encoding.quantity import Quantity
from wildtab_jax.data.encoding.times import Time
from wildtab_jax.data.reading.column import Column, File, Table
from wildtab_jax.data.reading.names import column_key, tidy
from wildtab_jax.data.splitting.sources import bin_sources
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.predict.rows import read_pieces, with_settings
from wildtab_jax.store.profile import Profile


class Reader:
    """Reads each cell as training did, and remembers what its user should be told.

    Attributes:
        roles: The target, source and time, each as an encoding that says how to read it.
    """

    def __init__(self, predictor: Predictor, profile: Profile, trained: Data, given: Data) -> None:
        self._predictor, self._profile, self._given = predictor, profile, given
        self.roles = _roles(predictor, trained)
        spelling = fit_spelling(trained.source or "", trained)
        self._source_names = {spelling.key(name): name for name in profile.sources}
        self._absent: set[str] = set()
        self._odd_targets: Counter[str] = Counter()

    @property
    def notes(self) -> list[str]:
        effects = {"target": "the error cannot be measured", "source": "they count as one source"}
        notes = [
            f"The rows have no {self.roles[role].column!r}, so {effect}."
            for role, effect in effects.items()
            if role in self._absent
        ]
        if odd := self._odd_targets:
            what = (
                "a class that training lacked, and count as mistakes"
                if self._predictor.target.classes
                else "text for a target, and count as having none"
            )
            examples = listing(dict(odd.most_common(3)))
            notes.append(f"{odd.total():,} rows have {what}: {examples}.")
        return notes

    def pieces(self, file: File, skipped: Counter[str]) -> Iterator[Piece]:
        first = next(file.pieces(Counter()), None)
        present = set(map(column_key, first.column_names if first else ()))
        roles = {
            role: each for role, each in self.roles.items() if column_key(each.column) in present
        }
        self._absent |= self.roles.keys() - roles.keys()
        count = len(self._predictor.encodings)
        everything = with_settings([*self._predictor.encodings, *roles.values()], self._given)
        readers = dict(zip(roles, everything[count:], strict=True))
        for cells, table in read_pieces(file, everything, self._given, skipped):
            if len(cells):
                yield self._piece(table, len(cells), everything[:count], readers)

    def _piece(self, table: Table, size: int, encodings: list[Encoding], readers: dict) -> Piece:
        inputs, unfamiliar = encode(encodings, table.get, np.arange(size))
        new_levels = {
            each.column: labels
            for each, flags in zip(encodings, unfamiliar, strict=True)
            if isinstance(each, Category) and flags.any()
            if (labels := _labels(table[each.column], np.flatnonzero(flags), each.reading))
        }
        columns = {role: table[each.column] for role, each in readers.items()}
        sources = pd.Categorical([EVERY_SOURCE]).repeat(size)
        if "source" in readers:
            sources = self._sources(columns["source"], readers["source"], size)
        times = (
            _times(columns["time"], readers["time"].reading, size) if "time" in readers else None
        )
        labelled = None
        if "target" in readers:
            targets, has_one = self._targets(columns["target"], readers["target"], size)
            if has_one.any():
                rows = Rows(inputs, targets, sources, times).take(np.flatnonzero(has_one))
                labelled = predicted(self._predictor, rows)
        return Piece(inputs, unfamiliar, sources, times, new_levels, labelled)

    def _sources(self, column: Column, reader: Any, size: int) -> pd.Categorical:
        if isinstance(reader, Bin):
            values = reader.reading.read(column, slice(size))
            binned = bin_sources(values, np.array(self._profile.source_edges))
            binned = binned.add_categories(NO_SOURCE)
            binned[np.isnan(values)] = NO_SOURCE
            return binned
        names = [
            self._source_names.setdefault(key, tidy(cell)) if key else NO_SOURCE
            for cell in column.text.spellings.to_pylist()
            for key in [_key(cell, reader.reading)]
        ]
        return pd.Categorical(names)[column.text.codes[:size]]

    def _targets(self, column: Column, reader: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's target, and whether it has one."""
        if isinstance(reader, Number):
            targets = reader.reading.read(column, slice(size))
            has_one, is_odd = ~np.isnan(targets), reader.reading.strays(column)[:size]
            spelling = Spelling()
        else:
            spelling = reader.reading
            keys = list(map(spelling.key, self._predictor.target.classes))
            # As an input would be, so that true is 1.
            classes = Category(column.name, keys, [0] * len(keys), spelling)
            indices = classes.decode(classes.encode(column, slice(size))[0])
            is_blank = np.array(
                [not _key(each, spelling) for each in column.text.spellings.to_pylist()]
            )
            is_odd = np.isnan(indices) & ~is_blank[column.text.codes[:size]]
            targets, has_one = (
                np.nan_to_num(indices, nan=-1).astype(int),
                ~np.isnan(indices) | is_odd,
            )
        if is_odd.any():
            self._odd_targets += _labels(column, np.flatnonzero(is_odd), spelling)
        return targets, has_one


def _roles(predictor: Predictor, trained: Data) -> dict[str, Encoding]:
    target, roles = predictor.target, dict[str, Encoding]()
    if target.classes:
        roles["target"] = Label(target.name, (), fit_spelling(target.name, trained))
    else:
        reading = from_plain(Quantity, predictor.reading.get("target")) or Quantity()
        roles["target"] = Number(target.name, 0, 1, False, (0, 0), reading)
    if trained.source and trained.source_bins:
        own = (each for each in predictor.encodings if each.column == trained.source)
        reading = next((each.reading for each in own if isinstance(each, Number | Bin)), Quantity())
        roles["source"] = Bin(trained.source, (), (), (), reading)
    elif trained.source:
        roles["source"] = Label(trained.source, (), fit_spelling(trained.source, trained))
    if trained.time:
        time = from_plain(Time, predictor.reading.get("time")) or Time()
        roles["time"] = Moment(trained.time, 0, 1, time)
    return roles


def _times(column: Column, reading: Time, size: int) -> np.ndarray | None:
    """Each row's time, or None if some cannot be read. Times only serve to allow for luck."""
    with contextlib.suppress(UserError):
        return (reading.read if reading.number else reading.read_new)(column, slice(size))
    return None


def _key(cell: str, spelling: Spelling) -> str:
    return "" if tidy(cell) in NO_LABEL else spelling.key(cell)


def _labels(column: Column, rows: np.ndarray, spelling: Spelling) -> Counter[str]:
    """How many of these rows have each label. A blank is none."""
    cells, _, counts = column.counts(rows)
    found: Counter[str] = Counter()
    for cell, count in zip(cells, counts.tolist(), strict=True):
        found[spelling.key(cell)] += count
    del found[""]
    return found
