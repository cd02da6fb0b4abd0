import dataclasses
import importlib.util
import json

import catboost
import numpy as np
import pytest
import xgboost

from tests.helpers import column_of, make_table, plan_for, train
from wildtab_jax import api
from wildtab_jax.baselines.interface import Problem
from wildtab_jax.baselines.thresholds import between_cells
from wildtab_jax.core.families import find_family
from wildtab_jax.core.metrics import METRICS
from wildtab_jax.core.target import Target
from wildtab_jax.data.encoding.columns import encode

BASELINES = {name: find_family(name, None, {}) for name in ("ridge", "xgboost", "catboost")}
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
                    predict(run.model, kept, split.inputs) * dataset.target.scale
                    + dataset.target.mean
                )
                assert metrics["mae"][evaluation] == pytest.approx(
                    np.abs(predictions - split.targets).mean(), rel=1e-4
                )


def test_ridge_recovers_a_linear_law():
    table = make_table()
    plan = plan_for(
        {"baselines": "ridge", "search.space.alpha": 1e-9},
        table.assign(y=3 * table["a"] - table["b"]),
    )
    assert all(
        each.record.metrics["test_out"]["mae"][0] < 1e-3 for each in train(plan, []).values()
    )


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
        plan.dataset, splits=shifted, target=Target("y", ["absent", *plan.dataset.target.classes])
    )
    for run, snapshot in train(dataclasses.replace(plan, dataset=dataset), []).items():
        assert run.draw or np.nanmax(snapshot.record.metrics["test_out"]["accuracy"]) > 90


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


TREES = {"trees": 15, "tree_depth": 6, "shrinkage": 0.3, "leaf_l2": 1}
TREES |= {"leaf_weight": 1, "row_share": 0.8, "column_share": 0.8}


def thresholds_on_cells(model, weights, inputs):
    """For each threshold in the stored trees, whether its input has that value in some row."""
    if model == "xgboost":
        stored = json.loads(xgboost.Booster(model_file=bytearray(weights["ubj"])).save_raw("json"))
        fields = ("split_indices", "split_conditions", "left_children")
        splits = {
            (column, value)
            for tree in stored["learner"]["gradient_booster"]["model"]["trees"]
            for column, value, child in zip(*map(tree.get, fields), strict=True)
            if child >= 0
        }
    else:
        borders = catboost.CatBoost().load_model(blob=weights["cbm"].tobytes()).get_borders()
        splits = [(column, value) for column, values in borders.items() for value in values]
    assert splits
    return [np.float32(value) in inputs[:, column] for column, value in splits]


def make_problem(rows, loss="mse"):
    """Whole numbers of many values, readings, a few levels, a flag and a constant."""
    random = np.random.default_rng(0)
    columns = [random.integers(rows, size=rows), random.normal(size=rows).round(3)]
    columns += [random.integers(-5, 0, rows), random.random(rows) < 0.1, np.ones(rows)]
    inputs = np.column_stack(columns).astype(np.float32)
    targets = 4 * inputs[:, 0] / rows + inputs[:, 1:].sum(axis=1) + random.normal(size=rows)
    if loss == "cross_entropy":
        targets = np.digitize(targets, [-1, 1])
        return Problem(inputs, targets, targets, Target("y", "abc"), METRICS["accuracy"], loss, 7)
    return Problem(inputs, targets, targets, Target(), METRICS["mae"], loss, 7)


def test_a_cut_moves_to_the_middle_of_its_gap_or_of_the_next_with_room():
    cells = np.float32([8, 0, 2, 2, 4, np.nextafter(np.float32(4), np.float32(5)), 1024])
    assert between_cells(np.float32([-1, 0, 1.5, 2, 1024, 2000]), cells).tolist() == [1, 512]
    assert between_cells(cells[5:6], cells) == pytest.approx([6])
    assert between_cells(np.float32([1, 2]), np.ones(3, np.float32)).size == 0


def test_thresholds_do_not_give_away_the_cells_around_them():
    cells, others = np.float32([[0.02, 1.13, 2.21], [0.02, 1.07, 2.26]])
    assert between_cells(cells, cells).tolist() == [0.5, 1.75]
    assert between_cells(others, others).tolist() == [0.5, 1.75]


@pytest.mark.parametrize("loss", ["mae", "mse", "cross_entropy"])
def test_xgboost_predicts_training_rows_as_it_would_with_thresholds_on_cells(monkeypatch, loss):
    problem = make_problem(3000, loss)
    moved = BASELINES["xgboost"].fit(problem, TREES)
    monkeypatch.setattr("wildtab_jax.baselines.trees.xgboost_bins", lambda _: None)
    plain = BASELINES["xgboost"].fit(problem, TREES)
    assert all(thresholds_on_cells("xgboost", plain.weights(15), problem.inputs))
    assert not any(thresholds_on_cells("xgboost", moved.weights(15), problem.inputs))
    np.testing.assert_array_equal(*(each.predict(problem.inputs, 15) for each in (moved, plain)))


def test_catboost_keeps_off_the_cells_outside_its_sample_and_predicts_the_same(monkeypatch):
    problem = make_problem(300_000)  # it samples 200,000
    moved = BASELINES["catboost"].fit(problem, TREES)
    start = catboost.CatBoost.__init__
    with monkeypatch.context() as patch:
        patch.setattr(
            catboost.CatBoost,
            "__init__",
            lambda self, params: start(self, {k: params[k] for k in params if "borders" not in k}),
        )
        plain = BASELINES["catboost"].fit(problem, TREES)
    assert any(thresholds_on_cells("catboost", plain.weights(15), problem.inputs))
    assert not any(thresholds_on_cells("catboost", moved.weights(15), problem.inputs))
    np.testing.assert_array_equal(*(each.predict(problem.inputs, 15) for each in (moved, plain)))


@pytest.mark.parametrize("model", ["xgboost", "catboost"])
def test_cells_with_no_number_between_them_are_not_parted(model):
    problem = make_problem(1000)
    problem.inputs[:, 0] = 1 + (problem.inputs[:, 0] // 100) * np.finfo(np.float32).eps
    weights = BASELINES[model].fit(problem, TREES).weights(15)
    assert not any(thresholds_on_cells(model, weights, problem.inputs))


@pytest.mark.parametrize("model", ["xgboost", "catboost"])
def test_no_threshold_in_a_workdir_or_an_export_is_a_training_cell(project, tmp_path, model):
    project.search(SETTINGS | {"baselines": model})
    table = make_table()
    training = table.iloc[api.load(project.workdir).splits.query("split == 'train'")["row"]]
    api.export(project.workdir, tmp_path / "refit", method=model, refit=True, quiet=True)
    for predictor, rows in (
        (api.load_predictor(project.workdir, method=model), training),
        (api.load_predictor(tmp_path / "refit"), table),
    ):
        columns = {name: column_of(rows[name], name) for name in rows}
        inputs, _ = encode(predictor.encodings, columns.__getitem__, np.arange(len(rows)))
        trees = [each.weights for each in predictor.members if each.run.id.model == model]
        assert trees
        assert not any(any(thresholds_on_cells(model, each, inputs)) for each in trees)
