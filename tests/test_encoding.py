import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import flags, make_table, plan_for
from wildtab_jax.data.encoding import Category, Ignored, Number, fit_column

RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(20, 5, 1000)


def fit(values, name="x", **options):
    return fit_column(pd.Series(values, name=name), **options)


def test_an_ordinary_column_is_plainly_standardised():
    fitted = fit([1.0, 3.0, np.nan, 1.0, 3.0])
    np.testing.assert_array_equal(fitted.encode(pd.Series([0, 2, None])), [[-2, 0], [0, 0], [0, 1]])


def test_an_unseen_category_is_the_average_one():
    fitted = fit(["a"] * 15 + ["B ", "b"] * 2 + ["b", "rare"])
    encoded = fitted.encode(pd.Series(["A", "b", "rare", "new", None]))
    np.testing.assert_array_equal(encoded, [[0.25, -0.25], [-0.75, 0.75], [0, 0], [0, 0], [0, 0]])


@pytest.mark.parametrize(
    ("wild", "share"), [(-9999, 0.4), (999.9, 0.1), (1e12, 0.002), (np.inf, 0.1)]
)
def test_wild_values_do_not_squash_the_rest(wild, share):
    values = np.where(np.arange(1000) < 1000 * share, wild, NORMAL)
    encoded = fit(values).encode(pd.Series(values))[:, 0]
    assert 0.8 < encoded[values != wild].std() < 1.1
    assert np.abs(encoded).max() < 40


def test_a_sentinel_first_met_after_training_is_missing_but_a_plausible_999_is_not():
    assert fit(NORMAL).encode(pd.Series([-9999.0])) == 0
    assert fit(NORMAL * 40).encode(pd.Series([999.0])) == pytest.approx(1, abs=0.1)


@given(st.lists(st.floats(-1e30, 1e30), min_size=2, max_size=30, unique=True))
def test_encoding_is_finite_and_keeps_the_order(values):
    fitted = fit(values)
    real = np.sort([value for value in values if value not in getattr(fitted, "sentinels", values)])
    if len(real):
        encoded = fitted.encode(pd.Series(real))[:, 0]
        assert np.isfinite(encoded).all()
        assert (np.diff(encoded) >= 0).all()


@pytest.mark.parametrize(
    ("values", "name", "kind"),
    [
        ([*NORMAL.astype(str), "n.d.", "<0.1"], "x", Number),
        ([*NORMAL.astype(str), *["not measured"] * 2000], "x", Number),
        (RANDOM.permutation(5000)[:200], "price", Number),
        (["1", "2", "3", "A"] * 50, "x", Category),
        (["True", "False"] * 50, "x", Category),
        ([f"zip {index % 500}" for index in range(5000)], "x", Category),
        ([f"order {index}" for index in range(5000)], "x", Ignored),
        (RANDOM.permutation(5000)[:200], "OrderID", Ignored),
        (np.arange(200), "instant", Ignored),
        (["03/04/2020", "04/04/2020"] * 50, "x", Ignored),
        ([7.0] * 50, "x", Ignored),
        ([np.nan] * 50, "x", Ignored),
        ([""] * 50, "x", Ignored),
    ],
)
def test_what_a_column_is_taken_for(values, name, kind):
    fitted = fit(values, name)
    assert isinstance(fitted, kind)
    assert getattr(fitted, "width", 0) <= 64


def test_numeric_codes_can_be_declared_categories():
    assert fit([1.0, 2.0] * 10, categorical=True).levels == ("1", "2")


@pytest.mark.parametrize(
    ("columns", "named"),
    [
        (lambda t: {"logged": np.log(t["y"])}, "'logged'"),
        (lambda t: {"rest": t["y"] - t["a"]}, "'a', 'rest'"),
        (lambda t: {"noisy": t["y"] + RANDOM.normal(size=len(t))}, None),
    ],
)
def test_an_input_that_gives_the_target_away_is_pointed_out(columns, named):
    table = make_table()
    notes = " ".join(plan_for(table=table.assign(**columns(table))).notes)
    assert (f"read off {named}." in notes) if named else ("read off" not in notes)


def test_a_second_name_for_the_source_is_no_input():
    table = make_table()
    plan = plan_for(table=table.assign(town=table["site"].str.replace("site", "town")))
    assert Ignored("town", "another name for the source") in plan.dataset.columns


def test_plan_shows_what_was_understood_as_plain_text_and_trains_nothing(project):
    table = make_table().rename(columns={"a": "[bold]a[/x] :smile:"}).assign(one=1)
    table.to_parquet(project.table)
    shown = project.command("plan", *flags(project.table, project.workdir))
    for line in [
        r"'y' +target +number",
        r"'site' +source +10 labels",
        r"'day' +time +date",
        r"'\[bold\]a\[/x\] :smile:' +input +number",
        r"'kind' +input +category: 'blue', 'green', 'red'",
        r"'one' +not used +constant",
        r"test_out +\d+ +2 +'site \d', 'site \d' +2020-11-\d\d +2021-02-\d\d",
        r"4 runs, over 2 seeds: 2 draws of erm",
        r"GB of memory .*\nEstimated time",
    ]:
        assert re.search(line, shown), line
    assert not project.workdir.exists()


@pytest.mark.page
def test_classification_selects_and_reports_by_accuracy(project):
    table = make_table()
    table.assign(
        y=np.where(table["a"] > 0, "yes", np.where(table["b"] > 0, "no", "NA"))
    ).to_parquet(project.table)
    project.search({"data.task": "classification", "search.space.lr": 0.03, "train.steps": 200})
    results = project.read("results.csv")
    assert set(results["metric"]) == {"accuracy"}
    assert results["mean"].between(90, 100).all()


def test_the_default_length_grows_with_the_rows():
    default = {"train.steps": None, "train.batch_size": 8}
    lengths = [plan_for(default, make_table(rows)).steps for rows in (300, 30_000, 100_000)]
    assert lengths[0] == 2000 < lengths[1] < lengths[2] == 10_000


def test_a_negative_code_is_missing_among_positive_values_however_wide():
    assert -9999 in fit(np.append(RANDOM.uniform(0, 4000, 99), -9999)).sentinels
    assert not fit([4.99, 9.99, 19.99, 99.99] * 9).flags_missing


def test_numeric_copies_of_the_source_and_time_are_caught():
    table = make_table()
    table = table.assign(
        site_id=table["site"].str[-1].astype(int),
        ymd=table["day"].dt.strftime("%Y%m%d").astype(int),
    )
    plan = plan_for(table=table)
    assert Ignored("site_id", "another name for the source") in plan.dataset.columns
    assert "'ymd' all but equals the time" in " ".join(plan.notes)
