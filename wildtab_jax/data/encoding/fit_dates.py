"""Which inputs a table's dates give, decided on its training rows."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.encoding.calendar import Calendar, Gap, covered_cycles, days_between
from wildtab_jax.data.encoding.columns import Encoding, encode, used
from wildtab_jax.data.encoding.fit import DATES, fit_number
from wildtab_jax.data.encoding.inputs import Ignored
from wildtab_jax.data.encoding.quantity import Quantity
from wildtab_jax.data.encoding.times import CenturyError, Time, fit_time
from wildtab_jax.data.reading.column import Column, Table

_SAMPLE_ROWS, _MOST_INPUTS = 5000, 500
_SERIAL_DAYS = 30_000, 60_000  # a spreadsheet's numbers for 1982 to 2064


def with_dates(
    columns: Sequence[Encoding | Ignored],
    table: Table,
    time: Time | None,
    rows: np.ndarray,
    targets: np.ndarray,
    settings: Data,
) -> list[Encoding | Ignored]:
    """The fitted columns, with a `Gap` for each column of dates and the time's `Calendar`.

    Args:
        rows: The training rows, whose `targets` are given.
    """
    readings: dict[str, Time] = {}
    if time and settings.time:
        times = time.read(table[settings.time], rows)
        if not time.number or _SERIAL_DAYS[0] < times.min() <= times.max() < _SERIAL_DAYS[1]:
            readings[settings.time] = Time(zone=time.zone) if time.number else time
    fitted = list(columns)
    for index, each in enumerate(columns):
        if isinstance(each, Ignored) and each.reason == DATES:
            fitted[index] = _fit_gap(table, each.column, readings, rows, settings)
    if settings.time in readings:
        column, reading = table[str(settings.time)], readings[str(settings.time)]
        zone = settings.time_zone or getattr(column.parts[0].cells.type, "tz", None)
        if cycles := covered_cycles(reading.read(column, rows), zone):
            calendar = Calendar(column.name, cycles, zone, reading)
            matters = _matters(calendar, used(fitted), table, rows, targets)
            fitted.append(dataclasses.replace(calendar, matters=matters))
    return fitted


def _fit_gap(
    table: Table, name: str, readings: dict[str, Time], rows: np.ndarray, settings: Data
) -> Gap | Ignored:
    """Adds the column's reading to `readings`, whose first is the date to measure from."""
    try:
        readings[name] = _fit_dates(table[name], rows, readings, settings)
    except CenturyError:
        raise
    except UserError:
        return Ignored(name, "dates that cannot all be read in one way")
    origin = next(iter(readings))
    if origin == name:
        return Ignored(name, DATES)
    pair = dataclasses.replace(readings[name], is_strict=False), readings[origin]
    days = fit_number(
        days_between(pair, table[name], table[origin], rows), np.arange(len(rows)), Quantity()
    )
    if isinstance(days, Ignored):
        return Ignored(name, f"a fixed time from {origin!r}")
    return Gap(name, origin, pair, days)


def _fit_dates(column: Column, rows: np.ndarray, others: dict[str, Time], settings: Data) -> Time:
    filled = rows[column.matches(r"\d")[rows]]
    if not len(filled):
        raise UserError("it is empty")
    try:
        return fit_time(column, filled, dataclasses.replace(settings, date_format=None))[0]
    except CenturyError:
        raise
    except UserError:  # one table is taken to write all its dates one way
        for reading in others.values():
            if not np.isnat(reading.read(column, filled)).any():
                return reading
        raise


def _matters(
    calendar: Calendar,
    others: Sequence[Encoding],
    table: Table,
    rows: np.ndarray,
    targets: np.ndarray,
) -> bool:
    """Whether the calendar adds more to a linear fit than chance would, or that cannot be told."""
    some = slice(None, None, 1 + len(rows) // _SAMPLE_ROWS)
    width = sum(each.width for each in others)
    if width > min(_MOST_INPUTS, len(rows[some]) / 3):
        return True
    inputs = encode([*others, calendar], table.__getitem__, rows[some])[0].astype(np.float64)
    inputs, targets = inputs - inputs.mean(axis=0), targets[some] - targets[some].mean()
    without, together = (
        np.square(each @ np.linalg.lstsq(each, targets, rcond=1e-6)[0] - targets).sum()
        for each in (inputs[:, :width], inputs)
    )
    # An F statistic of 4, which chance gives about once in a thousand tables.
    return bool(
        (without - together) / calendar.width > 4 * together / (len(targets) - inputs.shape[1])
    )
