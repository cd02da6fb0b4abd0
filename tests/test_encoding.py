import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import column_of, flags, make_config, make_table, plan_for
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.encoding.fit import fit_column
from wildtab_jax.data.encoding.inputs import Category, Ignored, Number

RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(20, 5, 1000)


def fit(values, name="x", **fields):
    settings = make_config({f"data.{field}": value for field, value in fields.items()}).data
    return fit_column(column_of(values, name), np.arange(len(values)), settings)


def encode(fitted, values):
    return fitted.encode(column_of(values), slice(None))[0]


def flagged(fitted, values):
    return list(fitted.encode(column_of(values), slice(None))[1])


def test_an_ordinary_column_is_plainly_standardised():
    fitted = fit([1.0, 3.0, np.nan, 1.0, 3.0])
    np.testing.assert_array_equal(encode(fitted, [0, 2, None]), [[-2, 0], [0, 0], [0, 1]])


def test_an_unseen_category_is_the_average_one():
    fitted = fit(["a"] * 15 + ["B ", "b"] * 2 + ["b", "rare"])
    encoded = encode(fitted, ["A", "b", "rare", "new", None])
    np.testing.assert_array_equal(encoded, [[0.25, -0.25], [-0.75, 0.75], [0, 0], [0, 0], [0, 0]])


def test_a_rare_level_is_known_again_without_being_stored():
    fitted = fit(["a"] * 15 + ["b"] * 5 + ["Jo Smith"])
    assert flagged(fitted, ["a", "JO SMITH", "Jo Smyth", None]) == [False, False, True, True]
    assert "smith" not in repr(fitted).lower()


@pytest.mark.parametrize(
    ("wild", "share"), [(-9999, 0.4), (999.9, 0.1), (1e12, 0.002), (np.inf, 0.1)]
)
def test_wild_values_do_not_squash_the_rest(wild, share):
    values = np.where(np.arange(1000) < 1000 * share, wild, NORMAL)
    encoded = encode(fit(values), values)[:, 0]
    assert 0.8 < encoded[values != wild].std() < 1.1
    assert np.abs(encoded).max() < 40


def test_a_code_that_the_table_never_used_is_a_number_and_flagged():
    fitted = fit([*NORMAL, np.nan])
    assert flagged(fitted, [998, 999, -9999, np.nan]) == [True, True, True, False]
    assert encode(fitted, [999])[0, 0] > encode(fitted, [998])[0, 0] > 6


AGES, SOLAR = RANDOM.integers(18, 90, 300), RANDOM.uniform(-2, 1000, 300).round(1)


@pytest.mark.parametrize(
    ("real", "code", "is_missing"),
    [
        (SOLAR, -999, True),
        (SOLAR / 100, -200, True),
        (AGES, -1, True),
        (AGES, 999, True),
        (AGES % 5, 999, True),
        (AGES % 5, -200, True),
        (np.resize([19, 49, 99, 199], 300), 999, False),
        (AGES + 1930, 0, False),
        (AGES, 888, False),
        (AGES - 18, -1, False),
        (AGES, 8888.8, False),
        (SOLAR / 100, -9.99, True),
        (SOLAR / 100, -7.5, False),
        (AGES % 5, -9, False),
    ],
)
def test_a_pile_apart_from_the_rest_is_listed_and_the_user_has_the_last_word(
    real, code, is_missing
):
    table = make_table(1200).assign(**{"PM2.5": np.resize(np.append(real, [code] * 40), 1200)})

    def read(**fields):
        dataset = plan_for({f"data.{name}": each for name, each in fields.items()}, table).dataset
        (fitted,) = (each for each in dataset.columns if each.column == "PM2.5")
        return fitted.flags_missing, " ".join(dataset.notes)

    found, notes = read()
    assert found == is_missing
    assert re.search(rf"'PM2.5'.*{code}.*data.missing.PM2.5", notes)
    assert read(missing=code)[0] and read(**{"missing.pm2.5": code, "missing": ()})[0]
    assert read(missing="()") == (False, "")


@pytest.mark.parametrize("code", [999.9, -999, 99999])
def test_a_usual_code_in_the_target_is_dropped_and_counted(code):
    table = make_table().eval("y = 15 * y - 500")
    table.loc[::10, "y"] = code if code != 999.9 else np.nan
    table["y"] = (table["y"] / (10 if code == 999.9 else 1)).fillna(code)
    dataset = plan_for(table=table).dataset
    assert not any(code in each.targets for each in dataset.splits.values())
    assert f"code for missing: {code}" in " ".join(dataset.notes)


@pytest.mark.parametrize("code", [999, 888, -1, -200, -9.99, -888.8, 1234.5])
def test_any_other_pile_in_the_target_needs_the_users_word(code):
    table = make_table()
    table.loc[::10, "y"] = code
    with pytest.raises(UserError, match=rf"(?s)'y'.* {code},.*data.missing.y"):
        plan_for(table=table)
    for typed, is_kept in ((code, False), ("()", True)):
        targets = plan_for({"data.missing.y": typed}, table).dataset.splits["train"].targets
        assert (code in targets) == is_kept


