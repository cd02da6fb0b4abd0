"""How a column's cells are read as times: dates in any usual spelling, or numbers."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.encoding import dates, digits
from wildtab_jax.data.encoding.quantity import Quantity, fit_quantity
from wildtab_jax.data.reading.column import Column, Part, Positions
from wildtab_jax.data.reading.numbers import NO_NUMBER

NUMBER, _ISO_FORMAT, _YEAR_FIRST = "number", "ISO8601", "%Y %m %d"
_ISO = r"\d{4}-\d\d-\d\d"
_CLOCK = r"(?:t|\s+|\s+at\s+)(\d\d?:\d\d.*|\d\d?\s*[ap]m)$"
_ZONED = r":\d\d(?:\.\d+)?\s*(?:[ap]m\s*)?(?:z|utc|gmt|(?:utc|gmt)?[+-]\d\d?(?::?\d\d)?)\s*$"
# These pass for numbers, which could put them in the wrong order.
_IN_DIGITS = r"\d{5,6}|\d{3,4}(19|20)\d\d|(19|20)\d{6}|\d\d?\.(19|20)\d\d|(19|20)\d\d\.\d\d?"
_DATE_LIKE = (
    r"^\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|(19|20)\d\d-[01]\d$"
    r"|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4})"
)
SERIAL_RANGE, SERIAL_ORIGIN = (10_000, 80_000), np.datetime64("1899-12-30", "us")
_FIRST_SHORT_YEAR = np.datetime64("1969")  # that strptime reads from two digits
_LONGEST_BREAK = np.timedelta64(20 * 365, "D")  # between dates that are surely of one century


class CenturyError(UserError):
    """A date's two-digit year could be in either of two centuries."""


