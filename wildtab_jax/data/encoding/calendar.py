"""Inputs from dates: where the time stands in the day, week and year, and days between dates."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from wildtab_jax.data.encoding.dates import distinct_times
from wildtab_jax.data.encoding.inputs import Number
from wildtab_jax.data.encoding.times import Time
from wildtab_jax.data.reading.column import Column, Part, Positions

_DAY = np.timedelta64(1, "D")
# The sines and cosines of each cycle. A day has rush hours, and a year one summer.
_HARMONICS = {"hour": 4, "weekday": 3, "season": 1}
# The first harmonic's, and the k-th has 1/k of it. At full size, waves that explain nothing add
# more noise than a short run can unlearn, while those that matter are found at this size too.
_AMPLITUDE = 0.5


@dataclasses.dataclass(frozen=True)
class Calendar:
    """The time's place in each cycle, as sines and cosines. A missing time gives zeros.

    Attributes:
        cycles: Those of "hour", "weekday" and "season" that the training rows cover.
        zone: Whose clocks tell the hour.
        matters: Whether the cycles explain enough of the target that new rows must have a time.
    """

    column: str
    cycles: Sequence[str]
    zone: str | None
    reading: Time
    matters: bool = True

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def names(self) -> list[str]:
        return [
            f"{self.column}: {cycle} {wave} {order + 1}"
            for cycle in self.cycles
            for order in range(_HARMONICS[cycle])
            for wave in ("sin", "cos")
        ]

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def amplitudes(self) -> np.ndarray:
        """`[width]`, the size of each wave."""
        orders = [order + 1 for cycle in self.cycles for order in range(_HARMONICS[cycle])]
        return np.repeat(_AMPLITUDE / np.array(orders), 2)

    def encode(self, cells: Column | None, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[row, width]` inputs, and whether each row's time is missing."""
        if cells is None:
            return np.zeros((len(rows), self.width)), np.zeros(len(rows), np.bool_)
        times = self.reading.read_new(cells, rows)
        phases = _phases(_local(times, self.zone))
        waves, start = np.empty((len(rows), self.width), np.float32), 0
        for cycle in self.cycles:
            # Millions of times fall on few days, and on few times of day.
            places, distinct = pd.factorize(phases[cycle], use_na_sentinel=False)
            angles = distinct[:, None] * (2 * np.pi * np.arange(1, _HARMONICS[cycle] + 1))
            own = np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(distinct), -1)
            columns = slice(start, start := start + own.shape[1])
            own = np.nan_to_num(own * self.amplitudes[columns]).astype(np.float32)
            waves[:, columns] = own.take(places, axis=0)
        return waves, np.isnat(times)


@dataclasses.dataclass(frozen=True)
class Gap:
    """A date, as the days since another in its row."""

    column: str
    origin: str
    readings: Sequence[Time]  # of the column and of the origin
    days: Number

    @property
    def columns(self) -> tuple[str, ...]:
        return self.column, self.origin

    @property
    def names(self) -> list[str]:
        return self.days.names

    @property
    def width(self) -> int:
        return self.days.width

    def encode(
        self, cells: Column, origin: Column, rows: Positions
    ) -> tuple[np.ndarray, np.ndarray]:
        """`[row, width]` inputs, and whether each row's distance is unlike any in training."""
        return self.days.encode(days_between(self.readings, cells, origin, rows), slice(None))


def days_between(
    readings: Sequence[Time], cells: Column, origin: Column, rows: Positions
) -> Column:
    ends, starts = (
        each.read_new(column, rows) for each, column in zip(readings, (cells, origin), strict=True)
    )
    name = f"{cells.name}: days from {origin.name}"
    return Column(name, [Part(pa.chunked_array([(ends - starts) / _DAY]))])


def covered_cycles(times: np.ndarray, zone: str | None) -> tuple[str, ...]:
    """The cycles that these times go right round, in steps that are fine enough to show them."""
    distinct = _local(distinct_times(times), zone)
    days = np.unique(distinct.astype("datetime64[D]"))
    span, step = np.ptp(distinct) / _DAY, np.median(np.diff(days) / _DAY) if len(days) > 1 else 0
    phases = _phases(distinct)
    covered = {
        # Daily times in UTC fall on two hours, if the clocks change.
        "hour": span >= 2 and (len(distinct) > len(days) or len(np.unique(phases["hour"])) > 2),
        "weekday": span >= 14 and step < 7,
        "season": span + step >= 365 and step < 200,
    }
    return tuple(cycle for cycle in covered if covered[cycle])


def _local(times: np.ndarray, zone: str | None) -> np.ndarray:
    index = pd.DatetimeIndex(times)
    return (
        index.tz_localize("UTC").tz_convert(zone).tz_localize(None) if zone else index
    ).to_numpy()


def _phases(times: np.ndarray) -> dict[str, np.ndarray]:
    """How far through each cycle the times are, from 0 to 1."""
    days = times.astype("datetime64[D]")
    return {
        "hour": (times - days) / _DAY,
        "weekday": (days - np.datetime64("1970-01-05")) / _DAY % 7 / 7,  # that was a Monday
        "season": (days - days.astype("datetime64[Y]")) / _DAY / 365.25,
    }
