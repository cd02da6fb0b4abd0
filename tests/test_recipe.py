"""The recipe's parts, against values worked out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from wildtab_jax.core.metrics import METRICS
from wildtab_jax.core.target import Target
from wildtab_jax.members import link
from wildtab_jax.members.problem import apply_linear, make_problem
from wildtab_jax.members.view import Layout, apply_view
from wildtab_jax.predict.calibration import Band, Calibration, Situation
from wildtab_jax.recipe.blend import Evidence, choose_shares
from wildtab_jax.recipe.calibrate import calibrate, interval_scores
from wildtab_jax.recipe.folds import Examples, make_folds

RANDOM = np.random.default_rng


def evidence(predictions, targets, is_known=None, **changes):
    predictions, rows = np.array(predictions, float), len(targets)
    is_known = np.arange(rows) % 2 == 0 if is_known is None else is_known
    found = Evidence(
        predictions.reshape(len(predictions), rows, -1),
        np.array(targets),
        is_known,
        np.arange(rows) % 50,
        *np.zeros((3, rows)),
    )
    return found._replace(**changes)


def layout_of(numbers, sources=0, has_time=False):
    labels = {numbers: sources} if sources else {}
    width = numbers + len(labels) + has_time
    places = np.arange(numbers), np.full(numbers, np.nan)
    return Layout(
        width, *places, labels, numbers if sources else None, (width - 1) * has_time or None
    )


def test_members_are_mixed_so_that_their_errors_cancel():
    predictions = np.repeat([[1], [-3], [50]], 100, axis=1)
    shares = choose_shares(evidence(predictions, np.zeros(100)), Target(), METRICS["mae"])
    np.testing.assert_allclose(shares, [[0.75, 0.25, 0]] * 2, atol=0.04)


def test_new_and_known_sources_each_get_their_own_blend():
    is_known = np.arange(100) < 50
    found = evidence([is_known * 1.0, 1.0 - is_known], np.zeros(100), is_known)
    np.testing.assert_array_equal(choose_shares(found, Target(), METRICS["mae"]), np.eye(2))


def test_a_band_by_hand():
    band = Band([0, 2], [1, 1], [2, 4], [1, 1], by_spread=0.5, growth=3, floor=0)
    # Between the knots; at twice the last one; later; in dispute; and beyond the inputs' range.
    rows = Situation(
        *np.array([[1, 4, 1, 1, 1], [1, 2, 1, 3, 1], [0, 0, 1, 0, 0], [0, 0, 0, 0, 2]])
    )
    np.testing.assert_allclose(band.reaches(rows), [[1, 2, 2, 2, 2], [3, 8, 6, 6, 6]])
    lower, _ = Calibration(bands=[band] * 2, floor=0).bounds(rows, np.ones(5, bool))
    np.testing.assert_allclose(lower, [0, 2, 0, 0, 0])


def test_interval_scores_by_hand():
    scores = interval_scores(np.array([[0, 0, 0], [2, 2, 2]]), np.array([1, -1, 2.5]))
    np.testing.assert_allclose(scores, [2, 22, 12])


def bounds_for(levels, targets, floor=None, is_known=None):
    found = evidence([levels], targets, is_known)
    calibration = calibrate(found, np.ones((2, 1)), Calibration(floor=floor))
    return calibration.bounds(Situation(levels, *np.zeros((3, len(levels)))), found.is_known)


def test_intervals_hold_at_every_level_and_lean_as_the_errors_do():
    levels = RANDOM(0).uniform(1, 10, 20_000)
    targets = levels * RANDOM(1).lognormal(0, 0.4, len(levels))
    lower, upper = bounds_for(levels, targets, floor=0)
    inside = (lower <= targets) & (targets <= upper)
    np.testing.assert_allclose(
        [inside[levels < 3].mean(), inside[levels > 8].mean()], 0.92, atol=0.03
    )
    assert (upper - levels > 1.5 * (levels - lower)).all()


def test_intervals_reach_down_to_a_pile_of_zeros():
    levels = RANDOM(0).uniform(0.5, 2, 5000)
    targets = levels * 3 * (RANDOM(1).random(5000) < 1 / 3) * RANDOM(2).exponential(size=5000)
    lower, upper = bounds_for(levels, targets, floor=0)
    assert not lower.any()
    assert 0.88 < np.mean(targets <= upper) < 0.95


def test_intervals_are_wider_for_new_sources_if_there_were_few_or_none():
    targets, widths = RANDOM(0).normal(size=4000), []
    for sources, is_known in ((400, None), (2, None), (400, np.ones(4000, bool))):
        found = evidence([targets * 0], targets, is_known, sources=np.arange(4000) % sources)
        new, _ = calibrate(found, np.ones((2, 1)), Calibration()).bands
        widths.append(new.above[0])
    assert min(widths[1:]) > 1.15 * widths[0]


def test_overconfident_probabilities_are_softened():
    logits = RANDOM(0).normal(size=20_000)
    targets = (RANDOM(1).logistic(size=len(logits)) < logits).astype(int)
    said = 1 / (1 + np.exp(1.5 * logits[:, None] * [1, -1]))
    calibration = calibrate(evidence([said], targets), np.ones((2, 1)), Calibration())
    np.testing.assert_allclose(calibration.sharpness, 1 / 1.5, rtol=0.08)


@given(rows=st.integers(10, 400), sources=st.integers(1, 9), times=st.integers(1, 30))
def test_a_fold_is_judged_only_on_the_future_and_hides_its_new_sources(rows, sources, times):
    random, layout = RANDOM(rows), layout_of(1, sources, has_time=times > 1)
    codes, moments = random.integers(sources, size=rows), np.sort(random.integers(times, size=rows))
    inputs = np.column_stack([random.random(rows), codes + 1, moments])[:, : layout.width]
    table = Examples(inputs, np.zeros(rows), codes, np.arange(rows))
    for training, held_out in make_folds(table, layout, outputs=1):
        assert len(training) and len(held_out.rows) and not set(training) & set(held_out.rows)
        if np.ptp(moments):
            assert moments[training].max() < moments[held_out.rows].min()
        is_known = np.isin(held_out.sources, codes[training])
        np.testing.assert_array_equal(held_out.inputs[:, 1] > 0, is_known)


def test_a_row_that_was_saved_twice_never_judges_its_twin():
    inputs = np.tile(RANDOM(0).random((200, 2)), (2, 1))
    table = Examples(inputs, np.zeros(400), np.zeros(400, int), np.arange(400))
    for training, held_out in make_folds(table, layout_of(2), outputs=1):
        assert not set(training % 200) & set(held_out.rows % 200)


@given(st.lists(st.floats(0, 1e6), min_size=3, max_size=30), st.sampled_from(["mae", "mse"]))
def test_a_link_can_be_undone(values, loss):
    values = np.round(values, 2)
    fitted, _ = link.fit_link(values, Target(), loss, may_bend=True)
    outputs = fitted.targets(values).astype(float)
    outputs = np.log(np.maximum(outputs, 1e-30)) if fitted.is_log else outputs
    np.testing.assert_allclose(fitted.values(outputs), values, atol=1e-5 * values.max() + 1e-9)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_linear_fit_agrees_with_scikit_learns(classes):
    inputs = RANDOM(0).normal(size=(3000, 3)).astype(np.float32)
    penalty = 3 + 1e-3 * len(inputs)
    if classes:
        values = (inputs[:, :classes] + RANDOM(1).gumbel(size=(3000, classes))).argmax(axis=1)
        model = LogisticRegression(C=1 / penalty).fit(inputs, values)
        expected = model.predict_proba(inputs)
    else:
        values = RANDOM(1).poisson(np.exp(inputs[:, 0] / 2 - 1)).astype(float)
        model = PoissonRegressor(alpha=penalty / len(inputs)).fit(inputs, values / values.mean())
        expected = values.mean() * model.predict(inputs)[:, None]
    target = Target(classes="abc"[:classes])
    problem = make_problem(inputs, values, layout_of(3), target, "mse", may_bend=True)
    outputs = link.as_outputs(
        problem.stored, target, apply_linear(problem.linear(), problem.features)
    )
    np.testing.assert_allclose(target.as_predictions(outputs), expected, atol=0.02)


def test_a_history_finds_the_levels_effects_but_not_a_rows_own_noise():
    codes, noise = RANDOM(0).integers(1000, size=6000), RANDOM(1).normal(size=6000)
    inputs = np.column_stack([RANDOM(2).normal(size=6000), codes + 1]).astype(np.float32)
    effects = RANDOM(3).normal(size=1000)[codes]
    problem = make_problem(inputs, effects + noise, layout_of(1, 1000), Target(), "mse", False)
    assert np.corrcoef(apply_view(problem.view, inputs)[:, -1], effects)[0, 1] > 0.9
    assert abs(np.corrcoef(problem.features[:, -1], noise)[0, 1]) < 0.05
    assert problem.view["history_0"][0] == 0  # a new level


def test_recency_weighs_each_period_alike():
    inputs = np.column_stack([np.ones(8), np.arange(8)]).astype(np.float32)
    problem = make_problem(inputs, np.arange(8.0), layout_of(1, 0, True), Target(), "mse", False)
    np.testing.assert_array_equal(problem.period_sizes(0.5), [8, 4, 2, 1])
    np.testing.assert_allclose(problem.row_weights(0.5), np.array([1, 1, 1, 1, 3, 3, 7, 15]) / 4)
