"""`wildtab check`."""

import dataclasses
import shlex

import numpy as np
import pandas as pd
import pytest

from tests.helpers import ROLES, ROOT, SMALL, make_table
from wildtab_jax import api
from wildtab_jax.cli.parser import parse_flags
from wildtab_jax.config import load_config
from wildtab_jax.data.reading import limits
from wildtab_jax.predict.predictor import Radius

FORMATS = ROOT / "tests" / "formats"
ODD = '=x, "y" $(z)'
NEW = make_table(2000, seed=1)


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    """Of a search that recommends nothing, on a table with an input that explains nothing."""
    table, workdir = (
        with_idle(make_table()).assign(**{ODD: 1}),
        tmp_path_factory.mktemp("check") / "work",
    )
    settings = SMALL | {
        "search.draws": 1,
        "search.seeds": 1,
        "train.steps": 400,
        "data.drop": [ODD],
    }
    settings |= {"search.space.lr": 0.01, "data.calendar": False}
    api.compare(table, **ROLES, workdir=workdir, settings=settings, quiet=True)
    return workdir


@pytest.fixture(scope="module")
def predictor(workdir):
    return api.load_predictor(workdir)


@pytest.fixture
def command(workdir, project):
    """The exit code is asserted, and what was printed comes back."""

    def command(rows, *more, code=0, folder=workdir):
        rows.to_csv(project.table.with_name("new.csv"), index=False)
        flags = f"--workdir={folder}", f"--input={project.table.with_name('new.csv')}"
        output = f"--output={project.table.with_name('checked')}"
        return project.command("check", *flags, output, *more, code=code)

    command.output = project.table.with_name("checked")
    return command


def with_idle(table):
    return table.assign(idle=np.random.default_rng(len(table)).normal(size=len(table)))


def checked(model, rows, **options):
    return api.check(model, with_idle(rows).assign(**rows), quiet=True, **options)


def test_the_tables_agree_with_the_predictions(command, predictor):
    rows = with_idle(NEW)
    assert command(rows).splitlines()[-1].startswith("Carry on")
    inputs, sources = (
        pd.read_csv(command.output / name, index_col=0) for name in ("inputs.csv", "sources.csv")
    )
    assert list(inputs["importance"].nlargest(3).index) == ["a", "b", "kind"]
    assert inputs["shift"].max() < 0.1
    out = predictor.predict(rows).eval("bias = prediction - y").eval("error = abs(bias)")
    out = out.eval("coverage = lower <= y <= upper").groupby("site")
    expected = out[["error", "bias", "coverage"]].mean().assign(rows=out.size())
    np.testing.assert_allclose(sources.loc[expected.index, list(expected)], expected, atol=1e-5)
    assert sources["new"].sum() == 4  # those of valid_out and test_out


def test_a_slow_swing_widens_the_standard_errors_however_the_file_is_cut(predictor, monkeypatch):
    hours = np.random.default_rng(0).permutation(len(NEW))
    rows = NEW.assign(
        day=NEW["day"].min() + pd.to_timedelta(hours, "h"), y=NEW["y"] + 20 * np.sin(hours / 200)
    )
    timed, timeless = (
        checked(predictor, each).sources["bias_stderr"] for each in (rows, rows.drop(columns="day"))
    )
    assert (timed > 2 * timeless).all()
    monkeypatch.setattr(limits, "PIECE_CELLS", 2000)
    pieces = checked(predictor, rows).sources["bias_stderr"]
    np.testing.assert_allclose(pieces[timed.index], timed, rtol=1e-5)


@pytest.mark.parametrize("rows", [1, 10, 300])
def test_it_stays_quiet_on_rows_like_the_training_ones(predictor, rows):
    files = [make_table(rows, seed=seed) for seed in range(10, 30)]
    assert sum(checked(predictor, each).refit for each in files) <= 1
    assert sum(checked(predictor, each.drop(columns="y")).refit for each in files) <= 1


def test_a_changed_relation_shows_only_with_targets_and_has_its_own_exit_code(command, predictor):
    rows = with_idle(NEW).eval("y = y + 5")
    command(rows, code=3)
    assert "Refit: the error is" in (command.output / "report.html").read_text()
    assert not checked(predictor, rows.drop(columns="y")).refit
    assert not checked(predictor, rows.assign(y=np.nan)).refit


