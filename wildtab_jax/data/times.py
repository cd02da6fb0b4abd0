"""Times: dates in any usual spelling, or numbers. Day and month are never guessed."""

import re

import numpy as np
import pandas as pd

from wildtab_jax.data.numbers import is_blank, respell_numbers, to_numbers
from wildtab_jax.errors import UserError

# Each entry lists the readings of one shape, once its separators have become spaces.
_SHAPES = {
    r"\d{4} \d\d? \d\d?": ["%Y %m %d"],
    r"\d\d? \d\d? \d{4}": ["%d %m %Y", "%m %d %Y"],
    r"\d\d? \d\d? \d\d": ["%d %m %y", "%m %d %y", "%y %m %d"],
    r"\d{6}": ["%y%m%d", "%d%m%y", "%m%d%y", "%m%Y"],
    r"\d{8}": ["%Y%m%d", "%d%m%Y", "%m%d%Y"],
    r"\d\d? [a-z]{3} \d{4}": ["%d %b %Y"],
    r"\d\d? [a-z]{3} \d\d": ["%d %b %y"],
    r"[a-z]{3} \d\d? \d{4}": ["%b %d %Y"],
    r"[a-z]{3} \d\d? \d\d": ["%b %d %y"],
    r"\d{4} [a-z]{3} \d\d?": ["%Y %b %d"],
    r"\d{4} \d\d?": ["%Y %m"],
    r"\d\d? \d{4}": ["%m %Y"],
    r"[a-z]{3} \d{4}": ["%b %Y"],
    r"\d{4} [a-z]{3}": ["%Y %b"],
    r"\d{4} w\d\d? \d": ["%G w%V %u"],
}
_CLOCK = r"(?:t|\s+|\s+at\s+)(\d\d?:\d\d.*|\d\d?\s*[ap]m)$"
_REWRITES = {
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|\bof\b": "",
    r"(\d)(st|nd|rd|th)\b": r"\1",
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*": r" \1 ",
    r"^(\d{4})\W*w(\d\d?)$": r"\1 w\2 1",
    **{rf"^(\d{{4}})\W*q{q}$|^q{q}\W*(\d{{4}})$": rf"\1\2 {3 * q - 2}" for q in (1, 2, 3, 4)},
    r"^(\d{5}|\d{7})$": r"0\1",  # a spreadsheet has dropped the leading zero
    r"[\s,./\-年月日]+": " ",
}
# These pass for numbers, which would put them in the wrong order.
_DATES_IN_DIGITS = r"\d{5,6}|\d{3,4}(19|20)\d\d|(19|20)\d{6}|\d\d?\.(19|20)\d\d|(19|20)\d\d\.\d\d?"
_YEAR_AND_MONTH = r"(19|20)\d\d(0[1-9]|1[0-2])"
_DATE_LIKE = (
    r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|(19|20)\d\d-[01]\d$"
    r"|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4})"
)
_ISO = r"\d{4}-\d\d-\d\d"
_SERIAL_RANGE, _SERIAL_ORIGIN = (10_000, 80_000), "1899-12-30"


def looks_like_dates(values: pd.Series) -> bool:
    if pd.api.types.is_datetime64_any_dtype(values):
        return True
    return bool(values[~is_blank(values)].astype(str).str.match(_DATE_LIKE).mean() > 0.9)


def parse_times(values: pd.Series, date_format: str | None) -> np.ndarray:
    """Datetime64 in UTC, or float64. Only a blank cell may give NaT or NaN."""
    if pd.api.types.is_datetime64_any_dtype(values):
        return _as_array(values)
    codes, uniques = pd.factorize(values.mask(is_blank(values)))
    text = pd.Series(uniques, name=values.name).astype(str).str.strip().str.removesuffix(".0")
    if date_format:
        # A workbook's real dates have no format to follow, and arrive as ISO text.
        real = _to_datetime(text.where(text.str.match(_ISO)), "ISO8601")
        times = _as_array(_to_datetime(text, date_format).fillna(real))
    elif text.str.match(_ISO).all():
        times = _as_array(_to_datetime(text, "ISO8601"))
        if np.isnat(times).any():
            times = _parse_dates(text)
    else:
        times = _parse_numbers_or_dates(text)
    if (failed := pd.isna(times)).any():
        cause = (
            f"does not match data.date_format {date_format!r}"
            if date_format
            else ("is not a number, or a date that fits the others")
        )
        raise UserError(
            f"In data.time {values.name!r}, {text[failed].iloc[0]!r} {cause}.\n"
            "Correct it, or set data.date_format, as in --config.data.date_format=%d/%m/%Y"
        )
    return pd.api.extensions.take(times, codes, allow_fill=True)


