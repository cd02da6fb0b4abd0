"""The inputs that dates give."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers import ROLES, SMALL, make_table, plan_for
from wildtab_jax import api
from wildtab_jax.data.encoding.calendar import Calendar, Gap, covered_cycles
from wildtab_jax.data.encoding.inputs import Ignored


def hourly_table():
    table, random = make_table(4000), np.random.default_rng(1)
    day = table["day"] + pd.to_timedelta(random.integers(24, size=len(table)), "h")
    wait = random.integers(30, size=len(table))
    effect = 10 * day.dt.hour.between(8, 17) + 6 * (day.dt.day_of_week > 4) + wait / 2
    return table.assign(day=day, booked=day - pd.to_timedelta(wait, "D"), y=table["y"] + effect)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    settings = SMALL | {"baselines": "ridge", "search.seeds": 1}
    workdir = tmp_path_factory.mktemp("hourly")
    return api.compare(hourly_table(), **ROLES, workdir=workdir, settings=settings, quiet=True)


@pytest.mark.parametrize(
    ("step", "count", "zone", "cycles"),
    [
        ("h", 30, None, ()),
        ("h", 100, None, ("hour",)),
        ("6h", 2000, None, ("hour", "weekday", "season")),
        ("D", 300, "Europe/Paris", ("weekday",)),
        ("W", 60, None, ("season",)),
        ("MS", 12, None, ("season",)),
        ("YS", 30, None, ()),
    ],
)
def test_a_cycle_is_used_only_if_the_training_rows_go_round_it(step, count, zone, cycles):
    times = pd.date_range("2020-01-01", periods=count, freq=step, tz=zone or "UTC").tz_convert(None)
    assert covered_cycles(times.to_numpy(), None) == cycles


def test_the_hour_is_that_of_the_tables_own_clocks():
    table = hourly_table().drop(columns="booked")
    zoned = table.assign(day=table["day"].dt.tz_localize("Asia/Tokyo"))
    naive, aware = (plan_for(table=each).dataset for each in (table, zoned))
    assert naive.fingerprint == aware.fingerprint
    row = naive.splits["train"].rows[0]
    angle = 2 * np.pi * table["day"][row].hour / 24
    waves = np.sin(angle) / 2, np.cos(angle) / 2, np.sin(2 * angle) / 4, np.cos(2 * angle) / 4
    np.testing.assert_allclose(naive.splits["train"].inputs[0, 5:9], waves, atol=1e-6)


def test_every_method_gains_from_the_calendar_and_the_days_between_dates(trained, tmp_path):
    settings = SMALL | {"baselines": "ridge", "search.seeds": 1, "data.calendar": False}
    blind = api.compare(hourly_table(), **ROLES, workdir=tmp_path, settings=settings, quiet=True)
    assert trained.scores["test_out"]["ridge"] < 0.4 * blind.scores["test_out"]["ridge"]
    assert blind.predictor.inputs == ["a", "b", "kind"]
    assert sorted(trained.predictor.inputs) == ["a", "b", "booked", "day", "kind"]


def test_other_dates_that_cannot_be_used_say_why():
    table = make_table()
    table = table.assign(
        due=table["day"] + pd.Timedelta(days=30),
        vague=np.resize(["03/04/2020", "05/04/2020"], 3000),
    )
    columns = plan_for(table=table).dataset.columns
    assert Ignored("due", "a fixed time from 'day'") in columns
    assert Ignored("vague", "dates that cannot all be read in one way") in columns
    without_time = plan_for({"data.time": ""}, hourly_table()).dataset.columns
    assert [each.columns for each in without_time if isinstance(each, Gap | Calendar)] == [
        ("day", "booked")
    ]


@pytest.mark.parametrize("first", ["1950", "1960"])
def test_births_of_an_unclear_century_are_refused_by_name(first):
    born = pd.date_range(first, periods=3000, freq="2D").strftime("%d/%m/%y")
    table = make_table().assign(born=born)
    with pytest.raises(api.UserError, match=r"(?s)'born'.*two centuries.*data\.drop"):
        plan_for(table=table)
    assert plan_for({"data.drop": "born"}, table)


def test_new_rows_may_spell_a_date_in_any_way_that_has_one_reading(trained):
    rows = hourly_table().query("day.dt.day > 12 and booked.dt.day > 12").head(20)
    expected = trained.predictor.predict(rows)["prediction"]

    def predict(spelling, rows=rows, **settings):
        text = rows.assign(**{name: rows[name].dt.strftime(spelling) for name in ("day", "booked")})
        settings = {f"data.{name}": value for name, value in settings.items()}
        return trained.predictor.predict(text, settings)["prediction"]

    for spelling in ("%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M"):
        pd.testing.assert_series_equal(predict(spelling), expected)
    early = rows.head(1).assign(day=pd.Timestamp("2021-03-04"))
    with pytest.raises(api.UserError, match=r"'day', '04/03/2021'.*data\.date_format"):
        predict("%d/%m/%Y", early)
    assert predict("%d/%m/%Y", early, date_format="%d/%m/%Y").equals(predict("%Y-%m-%d", early))
    with pytest.raises(api.UserError, match=r"data\.time_zone"):
        predict("%Y-%m-%dT%H:%MZ")
    pd.testing.assert_series_equal(predict("%Y-%m-%dT%H:%MZ", time_zone="UTC"), expected)


def test_new_rows_need_a_time_only_if_the_calendar_mattered(trained, tmp_path):
    table = hourly_table().drop(columns="booked")
    needs, manages = (
        api.compare(each, **ROLES, workdir=tmp_path / name, settings=SMALL, quiet=True).predictor
        for name, each in (("hourly", table), ("flat", make_table()))
    )
    with pytest.raises(api.UserError, match="needs 'day'"):
        needs.predict(table.drop(columns="day"))
    assert needs.predict(table.head(1).assign(day=None))["out_of_range"].item()
    assert not manages.predict(table.head(1).drop(columns="day"))["out_of_range"].item()
