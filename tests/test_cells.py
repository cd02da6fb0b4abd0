"""Single cells as numbers, labels and times."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import column_of, make_config
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.encoding.labels import read_labels
from wildtab_jax.data.encoding.quantity import fit_quantity
from wildtab_jax.data.encoding.times import Time, fit_time, looks_like_dates
from wildtab_jax.data.reading.files import read_table
from wildtab_jax.data.reading.numbers import parse_cell, parse_cells

EVERY = slice(None)


def data(**fields):
    return make_config({f"data.{name}": value for name, value in fields.items()}).data


def numbers(cells, beside="", **fields):
    frame = pd.DataFrame({"x": cells, "other": beside, "y": 1, "site": "a", "day": 1})
    table, spelt, _ = read_table(frame, data(**fields))
    return list(fit_quantity(table["x"], EVERY, spelt).read(table["x"], EVERY))


def times(cells, **fields):
    return fit_time(column_of(cells), EVERY, data(**fields))[1]


@given(
    values=st.lists(st.integers(-(10**11), 10**11).map(lambda cents: cents / 100), min_size=1),
    marks=st.sampled_from([(",", "."), (".", ","), (" ", ","), ("'", "."), ("", ","), ("", ".")]),
    template=st.sampled_from(["{}", " {} ", "€ {}", "{} kg", "{}\N{NO-BREAK SPACE}m/s", "{} m2"]),
    repeats=st.sampled_from([1, 600]),
)
def test_any_way_of_writing_numbers_reads_back(values, marks, template, repeats):
    values = [round(value + index, 2) for value in values[:3] for index in range(repeats)]
    translation = dict(zip(b",.", marks, strict=True))
    cells = [template.format(f"{value:,.2f}".translate(translation)) for value in values]
    assert numbers(cells, missing=()) == values


@pytest.mark.parametrize(
    ("cells", "fields", "expected"),
    [
        (["12%", "50 %"], {}, [0.12, 0.5]),
        (["12%", "50"], {"unit": "%"}, [0.12, 0.5]),
        (["12%", "0.5"], {"unit.x": "fraction"}, [0.12, 0.5]),
        (["12,34,567.5", "1e3", "1E-2"], {}, [1234567.5, 1000, 0.01]),
        (["1.234", "1.234.567"], {}, [1234, 1234567]),
        (["1.234", "0.125"], {}, [1.234, 0.125]),
        (["1.234", "2,345"], {"decimal.x": "comma"}, [1234, 2.345]),
        (["(7)", "7-", "\N{MINUS SIGN}7", "\uff17", "'7"], {}, [-7, -7, -7, 7, 7]),
        (["-$5", "$-5", "($5)", "USD 5", "5"], {}, [-5, -5, -5, 5, 5]),
        (["1 month", "2 Months"], {}, [1, 2]),
        (["1 yr", "2 yrs"], {}, [1, 2]),
        (["1 class", "2 class"], {}, [1, 2]),
        (["$1.5M", "$2M"], {}, [1.5, 2]),
        (["$5 USD", "$6", "\N{EN DASH}7"], {}, [5, 6, -7]),
        (["kr 5", "6 kr"], {}, [5, 6]),
    ],
)
def test_numbers_worked_by_hand(cells, fields, expected):
    assert numbers(cells, **fields) == expected


@pytest.mark.parametrize(
    ("cells", "beside", "setting"),
    [
        (["12%", "0.5"], "", "unit"),
        (["900", "1.2k"], "", "unit"),
        (["900000", "1.2 million"], "", "unit"),
        (["900000", "$1.2M"], "", "unit"),
        (["0.5", "12 pct"], "", "unit"),
        (["USD 5", "CAD 5"], "", "missing"),
        (["$5", "\N{THAI CURRENCY SYMBOL BAHT}5"], "", "missing"),
        (["1 mW", "2 MW"], "", "categorical"),
        (["1,000", "1,23", "2.5"], "", "decimal"),
        (["4.921", "5.003"], "1,2", "decimal"),
    ],
)
def test_numbers_with_two_readings_are_refused(cells, beside, setting):
    with pytest.raises(UserError, match=rf"'x'.*data\.{setting}"):
        numbers(cells, beside)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"0159.,-/+ ($)%'e", "234", "kg", "USD"]), max_size=7).map("".join)
)
def test_a_cell_is_the_same_in_a_long_column_as_alone(cell):
    np.testing.assert_equal(
        [field[0] for field in parse_cells(pa.array([cell] * 100))], list(parse_cell(cell))
    )


def test_labels_worked_by_hand():
    def read(cells, **fields):
        labels, _ = read_labels(column_of(cells), EVERY, data(**fields))
        return list(labels.categories), list(labels.codes)

    names = ["North", "north ", "North", "NA", "None", "", "NaN", None]
    assert read(names) == (["NA", "None", "North"], [2, 2, 2, 0, 1, -1, -1, -1])
    assert read(names, missing="NA")[0] == ["None", "North"]
    assert "NaN" in read(names, missing=())[0]
    numbered = ["7", "007", "7.0", "NA", "9007199254740993", "9007199254740992"]
    assert read(numbered)[1] == [0, 0, 0, -1, 2, 1]
    assert len(read(["10", "10,000", "10.000"])[0]) == 3


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12.2020", "01.2021"], ["2020-12", "2021-01"]),
        (["2020.9", "2020.10"], ["2020-09", "2020-10"]),
        ([2020.09, 2020.1, 2020.11], ["2020-09", "2020-10", "2020-11"]),
        (["201212", "201201"], ["2012-12", "2012-01"]),
        (["52.2010", "01.2011"], ["2010-12-27", "2011-01-03"]),
        (["Q4 2020", "2021-Q1"], ["2020-10", "2021-01"]),
        (["2020Q4", "2021Q1"], ["2020-10", "2021-01"]),
        (["2020-W53", "2021-W01"], ["2020-12-28", "2021-01-04"]),
        (["Sept 2020", "1st March 2021"], ["2020-09", "2021-03"]),
        (["43831", "13/01/2020", "2020-01-14"], ["2020-01-01", "2020-01-13", "2020-01-14"]),
        (["1/13/2020 12:30 AM", "1/13/2020 1:05 PM"], ["2020-01-13T00:30", "2020-01-13T13:05"]),
        (
            ["2020-10-25T02:30+02:00", "2020-10-25T02:15+01:00"],
            ["2020-10-25T00:30", "2020-10-25T01:15"],
        ),
    ],
)
def test_dates_worked_by_hand(cells, expected):
    np.testing.assert_array_equal(times(cells), np.array(expected, "datetime64[us]"))


@pytest.mark.parametrize(
    "values",
    [
        [9, 10, 1000.5, -2],
        list(range(1, 2000)),
        list(range(1990, 2024)),
        list(np.arange(2010, 2020, 0.25)),
        list(np.arange(1, 30, 0.25)),
        [100 * year + week for year in (2010, 2011, 2012) for week in range(1, 53)],
    ],
)
def test_times_that_are_numbers_stay_numbers(values):
    assert list(times(list(map(str, values)))) == list(times(values)) == values


def test_times_with_and_without_a_zone_need_the_users_word():
    cells = ["2020-07-01T12:00Z", "2020-07-01 13:00"]
    with pytest.raises(UserError, match=r"data\.time_zone"):
        times(cells)
    expected = np.array(["2020-07-01T12:00", "2020-07-01T11:00"], "datetime64[us]")
    np.testing.assert_array_equal(times(cells, time_zone="Europe/Paris"), expected)


DAYS = ["%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d.%m.%Y", "%m-%d-%Y", "%Y/%m/%d", "%d-%b-%y"]
DAYS += ["%d%m%y", "%m%d%y", "%y%m%d", "%Y%m%d", "%d%m%Y", "%m%d%Y", "%B %d, %Y", "%Y%j"]
MONTHS = ["%m.%y", "%y.%m", "%m/%y", "%y-%m", "%b-%y", "%y-%b", "%m.%Y", "%Y.%m", "%m%Y", "%Y%m"]
MONTHS += ["%m%y", "%y%m", "%b %Y", "%m/%Y"]
WEEKS = ["%G%V", "%V.%G", "%G.%V", "%V/%G", "%G-W%V", "%V%G", "%G-%V"]
CALENDARS = [(each, DAYS) for each in ("D", "B", "3D", "W", "SMS", "MS", "ME", "BMS", "QS", "YE")]
CALENDARS += [("MS", MONTHS), ("QS", MONTHS), ("W", WEEKS)]


@settings(max_examples=400)
@given(
    calendar=st.sampled_from([(step, each) for step, spellings in CALENDARS for each in spellings]),
    start=st.dates(pd.Timestamp("1990-01-01").date(), pd.Timestamp("2026-01-01").date()),
    count=st.sampled_from([5, 12, 30, 60, 150, 400]),
    as_numbers=st.booleans(),
)
def test_dates_in_any_spelling_come_in_their_true_order_or_are_refused(
    calendar, start, count, as_numbers
):
    step, spelling = calendar
    true = pd.date_range(start, periods=count, freq=step, unit="s")
    cells = pd.Series(true[true.year < 2035].strftime(spelling))
    if as_numbers and cells.str.fullmatch(r"\d+\.?\d*").all():  # as a spreadsheet would save them
        cells = pd.to_numeric(cells)
    try:
        read = times(cells)
    except UserError as refusal:
        assert "data.date_format" in str(refusal) or "two centuries" in str(refusal)
    else:
        assert (read[1:] > read[:-1]).all()


MONTHLY = pd.date_range("2015-01-01", periods=100, freq="MS", unit="us")
DAILY = pd.date_range("2018-11-05", periods=500, unit="us")


@pytest.mark.parametrize(
    "cells",
    [
        [f"{each.year}{each.month}" for each in MONTHLY],
        [f"{year}{week}" for year in (2010, 2011, 2012) for week in range(1, 53)],
        MONTHLY.strftime("%d-%b-%y"),
        DAILY.strftime("%d-%b-%y"),
        DAILY.strftime("%y-%b-%d"),
        DAILY.strftime("%Y%m%d%H%M"),
    ],
)
def test_these_spellings_need_no_setting(cells):
    read = times(cells)
    assert (read[1:] > read[:-1]).all()


@pytest.mark.parametrize(
    "cells",
    [
        [f"{each.year}{each.month}{each.day}" for each in DAILY],
        [f"{each:%y}.{each.month}" for each in MONTHLY],
        MONTHLY.strftime("%y-%b-%d"),
        [30100, 10200, 10300, 30400, 10500],  # the first working days of 2000, day first
        *map(DAILY.strftime, ["%j%Y", "%j.%Y", "%d%m%Y%H%M", "%m%d%Y%H%M%S"]),
        *map(DAILY.strftime, ["%Y%d%m%H", "%Y%d%m%H%M", "%d%m%y%H%M", "%m%d%y%H"]),
        MONTHLY.strftime("%d%m%Y%H"),
        DAILY[60:400].strftime("%y%d%m"),
        [99123123, 10100, 10101],  # the hours around the start of 2000
    ],
)
def test_rarer_spellings_are_not_put_in_the_wrong_order(cells):
    with pytest.raises(UserError, match=r"data\.date_format"):
        times(cells)


@pytest.mark.parametrize(
    "spelling", ["%d/%m/%y", "%y-%b-%d", "%b-%y", "%y-%b", "%m.%y", "%m/%y", "%m%y"]
)
def test_the_setting_that_a_refusal_offers_works(spelling):
    true = pd.date_range("2015-01-01", periods=120, freq="MS", unit="us")
    with pytest.raises(UserError, match=f"data.date_format to .*{spelling}"):
        times(true.strftime(spelling))
    np.testing.assert_array_equal(times(true.strftime(spelling), date_format=spelling), true)


def test_a_day_between_year_and_month_needs_the_users_word():
    cells = [20193101, 20190102, 20190202]
    with pytest.raises(UserError, match=r"data\.date_format to number, or to %Y%d%m"):
        times(cells)
    expected = np.array(["2019-01-31", "2019-02-01", "2019-02-02"], "datetime64[us]")
    np.testing.assert_array_equal(times(cells, date_format="%Y%d%m"), expected)


@pytest.mark.parametrize(("first", "step"), [(1_577_836_800, 3600), (10_101_000, 1), (10**6, 1000)])
def test_long_counts_stay_numbers(first, step):
    counts = first + step * np.arange(300)
    np.testing.assert_array_equal(times(counts), counts)


@pytest.mark.parametrize("given", [{}, {"date_format": "%d/%m/%y"}])
@pytest.mark.parametrize("years", [[68, 69], [60, 61], [75, 76, 25]])
def test_two_digit_years_of_an_unclear_century_are_refused(years, given):
    with pytest.raises(UserError, match="two centuries"):
        times([f"{day}/03/{year}" for year in years for day in (13, 31)], **given)


def test_a_new_rows_year_is_refused_only_if_it_has_two_digits_and_is_far_ahead():
    short = Time(["%d %m %y"])
    read = short.read_new(column_of(["31/03/69", "31/03/26", "2068-03-31"]), EVERY)
    np.testing.assert_array_equal(read, np.array(["1969-03-31", "2026-03-31", "2068-03-31"], "M8"))
    for reading in (short, Time()):
        with pytest.raises(UserError, match="'31 Mar 68' could be in either of two centuries"):
            reading.read_new(column_of(["31 Mar 68"]), EVERY)
    with pytest.raises(UserError, match="two centuries"):
        short.read_new(column_of(["31/03/68"]), EVERY)


def test_dates_that_a_spreadsheet_has_half_converted_are_refused():
    cells = np.where(DAILY.day <= 12, DAILY.strftime("%Y-%d-%m"), DAILY.strftime("%d/%m/%Y"))
    with pytest.raises(UserError, match="'2018-05-11' may have its day and month swapped"):
        times(cells)


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
@pytest.mark.parametrize(
    ("cells", "in_bulk"),
    [
        (["2021-03-28", "2021-03-28 02:30", "2021-10-31T02:30:05.25", ""], True),
        (["2021-03-28T02:30:00Z", "2021-03-28 02:30-05:30", None], True),
        (["2021-03-28T02:30:00Z", "2021-03-28 02:30:00"], False),
        (["2021-02-28", "2021-02-30"], False),
        (["2021-02-28"] * 60 + ["28 Feb 2021"], False),
        (["", ""], False),
    ],
)
def test_times_that_are_read_in_bulk_are_read_as_any_others_are(cells, in_bulk, zone):
    bulk, plain = column_of(cells), column_of(cells)
    vars(plain)["stamps"] = None
    assert bool(bulk.stamps) == in_bulk
    reading, filled = Time(zone=zone), np.flatnonzero(cells)
    np.testing.assert_equal(reading.read(bulk, slice(None)), reading.read(plain, slice(None)))
    assert looks_like_dates(bulk, filled) == looks_like_dates(plain, filled)
    if in_bulk:
        settings = data(time_zone=zone) if zone else data()
        assert fit_time(bulk, filled, settings)[0] == fit_time(plain, filled, settings)[0]
