"""Inputs from dates, which come as int64 seconds since 1970. `Calendar` itself fills the tables."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from wildtab_jax.data.encoding.calendar import Calendar, Gap
from wildtab_jax.data.encoding.times import SERIAL_ORIGIN, SERIAL_RANGE, Time
from wildtab_jax.data.reading.column import Column, Part
from wildtab_jax.onnx.tensor import lookup

NO_TIME = np.iinfo(np.int64).min  # what NumPy and pandas turn NaT into
_MINUTE, _DAY, _WEEK = 60, 86_400, 604_800
_ZONE_WEEKS = 6784  # to the end of 2099
_DAYS_BEFORE_1970, _LEAP_YEAR = 719_162, 730 * _DAY  # since the year 1; the start of 1972


def _as_dates(cells: Any) -> Any:
    """Int64 seconds since 1970, from those or from a spreadsheet's serial numbers."""
    if cells.dtype == np.int64:
        return cells
    is_serial = (cells > SERIAL_RANGE[0]) & (cells < SERIAL_RANGE[1])
    seconds = (np.where(is_serial, cells, 0) * _DAY + 0.5).astype(np.int64)
    return np.where(is_serial, seconds + SERIAL_ORIGIN.astype("M8[s]").astype(int), NO_TIME)


def as_seconds(cells: Any) -> Any:
    """Seconds since 1970 in double precision, with NaN for no time."""
    dates = _as_dates(cells)
    return np.where(dates == NO_TIME, np.nan, dates.astype(np.float64))


def gap_days(gap: Gap, cells: Mapping[str, Any]) -> Any:
    """`[row]` days from its origin, or NaN."""
    origin, zone = cells[gap.origin], gap.readings[1].zone
    start = as_seconds(origin)
    if zone and origin.dtype != np.int64:  # from the local clock to UTC
        local = np.where(np.isfinite(start), _as_dates(origin), 0)
        start = start - _offsets(zone, local - _offsets(zone, local - _DAY))
    return (as_seconds(cells[gap.column]) - start) / _DAY


def calendar_waves(calendar: Calendar, cells: Any) -> Any:
    """`[row, width]` in float32, and zeros for no time."""
    is_missing = _as_dates(cells) == NO_TIME
    seconds = np.where(is_missing, 0, _as_dates(cells))
    if calendar.zone and cells.dtype == np.int64:  # a serial number is by the local clock already
        seconds = seconds + _offsets(calendar.zone, seconds)
    days = seconds // _DAY
    waves = {
        "hour": lambda: _hour_waves(calendar, seconds % _DAY),
        "weekday": lambda: _table(calendar, "weekday", _DAY * np.arange(7))[days % 7],
        "season": lambda: _table(calendar, "season", _LEAP_YEAR + _DAY * np.arange(366))[
            _day_of_year(days)
        ],
    }
    whole = np.concatenate([waves[cycle]() for cycle in calendar.cycles], axis=1)
    return np.where(is_missing[:, None], 0, whole)


def _table(calendar: Calendar, cycle: str, seconds: np.ndarray) -> Any:
    """`[time, wave]`. They must be exact, since a tree may part even sin(0) from sin(π)."""
    alone = dataclasses.replace(calendar, cycles=[cycle], zone=None, reading=Time())
    cells = Column("", [Part(pa.chunked_array([seconds.astype("datetime64[s]")]))])
    return lookup(alone.encode(cells, np.arange(len(seconds)))[0])


def _hour_waves(calendar: Calendar, seconds: Any) -> Any:
    """Those of the minute, turned on by the angle of the seconds."""
    minutes = _table(calendar, "hour", np.arange(0, _DAY, _MINUTE))
    amplitudes = dataclasses.replace(calendar, cycles=["hour"]).amplitudes.astype(np.float32)
    turns = _table(calendar, "hour", np.arange(_MINUTE)) / amplitudes
    cosines = np.repeat(turns[:, 1::2], 2, axis=1)
    sines = np.stack([turns[:, ::2], -turns[:, ::2]], axis=2).reshape(cosines.shape)
    waves, second = minutes[seconds // _MINUTE], seconds % _MINUTE
    swapped = waves[:, np.arange(len(amplitudes)) ^ 1]
    return waves * lookup(cosines)[second] + swapped * lookup(sines)[second]


def _day_of_year(days: Any) -> Any:
    """From 0. Whole cycles of 400 years, 100, 4 and 1 are taken off in turn."""
    days = (days + _DAYS_BEFORE_1970) % 146_097
    days = (days - 36_524 * np.minimum(days // 36_524, 3)) % 1461
    return days - 365 * np.minimum(days // 365, 3)


def _offsets(zone: str, seconds: Any) -> Any:
    """How far the zone's clocks are ahead of UTC. They change at most once in a week."""
    starts = _WEEK * np.arange(_ZONE_WEEKS + 1)
    offsets = _offsets_at(zone, starts)
    before, changes = starts[:-1], starts[1:]
    while (changes - before).max() > 1:
        middles = (before + changes) // 2
        is_changed = _offsets_at(zone, middles) != offsets[:-1]
        before, changes = np.where(is_changed, [before, middles], [middles, changes])
    weeks = np.clip(seconds // _WEEK, 0, _ZONE_WEEKS - 1)
    return lookup(offsets)[weeks + (seconds >= lookup(changes)[weeks])]


def _offsets_at(zone: str, seconds: np.ndarray) -> np.ndarray:
    local = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone).tz_localize(None)
    return local.as_unit("s").asi8 - seconds