@dataclasses.dataclass(frozen=True)
class Time:
    """Reads each cell alone, as a date in UTC or as a number.

    Attributes:
        formats: Those of the dates, beside ISO 8601 and a spreadsheet's serial numbers.
        zone: That of the dates that name none, if the user gave it.
        number: How the cells are read, if they are numbers and not dates.
        is_zoned: Whether the dates in training named their zone.
        is_strict: Whether new rows are refused for text that is no date, or it counts as missing.
    """

    formats: Sequence[str] = ()
    zone: str | None = None
    number: Quantity | None = None
    is_zoned: bool = False
    is_strict: bool = True

    def read(self, column: Column, rows: Positions) -> np.ndarray:
        """Datetime64 or float64, with NaT or NaN for a cell that it cannot read."""
        if self.number:
            return self.number.read(column, rows)
        if column.kind == "date" and not self.zone:
            parts = [part.cells.to_numpy().astype("datetime64[us]") for part in column.parts]
            return np.concatenate(parts)[rows]
        if (stamps := column.stamps) and all(each in dates.SHAPE_OF for each in self.formats):
            times = stamps.times[rows]
            return self._from_local(times) if self.zone and not stamps.are_zoned else times.copy()
        return self._read_text(_tidied(column.text.spellings))[column.text.codes[rows]]

    def _read_text(self, text: pd.Series) -> np.ndarray:
        times = np.full(len(text), np.datetime64("NaT", "us"))
        usual = [each for each in self.formats if each in dates.SHAPE_OF]
        for each in (*(each for each in self.formats if each not in usual), _ISO_FORMAT):
            unread = np.isnat(times) & (each != _ISO_FORMAT or text.str.match(_ISO).to_numpy())
            times[unread] = dates.to_utc(text[unread], each)
        if (unread := np.isnat(times) & (text != "").to_numpy()).any():
            times[unread] = _read_usual(text[unread], usual)
        if self.zone:
            local = ~text.str.contains(_ZONED, case=False).to_numpy()
            times[local] = self._from_local(times[local])
        return times

    def _from_local(self, times: np.ndarray) -> np.ndarray:
        earlier = np.ones(len(times), np.bool_)  # of an hour that the clocks repeat
        zoned = pd.DatetimeIndex(times).tz_localize(self.zone, earlier, "shift_forward")
        return np.array(zoned.tz_convert(None), "datetime64[us]")

    def read_new(self, column: Column, rows: Positions) -> np.ndarray:
        """Dates in any rows. One in another spelling than training's must have just one reading."""
        times = self.read(column, rows)
        self.check_century(column, rows, times, _are_far_ahead(times))
        if column.kind != "date" and (unread := np.isnat(times)).any():
            indices, codes = np.unique(column.text.codes[rows][unread], return_inverse=True)
            cells = _tidied(column.text.spellings.take(indices))
            times[unread] = self._read_otherwise(cells, column.name)[codes]
        is_odd = (_are_zoned(column, rows) != self.is_zoned) & ~np.isnat(times)
        if not self.zone and is_odd.any():
            example = column.cell(np.arange(len(column))[rows][is_odd][0])
            raise UserError(
                f"In column {column.name!r}, {example!r} names {'no' if self.is_zoned else 'a'} "
                "time zone, unlike the times in training. Set data.time_zone for the times that "
                "name none, as in UTC or Europe/Paris."
            )
        return times

    def check_century(
        self, column: Column, rows: Positions, times: np.ndarray, doubtful: np.ndarray
    ) -> None:
        """Refuses the `doubtful` ones of these rows' `times`, if their years have two digits."""
        in_full = [each for each in self.formats if "%y" not in each]
        if len(in_full) < len(self.formats) and doubtful.any():
            suspects = np.arange(len(column))[rows][doubtful]
            is_short = Time(in_full, self.zone).read(column, suspects) != times[doubtful]
            if is_short.any():
                raise _which_century(column.name, column.cell(suspects[is_short][0]))

    def _read_otherwise(self, cells: pd.Series, column: str) -> np.ndarray:
        formats = dates.other_formats({dates.SHAPE_OF.get(each) for each in self.formats})
        readings = [Time([each], self.zone)._read_text(cells) for each in formats]
        times = np.fmin.reduce(readings)
        is_text = np.isnat(times) & ~cells.str.lower().isin(NO_NUMBER).to_numpy()
        if (unclear := (times < np.fmax.reduce(readings)) | (is_text & self.is_strict)).any():
            raise UserError(
                f"In column {column!r}, {cells[unclear].iloc[0]!r} is not written as the dates in "
                "training were, and has no one other reading. Set data.date_format, or write it "
                "as in 2021-03-31."
            )
        for each, reading in zip(formats, readings, strict=True):
            if "%y" in each and (doubtful := _are_far_ahead(reading)).any():
                raise _which_century(column, cells[doubtful].iloc[0])
        return times

    def read_cut(self, field: str, typed: str, times: np.ndarray) -> np.generic:
        """`data.valid_from` or `data.test_from`, in the terms of `times`."""
        column, every = Column(field, [Part(pa.chunked_array([[typed.strip()]]))]), slice(None)
        is_year = not self.number and re.fullmatch(r"(19|20)\d\d", typed.strip())
        cut = np.datetime64(typed.strip(), "us") if is_year else self.read(column, every)[0]
        if pd.isna(cut):
            formats = dates.find_formats(_split_clocks(_tidied(column.text.spellings))[0], field)
            cut = Time(formats, self.zone).read(column, every)[0]
            if self.number:
                serial = (cut - SERIAL_ORIGIN) / np.timedelta64(1, "D")
                cut = serial if _are_serials(times).all() else np.nan
        if pd.isna(cut):
            wanted = "a number" if self.number else "a date such as 2021-03-31"
            raise UserError(f"{field} must be {wanted}, like the table's times; got {typed!r}.")
        return cut


