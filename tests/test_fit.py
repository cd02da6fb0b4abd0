"""`wildtab fit`, from a table to predictions."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest

from tests.helpers import ROLES, make_table
from wildtab_jax import api
from wildtab_jax.members.family import OutOfTimeError
from wildtab_jax.recipe import budget, fitting, judge

NEW = "site 9"
TABLE = make_table()
TABLE["y"] += 0.01 * (TABLE["day"] - TABLE["day"].min()).dt.days
IS_LATE = TABLE["day"] > "2020-12-01"
PAST, FUTURE = TABLE[~IS_LATE & (TABLE["site"] != NEW)], TABLE[IS_LATE]


@pytest.fixture
def quick(monkeypatch):
    """Too little work for the networks, which take seconds to compile."""
    monkeypatch.setattr(budget, "_USUAL_WORK", 1.5)


def fit(table, **options):
    return api.fit(table, **{**ROLES, **options}, quiet=True)


def error(predictor, rows):
    return predictor.predict(rows).eval("prediction - y").abs().mean()


def coverage(predictor, rows):
    return predictor.predict(rows).eval("lower <= y <= upper").mean()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit") / "model"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "_USUAL_WORK", 8)
        return fit(PAST, output=folder), folder


def test_it_follows_a_trend_and_knows_its_sources(model):
    predictor, known = model[0], FUTURE[FUTURE["site"] != NEW]
    assert any("network" in each.run.id.model for each in predictor.members)
    assert error(predictor, known) < 0.93  # the noise alone gives 0.8, and without the site 1.05
    assert error(predictor, known) < error(predictor, known.drop(columns="site")) < 1.25
    assert 0.86 < coverage(predictor, known) < 0.97
    assert predictor.scores["known_sources_mae"] == pytest.approx(error(predictor, known), rel=0.2)
    assert predictor.scores["new_sources_constant_mae"] > 3 * predictor.scores["new_sources_mae"]


def test_a_new_source_a_blank_one_and_none_are_alike(model):
    rows, added = FUTURE.head(20), ["prediction", "lower", "upper", "out_of_range"]
    forms = rows.assign(site="elsewhere"), rows.assign(site=None), rows.drop(columns="site")
    for one, other in itertools.pairwise(model[0].predict(each)[added] for each in forms):
        pd.testing.assert_frame_equal(one, other, check_exact=True)


def test_rows_that_fill_several_blocks_get_what_each_would(model):
    many = model[0].predict(pd.concat([FUTURE] * 20))
    pd.testing.assert_frame_equal(many.tail(len(FUTURE)), model[0].predict(FUTURE))


def test_a_rows_prediction_is_the_same_alone(model):
    together = model[0].predict(FUTURE.head(12))
    alone = pd.concat(model[0].predict(FUTURE[index : index + 1]) for index in range(12))
    pd.testing.assert_frame_equal(alone, together, check_exact=True)


def test_intervals_widen_for_a_new_source_a_later_time_and_a_strange_input(model):
    rows = FUTURE[FUTURE["site"] != NEW].head(50)
    usual, *others = (
        model[0].predict(rows.assign(**change)).eval("upper - lower").mean()
        for change in ({}, {"site": NEW}, {"day": pd.Timestamp("2023-01-01")}, {"b": 9.0})
    )
    assert min(others) > 1.1 * usual


def test_the_export_predicts_the_same_and_its_page_says_how_good_it_is(model):
    predictor, folder = model
    pd.testing.assert_frame_equal(
        *(each.predict(FUTURE) for each in (predictor, api.load_predictor(folder)))
    )
    page = (folder / "report.html").read_text()
    assert "new sources" in page and "known sources" in page and "constant" in page


@pytest.mark.parametrize("without", [["source"], ["time"], ["source", "time"]])
def test_it_needs_no_source_and_no_time(quick, without):
    table = make_table(300).drop(columns=[ROLES[role] for role in without])
    predictor = fit(table, **dict.fromkeys(without))
    assert error(predictor, make_table(seed=1)) < 1.25
    assert coverage(predictor, make_table(seed=1)) > 0.85
    assert ("held_out_mae" in predictor.scores) == ("source" in without)


def test_the_same_table_gives_the_same_model_on_any_number_of_cores(quick, monkeypatch):
    first = fit(PAST).predict(FUTURE)
    monkeypatch.setattr("wildtab_jax.core.devices.cores", lambda: 1)
    pd.testing.assert_frame_equal(fit(PAST).predict(FUTURE), first, check_exact=True)


def test_mostly_zero_counts_keep_their_total_and_stay_above_zero(quick):
    table = make_table(6000)
    table["y"] = np.random.default_rng(0).poisson(np.exp(table["a"] - 1))
    past, future = table[:3000], table[3000:]
    predictor = fit(past)
    predicted = predictor.predict(pd.concat([future, future.assign(a=-30.0)]))
    assert predictor.estimates == "mean"
    assert predicted["prediction"][:3000].sum() == pytest.approx(future["y"].sum(), rel=0.1)
    assert predicted[["prediction", "lower"]].min().min() == 0
    assert coverage(predictor, future) > 0.88


def test_a_label_with_thousands_of_levels_is_learnt(quick):
    table, random = make_table(12_000), np.random.default_rng(0)
    products = random.integers(1500, size=len(table))
    table["product"] = [f"p{each}" for each in products]
    table["y"] += 5 * random.normal(size=1500)[products]
    assert error(fit(table[:10_000]), table[10_000:]) < 2.2  # without it, 4.1


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_calibrated(quick, classes):
    table = make_table(8000)
    table["y"] = pd.qcut(table["y"], classes, labels=list("xyz"[:classes])).astype(str)
    predicted = fit(table[:4000]).predict(table[4000:])
    bands = predicted.assign(found=predicted["y"] == "x").groupby(
        pd.qcut(predicted["probability_x"], 5)
    )
    np.testing.assert_allclose(bands["found"].mean(), bands["probability_x"].mean(), atol=0.05)


def test_no_row_has_a_say_in_the_blend_or_interval_that_scores_it(quick, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "wildtab_jax.recipe.build.judge", lambda *given: calls.append(given) or judge.judge(*given)
    )
    fit(PAST)
    shop, evidence, _, *rest = calls[0]
    is_moved = evidence.sources == evidence.sources[0]
    before, after = (
        judge.judge(
            shop, evidence._replace(targets=evidence.targets + shift * is_moved), np.zeros(0), *rest
        )
        for shift in (0, 9)
    )
    np.testing.assert_array_equal(before.bounds[:, is_moved], after.bounds[:, is_moved])
    assert (before.bounds[:, ~is_moved] != after.bounds[:, ~is_moved]).any()


@pytest.mark.parametrize("fits", [0, 12, 30])
def test_there_is_a_model_whenever_the_time_runs_out(quick, monkeypatch, fits):
    count, fit_one = itertools.count(), fitting.Workshop._fit

    def running_out(shop, run, fold, go_on):
        if run.id.draw and next(count) >= fits:
            raise OutOfTimeError
        return fit_one(shop, run, fold, go_on)

    monkeypatch.setattr(fitting.Workshop, "_fit", running_out)
    predictor = fit(PAST)
    np.testing.assert_allclose(np.sum([each.shares for each in predictor.members], axis=0), 1)
    assert error(predictor, FUTURE) < 2.5


def test_a_guard_raises_at_its_share_of_the_time_left(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(budget.time, "monotonic", lambda: now[0])
    go_on = dataclasses.replace(budget.Budget(1), deadline=110).guard(0.3)
    now[0] = 102.9
    go_on()
    now[0] = 103.1
    with pytest.raises(OutOfTimeError):
        go_on()


def test_the_command_writes_an_export_and_names_mistakes(project):
    output = project.workdir
    flags = ["fit", "--config=configs/table.py", f"--config.data.path={project.table}"]
    flags += [f"--config.data.{role}={name}" for role, name in ROLES.items()]
    assert "--output" in project.command(*flags, code=2)
    flags.append(f"--output={output}")
    assert "seconds must be" in project.command(*flags, "--seconds=0", code=2)
    assert "'z'" in project.command(*flags, "--config.data.target=z", code=2)
    assert not output.exists()
    assert "than a constant" in project.command(*flags, "--seconds=5")
    assert "already exists" in project.command(*flags, code=2)
    printed = project.command(
        "predict", f"--workdir={output}", f"--input={project.table}", f"--output={output}.csv"
    )
    assert "on new sources" in printed


def test_too_few_rows_are_refused():
    with pytest.raises(api.UserError, match="at least 10"):
        fit(make_table(9), source=None)


def test_a_table_that_is_sampled_says_so(quick):
    (note,) = fit(make_table(30_000)).notes
    assert "of the 30,000 rows" in note