def test_a_moved_input_counts_if_the_model_relies_on_it_and_the_error_is_not_known(predictor):
    bare = with_idle(NEW).drop(columns="y")
    moved = checked(predictor, bare.eval("b = b + 1.2").eval("idle = idle + 2"))
    assert moved.inputs.index[0] == "b" and moved.verdict.startswith("Refit: the model relies on b")
    idle = checked(predictor, bare.eval("idle = idle + 2"))
    assert idle.inputs.loc["idle", "moved"] and not idle.refit
    for change in ({"a": np.nan}, {"a": bare["a"] * 100}, {"kind": "pink"}):
        assert checked(predictor, bare.assign(**change)).refit
    held = checked(predictor, NEW.query("a > 0"))
    assert held.inputs.loc["a", "moved"] and not held.refit


def test_a_bias_calls_for_a_refit_even_if_a_poor_promise_is_kept(predictor):
    promises = {
        kind: dataclasses.replace(each, error=4.0)
        for kind, each in predictor.profile.promises.items()
    }
    modest = dataclasses.replace(
        predictor, profile=dataclasses.replace(predictor.profile, promises=promises)
    )
    found = checked(modest, NEW.eval("y = y - 3"))
    assert found.error < found.promised and "too high on average;" in found.verdict


def test_intervals_that_fail_call_for_a_refit_by_themselves(predictor):
    narrow = dataclasses.replace(predictor, radius=Radius(0.3))
    assert checked(narrow, NEW).verdict.startswith("Refit: the 90% intervals cover only")


def test_the_command_to_refit_reads_back_as_the_models_settings(predictor):
    found = checked(predictor, NEW.eval("y = y + 5"))
    assert found.verdict.endswith(found.command)
    flags = parse_flags(shlex.split(found.command)[1:])
    data = load_config(flags.config, flags.overrides)[1].data
    assert (data.target, data.source, data.time, data.drop, data.calendar) == (
        *ROLES.values(),
        (ODD,),
        False,
    )


def test_new_sources_and_levels_are_named_and_stay_text(command):
    rows = with_idle(NEW.head(200)).assign(site=lambda each: each["site"].str.upper())
    rows.loc[:19, ["site", "kind"]] = "=<b>cmd()", "<i>pink"
    rows.loc[20:24, "site"] = None
    printed = command(rows)
    assert "1 new level of kind, with 10% of the rows: “<i>pink”." in printed
    sources = pd.read_csv(command.output / "sources.csv", index_col=0)
    assert sources.loc["'=<b>cmd()", ["rows", "new"]].tolist() == [20, True]
    assert sources.loc["(no source)", ["rows", "new"]].tolist() == [5, False]
    assert sources["new"].sum() == 5
    page = (command.output / "report.html").read_text()
    assert "&lt;i&gt;pink" in page and "<i>" not in page and "<b>" not in page


def test_pieces_and_dialects_give_what_a_whole_table_gives(predictor, tmp_path, monkeypatch):
    rows = with_idle(NEW.head(400)).assign(y=lambda each: each["y"].mask(each.index < 150))
    whole = checked(predictor, rows)
    monkeypatch.setattr(limits, "PIECE_CELLS", 700)
    for index, part in enumerate((rows[:200], rows[200:].rename(columns=str.upper))):
        part.to_csv(tmp_path / f"{index}.csv", sep=";", decimal=",", index=False)
    pieced = api.check(predictor, tmp_path, quiet=True)
    pd.testing.assert_frame_equal(pieced.inputs, whole.inputs)
    pd.testing.assert_frame_equal(pieced.sources.sort_index(), whole.sources.sort_index())
    assert pieced.sources["labelled"].sum() == 250


def test_what_the_rows_lack_is_said(predictor):
    found = checked(
        predictor,
        NEW.drop(columns=["site", "day"])
        .astype({"y": object})
        .assign(y=lambda each: each["y"].mask(each.index < 3, "late")),
    )
    assert list(found.sources.index) == ["all"] and found.sources["labelled"].item() == 1997
    assert "no 'site'" in found.notes[0] and "3 rows have text for a target" in found.notes[1]