def fit_time(column: Column, rows: Positions, settings: Data) -> tuple[Time, np.ndarray]:
    """The one reading of these rows' cells, none of which is blank, and their times."""
    time = _choose(column, rows, settings)
    try:
        times = time.read(column, rows)
    except (ValueError, re.error) as error:
        raise UserError(
            f"data.date_format {settings.date_format!r} is not usable: {error}"
        ) from error
    if (failed := pd.isna(times)).any():
        example, given = column.cell(np.arange(len(column))[rows][failed][0]), settings.date_format
        fitting = dates.hint(_tidied(pa.array(column.counts(rows)[0])).str.lower())
        raise UserError(
            f"In data.time {column.name!r}, {example!r} "
            + (
                f"does not match data.date_format {given!r}"
                if given
                else "is not a number, or a date that fits the others"
            )
            + (
                f".\nSet data.date_format to {fitting}, if that is how it is written."
                if fitting
                else ".\nCorrect it, or set data.date_format to its spelling in strptime's codes."
            )
        )
    if not (time.number or time.zone):
        zoned = _are_zoned(column, rows)
        time = dataclasses.replace(time, is_zoned=bool(zoned.any()))
        if zoned.any() and not zoned.all():
            one, other = (
                column.cell(np.arange(len(column))[rows][each][0]) for each in (zoned, ~zoned)
            )
            raise UserError(
                f"In data.time {column.name!r}, {one!r} names its time zone and {other!r} does "
                "not. Set data.time_zone for those that do not, as in UTC or Europe/Paris."
            )
    if any("%y" in each for each in time.formats):
        # A stray date long after the rest may be a century older, as a birth in 1925 is.
        distinct = dates.distinct_times(times[times >= _FIRST_SHORT_YEAR])
        after_a_break = np.isin(times, distinct[1:][np.diff(distinct) > _LONGEST_BREAK])
        time.check_century(column, rows, times, _are_far_ahead(times) | after_a_break)
    if any(each.startswith(("%d %m", "%m %d")) for each in time.formats):
        _check_unswapped(column, rows, times)
    return time, times


def as_format(typed: str) -> str:
    """`data.date_format` as one of the usual formats if it is one, since those allow a clock."""
    usual = re.sub(dates.SEPARATORS, " ", typed)
    return usual if usual in dates.SHAPE_OF else typed


def _are_far_ahead(times: np.ndarray) -> np.ndarray:
    """Whether each date is after next year. strptime puts the years 00 to 68 after 1999."""
    return times >= np.datetime64("today", "Y") + np.timedelta64(2, "Y")


def _which_century(column: str, cell: str) -> CenturyError:
    return CenturyError(
        f"In column {column!r}, the year of {cell!r} could be in either of two centuries.\n"
        "Write the years in full. If the cells mean something else, set data.date_format for the "
        "time. To train without an input, list it in data.drop."
    )


def _check_unswapped(column: Column, rows: Positions, times: np.ndarray) -> None:
    """A spreadsheet in another locale converts the dates that it can, swapping day and month."""
    converted = column.matches(rf"^({_ISO}|\d{{5}}(\.|$))")[rows]
    early = times.astype("M8[D]") - times.astype("M8[M]") < np.timedelta64(12, "D")
    if (converted == early).all() and min(early.sum(), (~early).sum()) >= 20:
        example = column.cell(np.arange(len(column))[rows][converted][0])
        raise UserError(
            f"In data.time {column.name!r}, a spreadsheet has converted only the days up to the "
            f"12th, so {example!r} may have its day and month swapped. Import the column as text."
        )


def looks_like_dates(column: Column, rows: Positions) -> bool:
    if column.stamps:
        return not np.isnat(column.stamps.times[rows]).all()
    if column.kind != "text" or column.numbers.units is None:
        return column.kind == "date"
    count = column.matches(_DATE_LIKE)[rows].sum()
    return bool(count and count > 0.9 * column.matches(r"\d|\pL{4}")[rows].sum())


def show_time(time: np.generic) -> str:
    if isinstance(time, np.datetime64):
        return str(pd.Timestamp(time)).removesuffix(" 00:00:00")
    return f"{time:.12g}"


