"""What kind of shift a rise in error comes from (Cai, Namkoong and Yadlowsky, 2023).

Both sets of rows are weighted towards the inputs that they share, which have the density
pq / (p + q). What then remains of the rise lies between rows with like inputs, so the relation
between inputs and target has changed. The rest comes from the inputs being different.

The weights are a logistic regression's. Those balance the mean of every feature exactly (Li,
Morgan and Zaslavsky, 2018), so they need no rows held out from their fit.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from wildtab_jax.analysis.shift.inputs import Input
from wildtab_jax.analysis.shift.rows import Rows, Scoring
from wildtab_jax.store.diagnosis import Decomposition

_LEAST_OVERLAP, _LEAST_SHARED_ROWS, _MOST_ROWS = 0.1, 30, 10_000
_LEAST_IMPORTANCE, _MOST_RELIED_ON, _MOST_NOISY, _MOST_PAIRED = 0.01, 10, 4, 4
_KNOTS, _MOST_LEVELS, _ROWS_PER_FEATURE, _NOISY_ROWS = 7, 12, 8, 2000


def decompose(
    near: Rows,
    far: Rows,
    scoring: Scoring,
    inputs: Sequence[Input],
    importance: Mapping[str, float],
) -> Decomposition:
    """Splits the rise in error from the `near` rows to the `far` ones. Both have predictions."""
    wholes = [scoring.errors(near), scoring.errors(far)]
    before, after = (float(each.mean()) for each in wholes)
    rise = float(scoring.metric.error(after) - scoring.metric.error(before))
    # Squared errors add up and RMSEs do not, so their parts are scaled to sum to the rise.
    scale = rise / (after - before) if after != before else 1.0
    stderr = scale * float(np.sqrt(sum(each.var() / len(each) for each in wholes)))

    sets = near.sample(_MOST_ROWS), far.sample(_MOST_ROWS)
    errors = [scoring.errors(each) for each in sets]
    is_far = np.repeat([False, True], [len(each) for each in errors])
    features = _features(sets, errors, _relied_on(inputs, importance), inputs)
    model = LogisticRegression(C=10, class_weight="balanced", solver="newton-cholesky")
    chances = model.fit(features, is_far).predict_proba(features)[:, 1]
    weights = chances[~is_far], 1 - chances[is_far]
    overlap = min(float(sum(each.mean() for each in weights)), 1.0)
    shared_rows = min(each.sum() ** 2 / (each**2).sum() for each in weights)
    if overlap < _LEAST_OVERLAP or shared_rows < _LEAST_SHARED_ROWS:
        return Decomposition(rise, stderr, overlap, None, None, None)

    # Each weighting is taken as a change to its whole set's mean, which cancels the sample's luck.
    shares = [each / each.sum() for each in weights]
    deviations = [each - each.mean() for each in errors]
    from_inputs = scale * float(shares[0] @ deviations[0] - shares[1] @ deviations[1])
    # By the delta method. Luck that moves the rise and its part alike leaves their ratio alone.
    ratio = 1 - from_inputs / (rise or np.inf)
    terms = [(own - ratio / len(own)) * each for own, each in zip(shares, deviations, strict=True)]
    doubt = scale * float(np.linalg.norm(np.concatenate(terms))) / (abs(rise) or np.inf)
    return Decomposition(rise, stderr, overlap, from_inputs, rise - from_inputs, doubt)


def _relied_on(inputs: Sequence[Input], importance: Mapping[str, float]) -> list[Input]:
    ranked = sorted(inputs, key=lambda each: -importance[each.name])[:_MOST_RELIED_ON]
    return [each for each in ranked if importance[each.name] >= _LEAST_IMPORTANCE]


def _features(
    sets: Sequence[Rows],
    errors: Sequence[np.ndarray],
    relied_on: list[Input],
    inputs: Sequence[Input],
) -> np.ndarray:
    """Of what bears on the error. Any other input could only make the overlap look smaller."""

    def values(each: Input) -> np.ndarray:
        return np.concatenate([each.values(rows.inputs) for rows in sets])

    room = min(map(len, errors)) / _ROWS_PER_FEATURE
    knots = int(np.clip(room / 10, 3, _KNOTS))
    predictions = np.concatenate([np.asarray(rows.predictions) for rows in sets])
    level = predictions[:, 0] if predictions.shape[1] <= 2 else predictions.max(axis=1)
    chosen = {
        each.name: each for each in (*relied_on[:2], *_noisy(sets, inputs, errors), *relied_on)
    }
    blocks = [
        _spline(level, knots),
        *(
            _indicators(values(each)) if each.levels else _spline(values(each), knots)
            for each in chosen.values()
        ),
    ]
    numbers = [_ranks(values(each)) - 0.5 for each in relied_on if not each.levels][:_MOST_PAIRED]
    blocks += [np.nan_to_num(4 * a * b)[:, None] for a, b in itertools.combinations(numbers, 2)]
    # With too many features for their rows, any two sets can be told apart.
    fitting = int((np.cumsum([each.shape[1] for each in blocks]) <= room).sum())
    return np.hstack(blocks[: max(fitting, 2)])


def _noisy(
    sets: Sequence[Rows], inputs: Sequence[Input], errors: Sequence[np.ndarray]
) -> list[Input]:
    """The inputs that go with the size of the error in both sets, whether the model uses them."""
    scores = np.full(len(inputs), np.inf)
    for rows, own in zip(sets, errors, strict=True):
        some = np.random.default_rng(0).permutation(len(own))[:_NOISY_ROWS]
        encoded, ranks = rows.inputs[some], _ranks(own[some])
        found = [_explains(each.values(encoded), bool(each.levels), ranks) for each in inputs]
        scores = np.minimum(scores, found)
    return [inputs[index] for index in np.argsort(-scores)[:_MOST_NOISY] if scores[index] > 3]


def _explains(values: np.ndarray, are_labels: bool, ranks: np.ndarray) -> float:
    """An analysis of variance over the input's levels or fifths, in standard errors."""
    groups = np.nan_to_num(values if are_labels else np.floor(5 * _ranks(values)), nan=-1) + 1
    rows, sums = (np.bincount(groups.astype(int), each) for each in (None, ranks - ranks.mean()))
    between, freedom = (sums[rows > 0] ** 2 / rows[rows > 0]).sum(), (rows > 0).sum() - 1
    return float((between / (ranks.var() or 1) - freedom) / np.sqrt(2 * max(freedom, 1)))


def _indicators(levels: np.ndarray) -> np.ndarray:
    """`[row, feature]`, of the commonest."""
    common = pd.Series(levels).value_counts().index[:_MOST_LEVELS].to_numpy()
    return (levels[:, None] == common).astype(np.float64)


def _spline(values: np.ndarray, knots: int) -> np.ndarray:
    """`[row, knot]`, linear in the ranks. NaN gives zeros."""
    places = _ranks(values)[:, None] * (knots - 1)
    return np.nan_to_num(np.maximum(1 - np.abs(places - np.arange(knots)), 0))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Between 0 and 1, with NaN for NaN."""
    ranks = pd.Series(values).rank()
    return ((ranks - 0.5) / max(ranks.count(), 1)).to_numpy()