def test_an_export_checks_as_its_workdir_does_and_without_its_profile_roughly(workdir, tmp_path):
    api.export(workdir, tmp_path / "model", quiet=True)
    ours, exported = (checked(each, NEW) for each in (workdir, tmp_path / "model"))
    pd.testing.assert_frame_equal(ours.inputs, exported.inputs)
    pd.testing.assert_frame_equal(ours.sources, exported.sources)
    (tmp_path / "model" / "profile.json").unlink()
    rough = checked(tmp_path / "model", NEW)
    assert rough.error == pytest.approx(ours.error) and "without a profile" in rough.notes[-1]
    pd.testing.assert_series_equal(
        rough.inputs["importance"], ours.inputs["importance"], atol=0.06, check_like=True
    )


@pytest.mark.parametrize("name", ["export_1/mlp", "workdir_2"])
def test_a_model_of_an_earlier_release_is_checked_as_far_as_it_can_be(name):
    table, model = pd.read_parquet(FORMATS / "table.parquet"), FORMATS / name
    found = api.check(model, table, settings={"data.source": "site"}, quiet=True)
    assert not found.refit and found.promised > 0
    assert found.sources["rows"].to_dict() == table["site"].value_counts().to_dict()
    assert api.check(model, table.eval("y = y + 30"), quiet=True).refit
    stuck = api.check(model, table.drop(columns="y").assign(a=2.5), quiet=True)
    assert stuck.refit and stuck.inputs.index[0] == "a"


def test_classes_are_scored_and_an_unknown_one_is_a_mistake():
    predictor = api.load_predictor(FORMATS / "export_1" / "classes")
    rows, name = pd.read_parquet(FORMATS / "table.parquet").head(100), predictor.target.name
    rows = rows.drop(columns=name, errors="ignore")
    rows[name] = predictor.predict(rows)["prediction"].astype(str)
    rows.loc[:9, name], rows.loc[50:, name] = "unheard of", None
    found = api.check(predictor, rows, quiet=True)
    assert found.error == pytest.approx(20) and "10 rows have a class" in found.notes[0]


def test_a_refit_is_set_against_all_of_its_rows(workdir, tmp_path):
    table = with_idle(make_table()).assign(**{ODD: 1})
    api.export(workdir, tmp_path / "model", refit=True, data=table, quiet=True)
    found = checked(tmp_path / "model", NEW)
    assert not found.sources["new"].any() and found.promised > 0 and not found.refit


def test_a_fitted_model_promises_apart_for_known_and_new_sources(tmp_path):
    def with_shops(table):
        return table.assign(shop=[f"shop {each % 200}" for each in range(len(table))])

    fitted = api.fit(
        with_shops(make_table()), **ROLES, seconds=5, output=tmp_path / "model", quiet=True
    )
    rows = with_shops(NEW)
    known, new = (
        api.check(tmp_path / "model", each, quiet=True) for each in (rows, rows.assign(site="x"))
    )
    assert known.promised == pytest.approx(fitted.scores["known_sources_mae"], rel=0.03)
    assert new.promised == pytest.approx(fitted.scores["new_sources_mae"], rel=1e-3)
    assert not known.refit and not new.refit
    assert {"site", "day"}.isdisjoint(known.inputs.index) and known.inputs.index.is_unique
    assert known.inputs.loc["shop", ["out_of_range", "new_levels"]].tolist() == [0, 0]
    page = (tmp_path / "model" / "report.html").read_text()
    assert "<h1>On new sources, the model has" in page and "Where it fails" in page


def test_mistakes_are_refused_and_nothing_of_the_users_is_replaced(command, workdir, tmp_path):
    rows = with_idle(NEW.head(50))
    assert "the model needs 'a'" in command(rows.drop(columns="a"), code=2)
    assert "no rows" in command(rows.head(0), code=2)
    assert "sources are in 'site'" in command(rows, "--config.data.source=kind", code=2)
    assert "train.steps" in command(rows, "--config.train.steps=3", code=2)
    assert "Did you mean 'site'" in command(
        rows, "--config.data.source=sit", code=2, folder=FORMATS / "export_1" / "mlp"
    )
    assert not command.output.exists()
    assert "of another kind" in command(rows, f"--output={workdir}", code=2)
    command.output.mkdir()
    (command.output / "sources.csv").write_text("mine")
    assert "of another kind" in command(rows, code=2)
    api.export(workdir, tmp_path / "model", quiet=True)
    (tmp_path / "model" / "profile.json").write_text("{")
    assert "damaged" in command(
        rows, f"--output={tmp_path / 'other'}", code=2, folder=tmp_path / "model"
    )
