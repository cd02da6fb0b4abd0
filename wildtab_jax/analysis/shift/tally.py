"""Sums over new rows, gathered a piece at a time so that a file of any length fits in memory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.analysis.shift.batches import coarsened, sums_by_time
from wildtab_jax.analysis.shift.inputs import Input
from wildtab_jax.analysis.shift.movement import Counts
from wildtab_jax.analysis.shift.promises import promise_for
from wildtab_jax.analysis.shift.rows import Rows, Scoring
from wildtab_jax.data.encoding.context import as_number
from wildtab_jax.store.profile import Profile

EVERY_SOURCE, NO_SOURCE = "all", "(no source)"
_MOST_NEW_LEVELS = 1000  # of a column, which may have turned into free text


class Piece(NamedTuple):
    """Some new rows.

    Attributes:
        unfamiliar: `[encoding, row]`, as `encode` gives it.
        new_levels: By column, the rows of each label that training lacked.
        labelled: Those of the rows that have a target, with predictions.
    """

    inputs: np.ndarray
    unfamiliar: np.ndarray
    sources: pd.Categorical
    times: np.ndarray | None
    new_levels: Mapping[str, Counter[str]]
    labelled: Rows | None


class Tally:
    """All that a check needs of the rows so far.

    Attributes:
        unfamiliar: For each input, the rows that are `out_of_range` in it.
        sources: The rows of each.
        sums: `Scoring.sums` by source. None until some row has a target.
        by_time: `sums_by_time` of those rows by source, coarsened.
        hardness: The sum over those rows of how the promise's error grows at their predictions.
        times: The first and the last of each piece, as numbers.
    """

    def __init__(self, profile: Profile, inputs: Sequence[Input], scoring: Scoring) -> None:
        self.inputs, self.scoring = inputs, scoring
        self.counts = [Counts(each) for each in profile.inputs]
        self.unfamiliar = np.zeros(len(inputs))
        self.new_levels: dict[str, Counter[str]] = {}
        self.sources: Counter[str] = Counter()
        self.sums: pd.DataFrame | None = None
        self.by_time: pd.DataFrame | None = None
        self._block_width = 2.0**-20  # a power of two, so that wider blocks hold whole ones
        self.hardness = 0.0
        self._promise = promise_for(profile.promises, True) if profile.promises else None
        self.times: list[float] = []

    @property
    def rows(self) -> int:
        return self.sources.total()

    @property
    def span(self) -> float | None:
        return max(self.times) - min(self.times) if self.times else None

    def add(self, piece: Piece) -> None:
        for each, counts in zip(self.inputs, self.counts, strict=True):
            counts.add(each.values(piece.inputs))
        self.unfamiliar += piece.unfamiliar.sum(axis=1)[[each.place for each in self.inputs]]
        self.sources += Counter(piece.sources.value_counts().to_dict())
        for name, labels in piece.new_levels.items():
            merged = self.new_levels.get(name, Counter()) + labels
            self.new_levels[name] = Counter(dict(merged.most_common(_MOST_NEW_LEVELS)))
        if piece.times is not None and len(times := piece.times[~pd.isna(piece.times)]):
            self.times += as_number(np.array([times.min(), times.max()])).tolist()
        if rows := piece.labelled:
            sums = self.scoring.sums(rows, rows.sources).astype(float)
            sums.index = sums.index.astype(str)
            self.sums = sums if self.sums is None else self.sums.add(sums, fill_value=0)
            by_time = sums_by_time(self.scoring.residuals(rows), rows.sources, rows.times)
            by_time = pd.concat([self.by_time, by_time.astype({"group": str})])
            self.by_time, self._block_width = coarsened(by_time, self._block_width)
        if piece.labelled and self._promise:
            curve = self._promise.levels, self._promise.by_level
            self.hardness += np.interp(self.scoring.levels(piece.labelled), *curve).sum()
