import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import make_config, make_table
from wildtab_jax import api
from wildtab_jax.data.load import load_folds

pytestmark = pytest.mark.usefixtures("unoptimised")

SETTINGS = {"data.folds": 3, "objectives": "erm,irm", "recommend": True}


@settings(max_examples=8)
@given(count=st.integers(2, 4), sites=st.integers(5, 30), seed=st.integers(0, 99))
def test_sources_rotate_and_time_moves_forward(count, sites, seed):
    table = make_table(6000, sites, seed)
    data = make_config({"data.folds": count, "data.split_seed": seed}).data
    tested, last_day = set(), table["day"].min()
    for fold in range(count):
        rows = {
            name: table.iloc[each.rows]
            for name, each in load_folds(data, table)[fold].splits.items()
        }
        days, sources = ({name: set(rows[name][c]) for name in rows} for c in ("day", "site"))
        assert max(days["train"] | days["test_new_sources"]) < min(days["valid_out"])
        assert max(days["valid_out"]) < min(days["test_out"] | days["test_later"])
        assert min(days["test_out"]) > last_day
        assert sources["test_later"] == sources["train"]
        assert sources["test_new_sources"] == sources["test_out"]
        assert not sources["test_out"] & (sources["train"] | sources["valid_out"] | tested)
        tested, last_day = tested | sources["test_out"], max(days["test_out"])
    assert last_day >= table["day"].max() - pd.Timedelta(days=2)


@pytest.mark.page
def test_a_backtest_pools_its_folds_by_rows(project):
    assert "Other slices" in project.search(SETTINGS, "--slice=1/2")
    assert "later times" in project.search(SETTINGS, "--slice=0/2")
    report = api.load(project.workdir)
    pd.testing.assert_frame_equal(
        pd.read_parquet(project.workdir / "splits.parquet"), report.splits
    )
    runs, rows = project.read("runs.csv"), report.splits.groupby(["split", "fold"]).size()
    chosen = runs.loc[
        runs.query("model == 'mlp'")
        .groupby(["objective", "seed", "fold"])["selection_score"]
        .idxmin()
    ]
    for split in ("test_out", "test_later", "test_new_sources"):
        weighted = chosen[f"{split}_mae"] * chosen["fold"].map(rows[split] / rows[split].sum())
        expected = weighted.groupby(chosen["objective"]).sum() / 2
        np.testing.assert_allclose(report.scores.loc[["erm", "irm"], split], expected)
    # The verdict takes the winner of every two of a fold's four runs, and not only of each seed's.
    by_rank = runs.query("model == 'mlp'").sort_values("selection_score")
    chances = by_rank.groupby(["objective", "fold"]).cumcount().map({0: 3, 1: 2, 2: 1, 3: 0}) / 6
    shares = by_rank["fold"].map(rows["test_out"] / rows["test_out"].sum())
    errors = (by_rank["test_out_mae"] * chances * shares).groupby(by_rank["objective"]).sum()
    difference = report.verdict["difference"]["irm"]
    assert difference == pytest.approx(errors["irm"] - errors["erm"], abs=1e-5)
    assert "The backtest" in (project.workdir / "report.html").read_text()

    latest = make_table().iloc[report.splits.query("fold == 2 and split == 'test_out'")["row"]]
    error = (report.predictor.predict(latest)["prediction"] - latest["y"]).abs().mean()
    alone = api.load(project.workdir / "folds/2").scores["test_out"]["recommended"]
    assert error == pytest.approx(alone, rel=1e-5)
    for count in (1, 2):
        assert f"data.folds was 3, and is now {count}" in project.search(
            {"data.folds": count}, code=2
        )


@pytest.mark.page
@pytest.mark.parametrize("without", ["data.time", "data.source"])
def test_either_sources_or_time_alone_can_be_backtested(project, without):
    project.search(
        SETTINGS | {without: "", "data.folds": 4, "data.drop": "site", "recommend": False}
    )
    report = api.load(project.workdir)
    assert report.splits.query("split == 'test_out'")["row"].is_unique
    assert list(report.scores) == ["valid_in", "valid_out", "test_in", "test_out"]
    assert np.isfinite(report.verdict[["low", "high"]]).all(axis=None)


def test_folds_that_cannot_be_made_are_explained(project):
    assert "cannot both be set" in project.search(
        {"data.folds": 2, "data.test_sources": "a"}, code=2
    )
    make_table(rows=500).to_parquet(project.table)
    assert "of data.folds=20" in project.search({"data.folds": 20}, code=2)


def test_folds_of_very_different_sizes_share_one_budget_and_finish(project):
    table = make_table(6000)
    table["site"] = table["site"].replace(dict.fromkeys(["site 1", "site 2"], "site 0"))
    table.to_parquet(project.table)
    settings = {"data.folds": 3, "baselines": "ridge", "train.steps": 200, "search.draws": 8}
    project.search(settings | {"search.seeds": 1})
    report = api.load(project.workdir)
    rows = report.splits.query("split == 'train'").groupby("fold").size()
    assert (200 * 32 // rows).nunique() > 1  # the epochs, from which a baseline's draws follow
    assert report.runs.query("model == 'ridge'").groupby("fold").size().nunique() == 1
    assert report.verdict.loc["ridge", "verdict"] != "unfinished"
