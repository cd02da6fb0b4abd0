"""The ways to write a day, and which of them a column uses. Day and month are never guessed."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from wildtab_jax.core.errors import UserError

YEAR_WEEK, _YEAR_MONTH_DAY, _YEAR_DAY_MONTH = "%Y%W", "%y %b %d", "%y%d%m"
# The readings of each shape, once its separators have become spaces.
_SHAPES = {
    r"\d{4} \d\d? \d\d?": ["%Y %m %d"],
    r"\d\d? \d\d? \d{4}": ["%d %m %Y", "%m %d %Y"],
    r"\d\d? \d\d? \d\d": ["%d %m %y", "%m %d %y", "%y %m %d"],
    r"\d{6}": ["%Y%m", "%y%m%d", "%d%m%y", "%m%d%y", "%m%Y", YEAR_WEEK, "%W%Y"],
    r"\d{8}": ["%Y%m%d", "%d%m%Y", "%m%d%Y"],
    r"\d\d? [a-z]{3} \d{4}": ["%d %b %Y"],
    r"\d\d? [a-z]{3} \d\d": ["%d %b %y"],
    r"[a-z]{3} \d\d? \d{4}": ["%b %d %Y"],
    r"[a-z]{3} \d\d? \d\d": ["%b %d %y"],
    r"\d{4} [a-z]{3} \d\d?": ["%Y %b %d"],
    r"\d{4} \d\d?": ["%Y %m", "%Y %W"],
    r"\d\d? \d{4}": ["%m %Y", "%W %Y"],
    r"[a-z]{3} \d{4}": ["%b %Y"],
    r"\d{4} [a-z]{3}": ["%Y %b"],
    r"\d{4} w\d\d? \d": ["%G w%V %u"],
}
# These are used only when the user names them. Jan-15 may be a day with no year, and 20151301
# a typing error.
_ON_REQUEST = {
    r"[a-z]{3} \d\d": ["%b %y"],
    r"\d\d [a-z]{3}": ["%y %b"],
    r"\d\d? \d\d?": ["%m %y", "%y %m", "%W %y", "%y %W"],
    r"\d\d [a-z]{3} \d\d?": [_YEAR_MONTH_DAY],
    r"\d{4}": ["%m%y", "%y%m", "%W%y"],
    r"\d{6}": [_YEAR_DAY_MONTH],
    r"\d{8}": ["%Y%d%m"],
}
SHAPE_OF = {
    each: shape for shape, formats in (*_SHAPES.items(), *_ON_REQUEST.items()) for each in formats
}
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
SEPARATORS = r"[\s,./\-年月日]+"
_REWRITES = {
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|\bof\b": "",
    r"(\d)(st|nd|rd|th)\b": r"\1",
    f"({MONTHS})[a-z]*": r" \1 ",
    r"^(\d{4})\W*w(\d\d?)$": r"\1 w\2 1",
    **{rf"^(\d{{4}})\W*q{q}$|^q{q}\W*(\d{{4}})$": rf"\1\2 {3 * q - 2}" for q in (1, 2, 3, 4)},
    r"^(\d{3}|\d{5}|\d{7})$": r"0\1",  # a spreadsheet has dropped the leading zero
    SEPARATORS: " ",
}
_YEARS = np.timedelta64(365, "D")


def read_days(days: pd.Series, formats: Sequence[str]) -> np.ndarray:
    """Each day by the format of its shape, or NaT."""
    plain, dates = _plain(days), np.full(len(days), np.datetime64("NaT", "us"))
    for each in formats:
        fits = plain.str.fullmatch(SHAPE_OF[each])
        dates[fits] = _parse(plain[fits], each)
    return dates


def find_formats(days: pd.Series, column: str) -> list[str]:
    """For each shape among these distinct days, the one format that can be right."""
    plain, found = _plain(days), []
    for shape, formats in _SHAPES.items():
        if (fits := plain.str.fullmatch(shape)).any():
            found.append(_only_format(plain[fits], formats, days[fits], column))
    return found


def other_formats(shapes: Collection[str | None]) -> list[str]:
    """The formats of whole dates, in all shapes but these."""
    return [
        each for shape in _SHAPES if shape not in shapes for each in _SHAPES[shape] if "%d" in each
    ]


def hint(days: pd.Series) -> str:
    """The formats that read all these days, as the user would type them."""
    fitting = [each for each in SHAPE_OF if not np.isnat(read_days(days, [each])).any()]
    return " or ".join(_as_typed(each, days.iloc[0]) for each in fitting[:2])


def to_utc(text: pd.Series, date_format: str) -> np.ndarray:
    dates = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
    return np.array(dates.dt.tz_localize(None), "datetime64[us]")


def distinct_times(times: np.ndarray) -> np.ndarray:
    """`np.unique` of dates or numbers, none of them missing. NumPy sorts dates far more slowly."""
    ordered = np.sort(times.view(np.int64) if times.dtype.kind == "M" else times)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]).view(times.dtype)


def is_unpadded(days: pd.Series) -> bool:
    """Whether a year leads digits of varying length, as in 20159 and 201510."""
    return bool(days.str.fullmatch(r"(19|20)\d{3,6}").all() and days.str.len().nunique() > 1)


def _plain(days: pd.Series) -> pd.Series:
    # Saved as numbers, 2020.10 has become 2020.1.
    if (
        days.str.fullmatch(r"\d{4}\.(0\d|1[3-9]|[2-5]\d)").any()
        and not days.str.fullmatch(r".*\.([6-9]|\d0)").any()
    ):
        days = days.str.replace(r"^(\d{4}\.\d)$", r"\g<1>0", regex=True)
    if is_unpadded(days):
        days = days.str.replace(r"^(\d{4})(\d)$", r"\1 0\2", regex=True).str.replace(" ", "")
    for pattern, replacement in _REWRITES.items():
        days = days.str.replace(pattern, replacement, regex=True).str.strip()
    return days


def _parse(plain: pd.Series, date_format: str) -> np.ndarray:
    if "%W" in date_format:
        # However weeks are counted, the first and last stay in their year, and so in order.
        year = "%Y" if "%Y" in date_format else "%y"
        week = r"^\d\d? |^\d\d" if date_format.startswith("%W") else r" \d\d?$|\d\d$"
        start = to_utc(plain.str.replace(week, "", n=1, regex=True), year)
        end = (start.astype("M8[Y]") + 1).astype(start.dtype) - np.timedelta64(1, "D")
        dates = np.clip(to_utc(plain + " 1", date_format + " %w"), start, end)
    else:
        dates = to_utc(plain, date_format)
    is_recent = (np.datetime64("1900") <= dates) & (dates < np.datetime64("2100"))
    # Digits alone would otherwise read as the year 1203 or 3112.
    return np.where(is_recent | (" " in date_format), dates, np.datetime64("NaT"))


def _only_format(plain: pd.Series, formats: list[str], written: pd.Series, column: str) -> str:
    readings = {each: _parse(plain, each) for each in formats}
    valid = {each: dates for each, dates in readings.items() if not np.isnat(dates).any()}
    if "%y%m%d" in formats and _is_daily(rival := _parse(plain, _YEAR_DAY_MONTH)):
        valid[_YEAR_DAY_MONTH] = rival
    elif "%Y%m" in valid or (YEAR_WEEK in valid and _is_unbroken(valid[YEAR_WEEK])):
        return "%Y%m" if "%Y%m" in valid else YEAR_WEEK
    if not valid:  # the caller names a cell that the nearest reading cannot explain
        return min(readings, key=lambda each: np.isnat(readings[each]).sum())
    if "%d %b %y" in valid and _may_lead_with_the_year(plain, valid["%d %b %y"]):
        valid[_YEAR_MONTH_DAY] = _parse(plain, _YEAR_MONTH_DAY)
    first, *others = (each for each in valid if not _is_ruled_out(each, valid))
    for other in others:
        if (differ := valid[first] != valid[other]).any():
            example, (one, two) = (
                written[differ].iloc[0],
                (valid[each][differ][0] for each in (first, other)),
            )
            raise UserError(
                f"The dates in data.time {column!r} are ambiguous: {example!r} could be "
                f"{one.astype('M8[D]')} or {two.astype('M8[D]')}.\nSet data.date_format to "
                f"{' or '.join(_as_typed(each, example) for each in (first, *others))}."
            )
    return first


def _is_ruled_out(date_format: str, valid: dict[str, np.ndarray]) -> bool:
    dates, others = valid[date_format], [valid[each] for each in valid if each != date_format]
    if "%W" in date_format:  # weeks add nothing where months give the same order
        return any((np.diff(each[np.argsort(dates)]) >= 0).all() for each in others)
    # Days taken for years run from 2001 to 2030 or 2031, and leave a few days in each month.
    is_scattered = dates.max() >= np.datetime64("2030") and np.ptp(dates) > 20 * _YEARS
    return is_scattered and any(
        _is_unbroken(each) and np.ptp(each) < np.ptp(dates) for each in others
    )


def _is_unbroken(dates: np.ndarray) -> bool:
    return bool(np.diff(np.sort(dates)).max(initial=0) <= np.timedelta64(31, "D"))


def _is_daily(dates: np.ndarray) -> bool:
    """Whether all were read, and they run for over a month with no break but long weekends."""
    gaps = np.diff(np.sort(dates)) / np.timedelta64(1, "D")
    return bool(gaps.sum() > 31 and gaps.max() <= 4)


def _may_lead_with_the_year(plain: pd.Series, dates: np.ndarray) -> bool:
    """Whether 15-Jan-01 gives uneven dates as spreadsheets mean it, and better ones in reverse."""
    rival = _parse(plain, _YEAR_MONTH_DAY)
    if np.isnat(rival).any() or _is_even(dates):
        return False
    return _is_even(rival) or np.ptp(dates) > max(20 * _YEARS, 2 * np.ptp(rival))


def _is_even(dates: np.ndarray) -> bool:
    gaps = np.diff(np.unique(dates))
    return not len(gaps) or gaps.max() < 2 * gaps.min()


def _as_typed(date_format: str, example: str) -> str:
    separator = re.search(r"[./-]", example)
    return date_format.replace(" ", separator[0] if separator else "-")
