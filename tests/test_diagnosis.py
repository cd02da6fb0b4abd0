"""Why the error rose, on values worked out by hand and on made-up shifts of each kind."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

from tests.helpers import column_of
from wildtab_jax.analysis.shift.batches import sums_by_time, with_batch_stderrs
from wildtab_jax.analysis.shift.diagnosis import diagnose, profile_of
from wildtab_jax.analysis.shift.few_labels import few_labels
from wildtab_jax.analysis.shift.inputs import inputs_of
from wildtab_jax.analysis.shift.movement import Counts, profile_inputs
from wildtab_jax.analysis.shift.promises import promise_of
from wildtab_jax.analysis.shift.reliance import importance
from wildtab_jax.analysis.shift.rows import Rows, Scoring
from wildtab_jax.core.target import Target
from wildtab_jax.data.encoding.calendar import Calendar
from wildtab_jax.data.encoding.inputs import Category, Number
from wildtab_jax.data.encoding.labels import Spelling
from wildtab_jax.data.encoding.quantity import Quantity
from wildtab_jax.data.encoding.times import Time
from wildtab_jax.report import why

MAE, RMSE = Scoring.by("mae"), Scoring.by("rmse")


def numbers(count):
    return [Number(f"x{i}", 0.0, 1.0, False, (-9, 9), Quantity()) for i in range(count)]


def read_back(encoding, values):
    encoded = encoding.encode(column_of(values), np.arange(len(values)))[0].astype(np.float32)
    return {each.name: each.values(encoded) for each in inputs_of([encoding])}


def model(inputs):
    """It relies on x0, less on x1, and not on the rest."""
    return 3 * inputs[:, :1] + inputs[:, 1:2]


def made_up(seed, rows=4000, moved=(0, 0, 0, 0), noise=lambda x: 1, offset=0.0):
    random = np.random.default_rng(seed)
    inputs = (random.normal(size=(rows, 4)) + moved).astype(np.float32)
    targets = model(inputs)[:, 0] + offset + noise(inputs) * random.normal(size=rows)
    sources = pd.Categorical(np.array(list("abcd"))[np.arange(rows) % 4])
    return Rows(inputs, targets, sources, np.arange(rows, dtype=float), model(inputs))


def diagnosed(scoring=MAE, noise=lambda x: 1, **change):
    inputs = inputs_of(numbers(4))
    profile = profile_of(made_up(0), made_up(0), inputs, model, {}, 0)
    parts = {"old rows": made_up(1, noise=noise), "new rows": made_up(2, noise=noise, **change)}
    return diagnose("model", profile, inputs, scoring, np.zeros(1), parts)


def harder_with(column):
    return lambda inputs: np.exp(inputs[:, column] / 2)


def test_encoded_inputs_are_read_back_in_their_own_terms():
    for flags_missing in (False, True):
        number = Number("x", 10.123456, 2.0, flags_missing, (0, 20), Quantity())
        got = read_back(number, [9.0, None, 500.0, -70.0])["x"]
        np.testing.assert_allclose(got, [9, np.nan, 500, -70], rtol=1e-5)
    assert read_back(Number("x", 4.0, 2.0, False, (1, 7), Quantity()), [4.0])["x"] == 4
    labels = Category("x", ["a", "b"], [0.9, 0.1], Spelling())
    np.testing.assert_array_equal(read_back(labels, ["b", "a", "c"])["x"], [1, 0, np.nan])
    calendar = Calendar("x", ["hour", "weekday", "season"], None, Time())
    got = read_back(calendar, pd.to_datetime(["2024-01-01 00:00", "2024-07-20 23:30", None]))
    np.testing.assert_array_equal(list(got.values()), [[0, k, np.nan] for k in (23, 5, 6)])


def test_the_shift_is_the_share_of_rows_that_would_have_to_change():
    training = Rows(np.arange(1, 1001, dtype=np.float32)[:, None] / 200, np.zeros(1000))
    (profile,) = profile_inputs(inputs_of(numbers(1)), training)
    values = training.inputs[:, 0].astype(float)

    def shift(*pieces):
        counts = Counts(profile)
        for each in pieces:
            counts.add(each)
        return counts.move(1000).shift

    assert shift(values[:300], values[300:]) == pytest.approx(0)
    assert shift(values[:500]) == pytest.approx(0.5)
    assert shift(values, np.full(250, np.nan)) == pytest.approx(0.2)
    assert shift(values + 100) == pytest.approx(0.99)
    assert not np.isin(np.float32([*profile.edges, *profile.grid]), training.inputs).any()


def test_a_profile_knows_which_inputs_swing_with_the_period_or_the_source():
    rows = made_up(0)
    rows.inputs[:, 0] = np.where(rows.times < 2000, -1, 1)
    rows.inputs[:, 1] = rows.sources.codes + 1
    by_time, by_source, steady, _ = profile_inputs(inputs_of(numbers(4)), rows)
    assert by_time.by_period[0] == pytest.approx(0.5, abs=0.01) and by_time.by_source < 0.02
    assert by_source.by_source == pytest.approx(0.75, abs=0.01) and by_source.by_period[0] < 0.02
    assert steady.by_period[0] < 0.05 and steady.by_source < 0.05


@pytest.mark.parametrize("count", [4, 500])
def test_importance_is_each_inputs_share_of_a_linear_models_weights(count):
    rows, calls = np.random.default_rng(0).normal(size=(1000, count)), []

    def counted(inputs):
        calls.append(inputs.size)
        return model(inputs)

    shares = importance(counted, inputs_of(numbers(count)), rows)
    assert [shares["x0"], shares["x1"], shares["x2"]] == pytest.approx([0.75, 0.25, 0], abs=0.04)
    assert sum(calls) < 5e6


def test_an_input_that_both_moved_and_matters_comes_first():
    diagnosis = diagnosed(moved=(0, 0.8, 3, 0))
    assert diagnosis.moves[0].name == "x1"
    first, how, idle = why.moved_sentences(diagnosis.profile, diagnosis.moves)
    assert first.endswith("matters is x1.") and how.startswith("x1 averages 0.8")
    assert idle == "The model hardly relies on x2, which also moved."


@pytest.mark.parametrize("scoring", [MAE, RMSE], ids=["mae", "rmse"])
@pytest.mark.parametrize(
    ("change", "share", "said"),
    [
        (
            {"noise": harder_with(0), "moved": (1, 0, 0, 0)},
            0,
            "all of the rise comes from different",
        ),
        (
            {"noise": harder_with(3), "moved": (0, 0, 0, 1)},
            0,
            "all of the rise comes from different",
        ),
        ({"offset": 1.5}, 1, "all of the rise comes from a changed relation"),
        (
            {"offset": 1.5, "moved": (1, 0, 9, 0)},
            1,
            "all of the rise comes from a changed relation",
        ),
    ],
    ids=["inputs", "an unused input", "relation", "relation, with harmless moves"],
)
def test_each_kind_of_shift_is_named(scoring, change, share, said):
    diagnosis = diagnosed(scoring, **change)
    split, (near, far) = diagnosis.decomposition, diagnosis.parts
    assert split.inputs + split.relation == pytest.approx(far.whole.error - near.whole.error)
    assert split.relation / split.rise == pytest.approx(share, abs=0.1)
    assert said in why.kind_sentences(diagnosis)[0]


def test_a_mixed_shift_is_split_as_its_formula_says():
    # The squared error is exp(x0) + offset², so the offset adds 1 and the move e^1.5 - e^0.5.
    split = diagnosed(RMSE, harder_with(0), moved=(1, 0, 0, 0), offset=1.0).decomposition
    assert split.relation / split.rise == pytest.approx(1 / (1 + np.e**1.5 - np.e**0.5), abs=0.06)


def test_rows_that_do_not_overlap_or_whose_error_held_get_no_kind():
    apart = diagnosed(moved=(7, 0, 0, 0), offset=2.0)
    assert apart.decomposition.relation is None
    assert "overlap too little" in why.kind_sentences(apart)[0]
    same = diagnosed()
    assert same.decomposition.overlap > 0.95 and not why.kind_sentences(same)
    assert why.summary(same)[0].endswith("no clear rise.")
    assert why.summary(same)[1].startswith("No input moved")


def test_errors_bias_and_coverage_by_hand():
    predictions = np.array([[1.0], [5], [2], [2]])
    rows = Rows(
        None, np.array([0.0, 2, 3, 3]), None, None, predictions, predictions + np.array([-1, 1])
    )
    scores = RMSE.scores(RMSE.sums(rows, np.array(["a", "a", "b", "b"])))
    np.testing.assert_allclose(scores, [[2, 5**0.5, 2, 1, 0.5], [2, 1, -1, 0, 1]])
    chances = Rows(None, np.array([1, 0]), predictions=np.array([[0.5, 0.5], [0.25, 0.75]]))
    by_rank, by_accuracy = Scoring.by("roc_auc", 1), Scoring.by("accuracy")
    np.testing.assert_allclose(by_rank.errors(chances), np.log([2, 4]))
    np.testing.assert_allclose(by_rank.residuals(chances), [-0.5, 0.75])
    np.testing.assert_allclose(by_accuracy.errors(chances), [100, 100])


def test_rows_that_all_lack_a_rare_class_leave_doubt_about_the_bias():
    scoring = Scoring.by("log_loss", 1)
    rows = Rows(None, np.zeros(10, int), predictions=np.tile([0.9, 0.1], (10, 1)))
    scores = scoring.scores(scoring.sums(rows, np.zeros(10)))
    assert scores[["bias", "bias_stderr"]].iloc[0].tolist() == pytest.approx([0.1, 0.3 / 3])


@pytest.mark.parametrize(
    ("times", "stderr"),
    [
        ([1.0, 1, 2, 2], 2),  # two batches, whose means are 3 and -1
        ([1.0, 2, 1, 2], 2 / 3**0.5),  # both means are 1, so the rows' own figure stands
        ([1.0, 1, np.nan, np.nan], 2),
        (None, 2 / 3**0.5),
    ],
)
def test_the_bias_is_less_sure_where_rows_of_one_time_are_alike(times, stderr):
    residuals, groups = np.array([3.0, 3, -1, -1]), np.zeros(4)
    scores = MAE.scores(MAE.sums(Rows(None, np.zeros(4), predictions=residuals[:, None]), groups))
    by_time = sums_by_time(residuals, groups, times and np.array(times))
    assert with_batch_stderrs(scores, by_time)["bias_stderr"].item() == pytest.approx(stderr)


def test_a_row_that_several_folds_hold_out_is_evidence_only_once():
    rows = made_up(0, rows=100)._replace(positions=np.arange(100))
    assert promise_of(rows.take(np.tile(np.arange(100), 3)), MAE).rows == 100


def test_a_biased_source_is_named_and_a_drift_shows_over_time():
    far = diagnosed(offset=np.where(np.arange(4000) % 4 == 2, 1.0, 0)).parts[-1]
    said = why.bias_sentences(far.whole, far.by_source, Target("y"), 0)
    assert "too low" in said[0] and "“c”, at 0.99" in said[1]
    drifting = diagnosed(offset=np.linspace(0, -6, 4000)).parts[-1]
    biases = [each.bias for each in drifting.by_period]
    np.testing.assert_allclose(biases, np.arange(12) / 2 + 0.25, atol=0.2)
    assert (
        "No source is off"
        in why.bias_sentences(drifting.whole, diagnosed().parts[0].by_source, Target(), 0)[1]
    )


def test_a_few_labels_remove_a_sources_offset_and_come_from_its_earliest_rows():
    # Source a is 2 too low throughout. Source b is right until its 200th row, and then 4 too low.
    times = np.tile(np.arange(300.0)[::-1], 2)
    targets = np.concatenate([np.full(300, 2.0), 4.0 * (times[300:] >= 200)])
    rows = Rows(np.zeros((600, 1)), targets, pd.Categorical(np.repeat(["a", "b"], 300)), times)
    rows = rows._replace(predictions=np.zeros((600, 1)))
    assert dataclasses.astuple(few_labels(rows, MAE)) == (2, 200, [0, 10, 50, 200], [3, 2, 2, 2])
    assert few_labels(rows.take(np.flatnonzero(times < 30)), MAE).labels == [0, 10]
    assert few_labels(rows.take(np.flatnonzero(times < 15)), MAE) is None


def test_a_few_labels_correct_the_shares_of_classes():
    targets = (np.arange(1000) % 10 > 0).astype(int)
    rows = Rows(np.zeros((1000, 1)), targets, predictions=np.full((1000, 2), 0.5))
    errors = few_labels(rows, Scoring.by("log_loss")).errors
    # Ten labels, of which nine have the class, move it to (9 + 5) / (10 + 10).
    assert errors[:2] == pytest.approx([np.log(2), -0.9 * np.log(0.7) - 0.1 * np.log(0.3)])
    assert errors == sorted(errors, reverse=True)


def test_a_promise_tells_unlike_sources_from_luck():
    alike = promise_of(made_up(0), MAE)
    assert alike.error == pytest.approx((2 / np.pi) ** 0.5, rel=0.03) and alike.source_spread < 0.05
    unlike = promise_of(made_up(0, noise=lambda x: 1 + 2 * (np.arange(len(x)) % 2)), MAE)
    assert list(unlike.by_source.values()) == pytest.approx([0.5, 1.5] * 2, rel=0.08)
    assert unlike.source_spread == pytest.approx(np.std([0.5, 1.5] * 2, ddof=1), rel=0.08)


def test_a_promise_knows_that_errors_grow_with_the_prediction():
    predictions = np.arange(1.0, 1001)[:, None]
    promise = promise_of(Rows(None, 1.1 * predictions[:, 0], predictions=predictions), MAE)
    np.testing.assert_allclose(promise.levels, [100.5, 300.5, 500.5, 700.5, 850.5, 950.5])
    np.testing.assert_allclose(promise.by_level, np.divide(promise.levels, 500.5))


def test_a_diagnosis_is_plain_json_and_tells_of_no_source_with_a_row_or_two():
    inputs, rows = inputs_of(numbers(4)), made_up(1, rows=300)
    rows = rows._replace(sources=pd.Categorical(["lone", *["many"] * 299]))
    profile = profile_of(made_up(0), made_up(0), inputs, model, {}, 0)
    diagnosis = diagnose("model", profile, inputs, MAE, np.zeros(1), {"new rows": rows})
    assert "lone" not in json.dumps(dataclasses.asdict(diagnosis), allow_nan=False)
