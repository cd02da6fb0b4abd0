import json

import numpy as np
import pandas as pd
import pytest

from tests.helpers import make_table
from wildtab_jax import api
from wildtab_jax.core.metrics import METRICS
from wildtab_jax.core.target import Target
from wildtab_jax.recipe import blend

SETTINGS = {"recommend": True, "baselines": "ridge,xgboost", "search.space.trees": 8}
SETTINGS |= {"search.draws": 3, "search.space.lr": "0.003,0.03"}


def evidence(predictions, families=None, targets=None, **changes):
    predictions = np.asarray(predictions, float)[:, :, None]
    runs, rows, _ = predictions.shape
    known = blend.Evidence(
        predictions,
        np.arange(runs) if families is None else np.array(families),
        np.ones(runs),
        np.zeros(rows) if targets is None else np.array(targets, float),
        np.zeros(rows, int),
        np.arange(rows) * 4 // rows,
        has_time=False,
        target=Target(),
        metric=METRICS["mae"],
    )
    return known._replace(**changes)


def test_families_are_mixed_so_that_their_errors_cancel():
    mixed = blend.choose(evidence([[1] * 4, [-3] * 4, [50] * 4]))
    np.testing.assert_allclose(mixed.shares, [0.75, 0.25, 0])


def test_the_best_fifth_of_a_family_is_judged_on_both_validation_splits():
    out_of_domain, in_domain = np.array([1.0, 2, 3, *[5] * 7]), np.array([9.0, *[1] * 9])
    known = evidence(np.tile(out_of_domain[:, None], 4), [0] * 10, in_domain_errors=in_domain)
    np.testing.assert_allclose(blend.choose(known).shares, [0, 0.5, 0.5, *[0] * 7])


@pytest.mark.parametrize(
    ("targets", "has_time", "offset"),
    [
        ([3, 2, 4, 5], True, 2),
        ([-3, -1, -4, -5], True, -1),
        ([3, -1, 4, 5], True, 0),
        ([3] * 4, False, 0),
    ],
)
def test_only_a_bias_that_every_quarter_shows_is_removed(targets, has_time, offset):
    assert blend.choose(evidence([[0] * 4], targets=targets, has_time=has_time)).offset == offset


def test_cross_fitting_hides_each_row_from_the_blend_that_predicts_it():
    # Among many runs of pure noise, some will suit any rows that are allowed to choose them.
    random = np.random.default_rng(0)
    known = evidence(random.normal(size=(300, 16)), targets=random.normal(size=16))
    chosen, unchosen = blend.choose(known).predict(known.predictions), blend.cross_fitted(known)
    assert (
        np.abs(unchosen[:, 0] - known.targets).mean()
        > 2 * np.abs(chosen[:, 0] - known.targets).mean()
    )
    moved = known._replace(targets=known.targets + 9 * (known.quarters == 1))
    np.testing.assert_array_equal(blend.cross_fitted(moved)[4:8], unchosen[4:8])


def test_intervals_cover_nine_in_ten_at_every_level():
    random = np.random.default_rng(0)
    levels = random.uniform(0, 10, (2, 20_000))
    targets = levels + (1 + levels / 2) * random.normal(size=levels.shape)
    radius = blend.calibrate(levels[0], targets[0], floor=0)
    inside = np.abs(targets[1] - levels[1]) <= radius.at(levels[1])
    np.testing.assert_allclose(
        [inside[levels[1] < 2].mean(), inside[levels[1] > 8].mean()], 0.9, atol=0.02
    )


def test_it_is_a_row_of_its_own_and_leaves_the_papers_rows_alone(project):
    project.search(SETTINGS | {"recommend": False})
    before = project.read("results.csv")
    printed = project.search(SETTINGS)
    assert "Training 3 of" in printed and "intervals cover" in printed
    after = project.read("results.csv")
    pd.testing.assert_frame_equal(after.query("model != 'recommended'"), before, check_exact=True)
    assert set(after.query("model == 'recommended'")["n"]) == {1}
    report = api.load(project.workdir)
    scores = report.scores["test_out"]
    difference, ratio = report.verdict.loc["recommended", ["difference", "ratio"]]
    assert difference == pytest.approx(scores["recommended"] * (1 - 1 / ratio), abs=1e-5)
    assert scores["recommended"] < 1.3  # the noise alone gives about 1.1
    assert 0.8 < np.average(report.coverage["coverage"], weights=report.coverage["rows"]) < 0.98

    project.search(SETTINGS | {"recommend": False, "search.draws": 4})
    assert "recommended" not in set(project.read("results.csv")["model"])


def test_no_test_or_unused_row_has_any_say(project):
    project.search(SETTINGS)
    first, table = api.load(project.workdir), make_table()
    seen = first.splits.query("not split.str.startswith('test')")["row"]
    table.loc[~table.index.isin(seen), ["a", "y"]] *= -3
    table.to_parquet(project.table)
    project.workdir = project.workdir.with_name("changed")
    project.search(SETTINGS)
    second = api.load(project.workdir)
    assert second.scores["test_out"]["recommended"] > 10 * first.scores["test_out"]["recommended"]
    pd.testing.assert_frame_equal(
        *(each.predictor.predict(table) for each in (first, second)), check_exact=True
    )


def test_damaged_weights_are_trained_again_and_a_damaged_predictor_is_rebuilt(project):
    project.search(SETTINGS)
    description = project.workdir / "recommended/predictor.json"
    expected = json.loads(description.read_text())
    (project.workdir / "recommended/weights.npz").write_bytes(b"PK")
    for chunk in project.workdir.glob("checkpoints/*/arrays/float32/c/0"):
        chunk.write_bytes(b"")
    assert "Training" in project.search(SETTINGS)
    assert json.loads(description.read_text()) == expected
    project.search(SETTINGS)  # finds the damaged shard superseded
    assert len(list(project.workdir.glob("checkpoints/*"))) == 1


def test_with_every_run_diverged_there_is_no_recommendation(project):
    assert "Every run diverged" in project.search({"recommend": True, "search.space.lr": 1e30})
    assert not (project.workdir / "recommended").exists()
