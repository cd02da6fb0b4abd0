"""The metrics against scikit-learn's, and what choosing one changes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as theirs

from tests.helpers import ROLES, SMALL, make_table, plan_for
from wildtab_jax import api
from wildtab_jax.core import metrics
from wildtab_jax.core.metrics import METRICS, Metric
from wildtab_jax.report import classes

SETTINGS = SMALL | {"search.space.lr": 0.02, "train.steps": 200, "baselines": "constant,ridge"}
TABLE = make_table(8000)
RARE = TABLE.assign(
    y=np.where(TABLE["y"] + np.random.default_rng(0).normal(0, 4, 8000) > 64, "late", "on time")
)


def compare(table, folder, **settings):
    return api.compare(table, **ROLES, workdir=folder, settings=SETTINGS | settings, quiet=True)


def held_out(report, table, **choice):
    rows = table.iloc[report.splits.query("split == 'test_out'")["row"]]
    return api.load_predictor(report.workdir, **choice).predict(rows)


@given(seed=st.integers(0, 999), count=st.integers(2, 5), spread=st.sampled_from([0.1, 1, 4]))
def test_class_metrics_are_scikit_learns(seed, count, spread):
    random = np.random.default_rng(seed)
    targets = random.integers(count, size=500)
    logits = spread * (random.normal(size=(500, count)) / 2 + np.eye(count)[targets])
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    area = theirs.roc_auc_score(
        targets, chances[:, 1] if count == 2 else chances, multi_class="ovr"
    )
    assert METRICS["roc_auc"].blend_error(logits, targets) == pytest.approx(1 - area, abs=1e-3)
    assert METRICS["log_loss"].blend_error(logits, targets) == pytest.approx(
        theirs.log_loss(targets, chances)
    )


def test_each_groups_share_of_the_area_is_what_leaving_it_out_would_change():
    counts = np.random.default_rng(0).poisson(
        np.linspace([3, 0.1], [0.1, 3], 20).T, (200, 1, 2, 20)
    )
    shares, rows = metrics.ranking_errors(counts), counts.sum(axis=(1, 2, 3))
    without = [metrics.ranking_errors(np.delete(counts, group, 0)).sum() for group in range(9)]
    np.testing.assert_allclose(shares.sum() - without, shares[:9], atol=0.02 * shares.std())
    assert 0 < shares.sum() / rows.sum() < 0.5


@pytest.mark.parametrize(
    ("y", "settings", "task", "metric", "loss"),
    [
        (TABLE["y"], {}, "regression", "mae", "mae"),
        (TABLE["y"], {"metric": "RMSE"}, "regression", "rmse", "mse"),
        (TABLE["y"], {"metric": "rmse", "train.loss": "mae"}, "regression", "rmse", "mae"),
        (TABLE["a"].clip(0), {}, "regression", "rmse", "mse"),
        (TABLE["a"].clip(-1) + 1, {}, "regression", "mae", "mae"),
        ((TABLE["a"] > 1) * 1, {}, "classification", "log_loss", "cross_entropy"),
        ((TABLE["a"] > 1) * 1, {"data.task": "regression"}, "regression", "rmse", "mse"),
        (TABLE["a"] > 1, {"metric": "roc-auc"}, "classification", "roc_auc", "cross_entropy"),
        (TABLE["kind"], {}, "classification", "log_loss", "cross_entropy"),
        (TABLE["a"].round(), {"metric": "accuracy"}, "classification", "accuracy", "cross_entropy"),
    ],
)
def test_the_task_metric_and_loss_follow_from_the_table_and_each_other(
    y, settings, task, metric, loss
):
    plan = plan_for(settings, TABLE.assign(y=y))
    assert (plan.config.data.task, plan.metric.name, plan.loss) == (task, metric, loss)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "mape"}, "metric must be one of mae, rmse, accuracy"),
        ({"metric": "mae", "data.task": "classification"}, "not for data.task"),
        ({"metric": "log_loss", "train.loss": "mse"}, "train.loss is for regression"),
    ],
)
def test_a_metric_that_does_not_fit_is_refused(settings, message):
    with pytest.raises(api.UserError, match=message):
        plan_for(settings)


@pytest.mark.parametrize("metric", ["log_loss", "roc_auc"])
def test_a_rare_class_is_judged_by_its_probabilities_beside_a_constant(tmp_path, metric):
    report = compare(
        RARE, tmp_path, recommend=True, **({"metric": metric} if metric == "roc_auc" else {})
    )
    out = held_out(report, RARE)
    late, chances = out["y"] == "late", out["probability_late"]
    assert 0.02 < late.mean() < 0.08 and report.metric == metric
    scores = report.predictor.scores
    assert scores["test_out_log_loss"] == pytest.approx(theirs.log_loss(late, chances), rel=1e-4)
    assert scores["test_out_roc_auc"] == pytest.approx(
        theirs.roc_auc_score(late, chances), abs=1e-3
    )
    assert report.verdict["difference"]["constant"] == pytest.approx(
        abs(report.scores["test_out"]["constant"] - report.scores["test_out"]["erm"]), rel=0.3
    )
    assert "hardly" not in repr(report)

    curves = classes.class_curves(report._results, "average_out")
    at_a_tenth = classes.by_threshold(curves.counts["late"]).loc[0.1]
    assert at_a_tenth["precision"] == pytest.approx(late[chances > 0.1].mean(), abs=0.02)
    assert at_a_tenth["recall"] == pytest.approx((chances[late] > 0.1).mean(), abs=0.05)
    assert {"calibration", "thresholds"} <= report.figures.keys()
    assert "Probabilities and thresholds" in (tmp_path / "report.html").read_text()


def test_rmse_changes_the_loss_the_selection_the_blend_and_the_verdict(tmp_path):
    skewed = TABLE.assign(y=np.random.default_rng(0).poisson(np.exp(TABLE["a"] - 1)))
    report = compare(skewed, tmp_path, recommend=True)
    out = held_out(report, skewed)
    assert (report.metric, report.predictor.estimates) == ("rmse", "mean")
    assert out["prediction"].sum() == pytest.approx(out["y"].sum(), rel=0.2)
    run = report.runs.query("model == 'ridge'").iloc[0]
    rows = report.splits.query("split == 'valid_out'")
    ridge = api.load_predictor(tmp_path, method="ridge", seed=0, draw=0).predict(
        skewed.iloc[rows["row"]]
    )
    by_domain = ridge.eval("(prediction - y) ** 2").groupby(rows["domain"].to_numpy()).mean() ** 0.5
    assert run["selection_score"] == pytest.approx(by_domain.mean(), rel=1e-4)
    errors = report.scores["test_out"]
    assert report.verdict["difference"]["constant"] == pytest.approx(
        errors["constant"] - errors["erm"], rel=0.2
    )


@pytest.mark.parametrize(("metric", "summary"), [("mae", np.median), ("rmse", np.mean)])
def test_the_constant_suits_the_metric_and_noise_is_said_not_to_beat_it(tmp_path, metric, summary):
    noise = TABLE.assign(y=np.random.default_rng(0).exponential(size=8000))
    report = compare(noise, tmp_path, metric=metric)
    training = noise["y"].iloc[report.splits.query("split == 'train'")["row"]]
    predicted = held_out(report, noise, method="constant")["prediction"]
    np.testing.assert_allclose(predicted, summary(training), rtol=1e-5)
    assert "a constant out of domain" in repr(report)
    assert (
        report.runs["model"] == "constant"
    ).sum() == 2  # one for each seed, with nothing to draw


def test_a_new_metric_takes_only_its_registration(tmp_path, monkeypatch):
    def cubed(outputs, targets, relative):
        return abs(outputs[:, 0] - targets) ** 3

    monkeypatch.setitem(
        METRICS, "cubic", Metric("cubic", "cubic", "regression", cubed, "mse", power=3)
    )
    report = compare(TABLE, tmp_path, metric="cubic", recommend=True)
    out = held_out(report, TABLE)
    expected = ((out["prediction"] - out["y"]).abs() ** 3).mean() ** (1 / 3)
    assert report.scores["test_out"]["recommended"] == pytest.approx(expected, rel=1e-4)
    assert "cubic" in set(pd.read_csv(tmp_path / "results.csv")["metric"])