def _choose(column: Column, rows: Positions, settings: Data) -> Time:
    given, zone = settings.date_format, settings.time_zone
    if column.kind == "date":
        return Time((), zone)
    if given and given != NUMBER:
        return Time((as_format(given),), zone)
    if column.stamps and not given:
        return Time((_YEAR_FIRST,), zone)
    are_numbers = not np.isnan(column.numbers.values[rows]).any()
    reading = dataclasses.replace(fit_quantity(column, rows, settings), codes=())
    if given:
        return Time(number=reading)
    text = _tidied(column.text.spellings.take(np.unique(column.text.codes[rows])))
    # 2020 Jan and 2020Q1 pass for numbers with a unit.
    if not are_numbers or re.search(rf"^({dates.MONTHS})|\d", reading.unit, re.I):
        text = text[~(text.str.match(_ISO) | text.str.fullmatch(r"\d{5}(\.\d+)?"))]
        formats = dates.find_formats(_split_clocks(text)[0], column.name)
        return Time(tuple(dict.fromkeys([*formats, _YEAR_FIRST])), zone)
    are_weeks = False
    # Five digits throughout are a spreadsheet's serial numbers.
    if text.str.fullmatch(_IN_DIGITS).all() and text.str.len().max() > 5:
        formats = dates.find_formats(text, column.name)
        are_weeks = formats == [dates.YEAR_WEEK] and not dates.is_unpadded(text)  # and in order
        # A typing error does not make numbers of them.
        if not are_weeks and np.isnat(dates.read_days(text, formats)).mean() < 0.05:
            return Time(tuple(formats), zone)
    if digits.may_be_misordered(np.unique(column.numbers.values[rows]), text, are_weeks):
        raise UserError(
            f"In data.time {column.name!r}, {text.iloc[0]!r} could be a number or a date, and "
            f"their orders differ.\nSet data.date_format to {NUMBER}, or to "
            f"{dates.hint(text) or 'its spelling, such as %m.%y'}."
        )
    return Time(number=reading)


def _are_zoned(column: Column, rows: Positions) -> np.ndarray:
    if column.stamps:
        return ~np.isnat(column.stamps.times[rows]) & column.stamps.are_zoned
    if column.kind != "date":
        return column.matches(_ZONED)[rows]
    zoned, sizes = zip(
        *((bool(each.cells.type.tz), len(each.cells)) for each in column.parts), strict=True
    )
    return np.repeat(zoned, sizes)[rows]


def _tidied(cells: pa.Array) -> pd.Series:
    return pc.utf8_trim_whitespace(cells).to_pandas().str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def _split_clocks(text: pd.Series) -> tuple[pd.Series, np.ndarray, pd.Series]:
    """The distinct days, each cell's index into them, and each cell's time of day."""
    lower = text.str.lower()
    codes, days = pd.factorize(lower.str.replace(_CLOCK, "", regex=True))
    clocks = lower.str.replace(f"^.*?{_CLOCK}|^.*$", r"\1", regex=True)
    return pd.Series(days, dtype=str), codes, clocks.mask(clocks == "", "00:00")


def _read_usual(text: pd.Series, formats: Sequence[str]) -> np.ndarray:
    days, day_codes, clocks = _split_clocks(text)
    clock_codes, distinct = pd.factorize(clocks.str.upper())
    on_day_one = dates.to_utc("2000-01-01 " + pd.Series(distinct), "mixed")
    times = dates.read_days(days, formats)[day_codes]
    times += (on_day_one - np.datetime64("2000-01-01"))[clock_codes]
    # A spreadsheet leaves serial numbers in cells that have lost their date format.
    numbers = pd.to_numeric(text[np.isnat(times)], errors="coerce").to_numpy(float)
    seconds = np.where(_are_serials(numbers), numbers * 86_400, np.nan).round()
    times[np.isnat(times)] = SERIAL_ORIGIN + seconds.astype("timedelta64[s]")
    return times


def _are_serials(numbers: np.ndarray) -> np.ndarray:
    return (SERIAL_RANGE[0] < numbers) & (numbers < SERIAL_RANGE[1])