def test_a_floor_in_the_target_is_no_code():
    table = make_table()
    table["y"] = (table["y"] - 25).mask(table["a"] < -1, -1.5)
    assert -1.5 in plan_for(table=table).dataset.splits["train"].targets


def test_a_number_with_its_unit_can_be_listed_as_missing():
    fitted = fit(["1 kg", "3 kg", "7 KG"] * 5, missing="7 kg")
    assert fitted.flags_missing and fitted.extremes == (1, 3)


def test_the_users_words_for_missing_hold_in_every_kind_of_column():
    table = make_table().astype({"y": str, "day": str})
    for index, name in enumerate(["y", "site", "day", "kind"]):
        table.loc[index::20, name] = "void"
    blank = table.mask(table == "void")
    assert (
        plan_for({"data.missing": "VOID"}, table).dataset.fingerprint
        == plan_for(table=blank).dataset.fingerprint
    )


@pytest.mark.parametrize(
    "labels",
    [
        ["2 BED"] * 30 + ["3 BED"] * 31 + ["4 BED"] * 31 + ["STUDIO", "PENTHOUSE"] * 4,
        ["9E", "AA", "UA", "DL"],
        ["2WD", "4WD", "AWD"],
        ["1", "2", "2A"],
        ["500ml", "500g", "1kg"],
        ["1.1", "1.10", "1.2b"],
        ["10", "10,000", "many"],
        [f"{row}{seat}" for row in range(1, 16) for seat in "AB"],
    ],
)
def test_labels_that_start_with_digits_stay_labels(labels):
    fitted = fit(labels * 5)
    assert len(fitted.levels) == len(set(labels))
    assert flagged(fitted, [labels[0], "9W", "4x4", "4"]) == [False, True, True, True]


def test_whole_numbers_among_several_labels_need_the_users_word():
    routes = [*map(str, range(1, 41)), "X1", "N5"] * 6
    with pytest.raises(UserError, match=r"(?s)'x'.*'X1'.*data.categorical.*data.numeric"):
        fit(routes)
    assert len(fit(routes, categorical="x").levels) == 42
    assert fit(routes, numeric="x").flags_missing


def test_spellings_are_merged_and_listed_unless_case_may_be_the_meaning():
    table = make_table().assign(site=lambda table: table["site"].str[-1])
    table.loc[::9, "site"], table.loc[::9, "kind"] = "00" + table["site"], table["kind"].str.upper()
    notes = " ".join(plan_for(table=table).notes)
    assert "'7' = '007'" in notes and "'red' = 'RED'" in notes
    assert plan_for({"data.spellings": "keep"}, table).dataset.roles[1] == (
        "site",
        "source",
        "20 labels",
    )
    table["y"] = np.resize(["AA", "Aa", "aa", "B"], len(table))
    classes = {"data.task": "classification"}
    with pytest.raises(UserError, match=r"'AA', 'Aa', 'aa'.*data.spellings.y"):
        plan_for(classes, table)
    for choice, count in (("keep", 4), ("merge", 2)):
        assert (
            len(plan_for(classes | {"data.spellings.y": choice}, table).dataset.target.classes)
            == count
        )


@given(st.lists(st.floats(-1e30, 1e30), min_size=2, max_size=30, unique=True))
def test_encoding_is_finite_and_keeps_the_order(values):
    fitted = fit(values)
    real = np.sort(
        [
            value
            for value in values
            if value not in (fitted.reading.codes if isinstance(fitted, Number) else values)
        ]
    )
    if len(real):
        encoded = encode(fitted, real)[:, 0]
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
        ([0.3, 0.1 + 0.2] * 50, "x", Ignored),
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
    assert fit([1.0, 2.0] * 10, categorical="x").levels == ("1", "2")


@pytest.mark.parametrize(
    ("columns", "named"),
    [
        (lambda t: {"logged": np.log(t["y"])}, "'logged'"),
        (lambda t: {"copy": t["y"].mask(t.index % 10 == 0)}, "'copy'"),
        (lambda t: {"rest": (t["y"] - t["a"]).mask(t.index % 10 == 0)}, "'a', 'rest'"),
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
    project.search(
        {
            "data.task": "classification",
            "search.space.lr": 0.03,
            "train.steps": 200,
            "metric": "accuracy",
        }
    )
    results = project.read("results.csv")
    assert set(results["metric"]) == {"accuracy", "log_loss", "roc_auc"}
    assert results.query("metric == 'accuracy'")["mean"].between(90, 100).all()


def test_the_default_length_grows_with_the_rows():
    default = {"train.steps": None, "train.batch_size": 8}
    lengths = [plan_for(default, make_table(rows)).steps for rows in (300, 30_000, 100_000)]
    assert lengths[0] == 2000 < lengths[1] < lengths[2] == 10_000


def test_a_negative_code_is_missing_among_positive_values_however_wide():
    assert -9999 in fit(np.append(RANDOM.uniform(0, 4000, 99), -9999)).reading.codes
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