def parse_cut(field: str, typed: str, times: np.ndarray, date_format: str | None) -> np.generic:
    """`data.valid_from` or `data.test_from`, in the terms of `times`."""
    cut = None
    for each_format in dict.fromkeys([date_format, None]):
        try:
            cut = parse_times(pd.Series([typed]), each_format)[0]
            break
        except UserError:
            continue
    if isinstance(cut, np.floating) and times.dtype.kind == "M":
        cut = np.datetime64(typed, "us") if len(typed) == 4 and typed.isdigit() else None  # a year
    elif isinstance(cut, np.datetime64) and times.dtype.kind == "f":
        serial = (cut - np.datetime64(_SERIAL_ORIGIN)) / np.timedelta64(1, "D")
        cut = serial if _are_serials(times).all() else to_numbers(pd.Series([typed]))[0]
    if cut is None or pd.isna(cut):
        wanted = "a date such as 2021-03-31" if times.dtype.kind == "M" else "a number"
        raise UserError(f"{field} must be {wanted}, like the table's times; got {typed!r}.")
    return cut


def show_time(time: np.generic) -> str:
    if isinstance(time, np.datetime64):
        return str(pd.Timestamp(time)).removesuffix(" 00:00:00")
    return f"{time:.12g}"


def _parse_numbers_or_dates(text: pd.Series) -> np.ndarray:
    if text.str.fullmatch(_YEAR_AND_MONTH).all():
        return _as_array(_to_datetime(text, "%Y%m"))
    # Five digits throughout are a spreadsheet's serial numbers.
    if text.str.fullmatch(_DATES_IN_DIGITS).all() and text.str.len().max() > 5:
        dates = _parse_dates(text)
        if np.isnat(dates).mean() < 0.05:  # a typing error does not make numbers of them
            return dates
    numbers = to_numbers(respell_numbers(text.to_frame("time"), None, ".")["time"])
    if not np.isnan(numbers).any():
        return numbers
    # A spreadsheet leaves serial numbers in cells that have lost their date format.
    serials = _are_serials(numbers)
    times = _parse_dates(text.mask(serials, ""))
    times[serials] = _as_array(
        pd.to_datetime(numbers[serials], unit="D", origin=_SERIAL_ORIGIN).round("s")
    )
    return times


def _parse_dates(text: pd.Series) -> np.ndarray:
    lower = text.str.lower()
    days, clocks = lower.str.replace(_CLOCK, "", regex=True), lower.str.extract(_CLOCK)[0]
    day_codes, day_uniques = pd.factorize(days)
    written = pd.Series(day_uniques, dtype=str)
    plain = written
    for pattern, replacement in _REWRITES.items():
        plain = plain.str.replace(pattern, replacement, regex=True).str.strip()
    dates = np.full(len(plain), np.datetime64("NaT", "us"))
    for shape, formats in _SHAPES.items():
        if (fits := plain.str.fullmatch(shape)).any():
            dates[fits] = _only_reading(plain[fits], formats, written[fits], text.name)

    clock_codes, clock_uniques = pd.factorize(clocks.fillna("00:00").str.upper())
    on_day_one = _as_array(_to_datetime("2000-01-01 " + pd.Series(clock_uniques), "mixed"))
    return dates[day_codes] + (on_day_one - np.datetime64("2000-01-01"))[clock_codes]


def _only_reading(
    plain: pd.Series, formats: list[str], written: pd.Series, column: object
) -> np.ndarray:
    readings = {each: _as_array(_to_datetime(plain, each)) for each in formats}
    valid = {each: dates for each, dates in readings.items() if not np.isnat(dates).any()}
    if not valid:  # the caller names a cell that the nearest reading cannot explain
        return min(readings.values(), key=lambda dates: np.isnat(dates).sum())
    # Taking days for years scatters the dates over three decades.
    spans = {each: np.ptp(dates) for each, dates in valid.items()}
    plausible = max(2 * min(spans.values()), np.timedelta64(5 * 365, "D"))
    first, *others = (each for each in valid if spans[each] <= plausible)
    for other in others:
        if (differ := valid[first] != valid[other]).any():
            example = written[differ].iloc[0]
            separator = next((mark for mark in example if not mark.isdigit()), "")
            raise UserError(
                f"The dates in data.time {column!r} are ambiguous: {example!r} could be "
                f"{show_time(valid[first][differ][0])} or {show_time(valid[other][differ][0])}.\n"
                f"Set data.date_format to {first.replace(' ', separator)} or "
                f"{other.replace(' ', separator)}, adding %H:%M or the like for a time of day."
            )
    if "%y" in first and np.diff(np.sort(valid[first])).max(initial=0) > np.timedelta64(
        20 * 365, "D"
    ):
        raise UserError(
            f"The two-digit years in data.time {column!r} span two centuries, and cannot be put "
            "in order. Write them in full."
        )
    return valid[first]


def _to_datetime(text: pd.Series, date_format: str) -> pd.Series:
    try:
        return pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise UserError(f"data.date_format {date_format!r} is not usable: {error}") from error


def _as_array(dates: pd.Series) -> np.ndarray:
    return np.array(
        pd.to_datetime(pd.Series(dates), utc=True).dt.tz_localize(None), "datetime64[us]"
    )


def _are_serials(numbers: np.ndarray) -> np.ndarray:
    return (_SERIAL_RANGE[0] < numbers) & (numbers < _SERIAL_RANGE[1])
