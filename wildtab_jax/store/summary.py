"""What a workdir knows of its data without the data. Every field is plain JSON."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wildtab_jax.core.target import Target


@dataclasses.dataclass(frozen=True)
class SplitSummary:
    """One split.

    Attributes:
        cell_rows: `[domain, period]`.
        period: Its first and last time, if the table has one.
    """

    domains: Sequence[str]
    cell_rows: Sequence[Sequence[int]]
    period_starts: Sequence[str]
    sources: Sequence[str]
    period: Sequence[str]

    @property
    def rows(self) -> int:
        return int(np.sum(self.cell_rows))


@dataclasses.dataclass(frozen=True)
class SplitMap:
    """Which split each source has when.

    Attributes:
        lines: For each of the largest sources, its name and a letter for each bin of time.
    """

    lines: Sequence[Sequence[str]]
    period: Sequence[str]
    sources: int


@dataclasses.dataclass(frozen=True)
class Histograms:
    """Each split's shares of the target's bins."""

    edges: Sequence[float]
    shares: Mapping[str, Sequence[float]]


@dataclasses.dataclass(frozen=True)
class DataSummary:
    """The table as the runs saw it.

    Attributes:
        caveat: What every output must say, if the files are not what they stand for.
        readings: How the target's and the time's cells were read.
        columns: Each column's fitted encoding.
    """

    path: str | None
    target: Target
    caveat: str
    readings: Mapping[str, Any]
    columns: Sequence[Mapping[str, Any]]
    splits: Mapping[str, SplitSummary]
    map: SplitMap
    targets: Histograms
