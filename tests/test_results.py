import dataclasses
import re

import numpy as np
import pandas as pd
import pytest

from tests.helpers import make_table
from wildtab_jax.analysis.selection import best_checkpoint, best_per_seed
from wildtab_jax.core.records import RULES, Record, Run, RunId


def record(errors, draw=0):
    errors = dict.fromkeys(["valid_in", "valid_out"], np.array(errors, float))
    return Record(Run(RunId("mlp", "erm", draw, 0), {}), 1, True, errors, {})


def test_average_and_worst_rules_disagree_and_skip_what_is_not_finite():
    run = record([[np.nan, 0], [1, 5], [4, 4], [-np.inf, 9], [1, 5]])
    assert best_checkpoint(run, "average_out")[1:] == (1, 3)
    assert best_checkpoint(run, "worst_out")[1:] == (2, 4)
    assert best_per_seed([record([[np.nan]]), record([[np.inf]], draw=1)], "average_in") == []


def test_a_run_that_diverges_late_still_offers_its_earlier_checkpoints():
    run = record([[2], [np.nan]])
    assert (run.status, best_checkpoint(run, "average_out").evaluation) == ("diverged", 0)
    assert dataclasses.replace(run, finished=False).status == "unfinished"


def test_results_follow_from_the_runs_under_every_rule(project):
    project.search({"objectives": "erm,vrex", "search.draws": 4, "search.space.lr": "0.01,0.3"})
    results = project.read("results.csv")
    assert list(results) == [
        "model",
        "objective",
        "selection",
        "split",
        "metric",
        "mean",
        "stderr",
        "n",
    ]
    assert len(results) == 2 * 4 * 4 * 3
    steps = set()
    for rule in RULES:
        project.command("report", f"--workdir={project.workdir}", f"--selection={rule}")
        runs = project.read("runs.csv")
        steps.add(tuple(runs["step"]))
        best = runs.loc[runs.groupby(["objective", "seed"])["selection_score"].idxmin()]
        for row in results[results["selection"] == rule].itertuples():
            values = best.loc[best["objective"] == row.objective, f"{row.split}_{row.metric}"]
            assert (row.mean, row.stderr, row.n) == pytest.approx((values.mean(), values.sem(), 2))
    assert len(steps) > 1


def test_the_terminal_shows_the_chosen_metric_and_the_gap(project):
    project.search()
    shown = project.command("report", f"--workdir={project.workdir}", "--metric=rmse")
    means = project.read("results.csv").query("selection == 'average_out' and metric == 'rmse'")
    inside, outside = means.set_index("split")["mean"][["test_in", "test_out"]]
    gap = re.escape(f"{100 * (outside - inside) / inside:+.1f}%")
    assert re.search(rf"erm .* {inside:.3f} ± .* {outside:.3f} ± .* {gap} +4/4 +0", shown)


@pytest.mark.page
def test_an_objective_whose_runs_all_fail_is_shown_as_such(project):
    shown = project.search(
        {"objectives": "erm,eqrm", "search.space.lr_after_burnin": 1e30, "search.space.burnin": 0}
    )
    assert re.search(r"eqrm +all failed .* 4/4 +4", shown)
    assert "Every run diverged for eqrm" in shown
    statuses = project.read("runs.csv").groupby("objective")["status"].agg(set)
    assert statuses.to_dict() == {"erm": {"done"}, "eqrm": {"diverged"}}
    failed = project.read("results.csv").query("objective == 'eqrm'")
    assert failed["mean"].isna().all()
    assert set(failed["n"]) == {0}


@pytest.mark.page
def test_a_search_in_which_everything_fails_still_reports(project):
    assert "all failed" in project.search({"search.space.lr": 1e30})


def test_mape_is_left_empty_with_its_reason_where_targets_cross_zero(project):
    table = make_table()
    table.assign(y=table["y"] - 50).to_parquet(project.table)
    assert "cross zero" in project.search()
    empty = project.read("results.csv").groupby("metric")["mean"].agg(lambda x: x.isna().mean())
    assert empty.to_dict() == {"mae": 0, "mape": 1, "rmse": 0}


def test_splits_file_points_at_the_rows_used(project):
    project.search()
    splits = pd.read_parquet(project.workdir / "splits.parquet")
    assert list(splits) == ["row", "split", "domain"]
    assert splits["row"].is_unique
    training = splits[splits["split"] == "train"]
    assert list(training["domain"]) == list(make_table()["site"][training["row"]])
