import dataclasses
import importlib.util

import catboost
import numpy as np
import pytest
import xgboost

from tests.helpers import make_table, plan_for, train
from wildtab_jax.baselines import BASELINES
from wildtab_jax.records import BASELINE_NAMES

SETTINGS = {
    "baselines": "ridge,xgboost,catboost",
    "search.space.trees": 40,
    "search.baseline_draws": 2,
}


def predict(model, weights, inputs):
    """From the stored weights, through each library's own loader."""
    if model == "ridge":
        return inputs @ weights["kernel"][:, 0] + weights["bias"]
    if model == "xgboost":
        return xgboost.Booster(model_file=bytearray(weights["ubj"])).inplace_predict(inputs)
    return catboost.CatBoost().load_model(blob=weights["cbm"].tobytes()).predict(inputs)


def test_the_names_are_those_that_records_know():
    assert tuple(BASELINES) == BASELINE_NAMES


def test_stored_weights_give_the_recorded_scores_and_a_rerun_the_same():
    plan = plan_for(SETTINGS | {"search.space.shrinkage": 0.8})
    dataset, snapshots, again = plan.dataset, train(plan, []), train(plan, [])
    assert len(snapshots) == 12
    assert any(min(each.weights) < 3 for run, each in snapshots.items() if run.model != "ridge")
    for run, (record, weights, _) in snapshots.items():
        np.testing.assert_equal(vars(again[run].record), vars(record))
        for evaluation, kept in weights.items():
            for name, metrics in record.metrics.items():
                split = dataset.splits[name]
                predictions = (
                    predict(run.model, kept, split.inputs) * dataset.target_scale
                    + dataset.target_mean
                )
                assert metrics[evaluation, 0] == pytest.approx(
                    np.abs(predictions - split.targets).mean(), rel=1e-4
                )


def test_ridge_recovers_a_linear_law():
    table = make_table()
    plan = plan_for(
        {"baselines": "ridge", "search.space.alpha": 1e-9},
        table.assign(y=3 * table["a"] - table["b"]),
    )
    assert all(each.record.metrics["test_out"][0, 0] < 1e-3 for each in train(plan, []).values())


@pytest.mark.parametrize("classes", [2, 3])
def test_baselines_classify_even_when_training_lacks_a_class(classes):
    table = make_table()
    plan = plan_for(
        SETTINGS | {"data.task": "classification"},
        table.assign(y=np.digitize(table["a"], [0, 1][: classes - 1])),
    )
    shifted = {
        name: split._replace(targets=split.targets + 1)
        for name, split in plan.dataset.splits.items()
    }
    dataset = dataclasses.replace(
        plan.dataset, splits=shifted, classes=["absent", *plan.dataset.classes]
    )
    for run, snapshot in train(dataclasses.replace(plan, dataset=dataset), []).items():
        assert run.draw or np.nanmax(snapshot.record.metrics["test_out"]) > 90


def test_baselines_join_a_workdir_under_every_rule(project):
    project.search()
    assert "Training 12 of 16" in project.search(SETTINGS)
    results = project.read("results.csv")
    assert results.groupby(["model", "objective"])["mean"].count().to_dict() == {
        (model, "erm"): 48 for model in ("mlp", *BASELINES)
    }
    assert "search.space.trees was" in project.search(SETTINGS | {"search.space.trees": 41}, code=2)


def test_a_missing_extra_is_reported_before_training(project, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if name == "catboost" else find(name, *rest),
    )
    assert "pip install catboost" in project.search({"baselines": "catboost"}, code=2)
    assert not project.workdir.exists()


def test_larger_tables_get_fewer_baseline_draws():
    settings = {"baselines": "xgboost", "search.draws": 20, "train.steps": 400}
    assert [plan_for(settings, make_table(rows)).draws["xgboost"] for rows in (3000, 100_000)] == [
        8,
        1,
    ]
