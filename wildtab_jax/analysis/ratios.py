"""The verdict's arithmetic: methods' errors over a reference's, with intervals that hold together.

docs/methods.md explains the method, and `experiments/verdict_simulation.py` measures it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from wildtab_jax.analysis.statistics import chances_of_winning

LEVEL = 0.95
# Fewer groups than this say too little about their own spread, and are taken as given.
MIN_GROUPS = 4
# Neighbouring periods share some of their luck. This allows for a correlation of 0.3 between them.
_PERIODS_WIDENING = 1.6**0.5
_SIMULATIONS = 5000
_TINY = 1e-12


class Runs(NamedTuple):
    """One method's runs. A pair is a seed and a draw, which every method's run shares.

    Attributes:
        pairs: `[run]`, each one's index among all the methods' pairs.
        scores: `[fold, run]` validation errors, which are infinite for a run that is unusable.
        errors: `[fold, run, group]` sums of the test rows' errors, by source and then by period.
        draws: How many runs one search chooses among.
    """

    pairs: np.ndarray
    scores: np.ndarray
    errors: np.ndarray
    draws: int


class Ratio(NamedTuple):
    """An error over the reference's.

    Attributes:
        variances: Those of its logarithm, under what could have come out otherwise.
    """

    estimate: float
    low: float
    high: float
    variances: dict[str, float]


class _Spread(NamedTuple):
    """A jackknife's relative deviations, scaled so that their squares sum to the variance."""

    deviations: np.ndarray
    freedom: float


class _Expected(NamedTuple):
    error: float  # summed over the test rows
    spreads: dict[str, _Spread]
    validation: np.ndarray  # the deviations of the winner's validation error, by pair


def expected_error(runs: Runs, sources: int) -> float:
    """The summed test error to expect from one search, going by all these runs."""
    return float(_expect(runs.scores, runs.errors, runs.draws)[:sources].sum())


def compare(
    reference: Runs, rivals: Sequence[Runs], source_rows: np.ndarray, period_rows: np.ndarray
) -> list[Ratio]:
    """Each rival's expected error over the reference's.

    The pairs, the sources and the periods are each taken for a sample. Each is left out in turn,
    and the three variances add.
    """
    pairs = 1 + max(each.pairs.max() for each in (reference, *rivals))
    base, *others = (
        _jackknife(each, pairs, source_rows, period_rows) for each in (reference, *rivals)
    )
    deviations, freedoms, variances = [], [], []
    for other in others:
        parts = {
            name: _Spread(other.spreads[name].deviations - each.deviations, each.freedom)
            for name, each in base.spreads.items()
        }
        # Two methods' runs are two samples, while their sources and periods are one.
        both = _pooled_freedom([other.spreads["runs"], base.spreads["runs"]])
        parts["runs"] = parts["runs"]._replace(freedom=both)
        deviations.append(np.concatenate([each.deviations for each in parts.values()]))
        freedoms.append(_pooled_freedom(list(parts.values())))
        own = {name: float(np.square(each.deviations).sum()) for name, each in parts.items()}
        # What validation can see of a search's luck lies in the draws, which more would even out.
        draws = min(float(np.square(other.validation - base.validation).sum()), own["runs"])
        variances.append({"draws": draws, "seeds": own.pop("runs") - draws, **own})
    logs = np.log([(each.error + _TINY) / (base.error + _TINY) for each in others])
    return joint_intervals(logs, np.array(deviations), np.array(freedoms), variances)


def joint_intervals(
    logs: np.ndarray,
    deviations: np.ndarray,
    freedoms: np.ndarray,
    variances: Sequence[dict[str, float]],
) -> list[Ratio]:
    """Intervals that all hold with chance `LEVEL`, given how their errors go together (Dunnett).

    Args:
        logs: `[method]` logarithms of the ratios.
        deviations: `[method, unit]`, whose products sum to the covariances.
    """
    errors = np.linalg.norm(deviations, axis=1)
    directions = deviations / np.maximum(errors, _TINY)[:, None]
    values, vectors = np.linalg.eigh(directions @ directions.T)
    # This generator's stream is frozen across NumPy versions, so a report never changes.
    normal = np.random.RandomState(0).standard_normal((_SIMULATIONS, len(logs)))
    largest = np.abs(normal @ (vectors * np.sqrt(values.clip(0))).T).max(axis=1)
    level = max(special.ndtr(np.quantile(largest, LEVEL)), (1 + LEVEL) / 2)
    reaches = special.stdtrit(freedoms, level) * errors
    with np.errstate(over="ignore"):
        ends = np.exp([logs, logs - reaches, logs + reaches]).T.tolist()
    return [
        Ratio(estimate, low, high, own)
        for (estimate, low, high), own in zip(ends, variances, strict=True)
    ]


def _expect(scores: np.ndarray, values: np.ndarray, draws: int) -> np.ndarray:
    """Sums over folds what the winner of `draws` runs, taken without replacement, would have."""
    chances = chances_of_winning(scores.shape[1], min(draws, scores.shape[1]), replacement=False)[
        -1
    ]
    total = np.zeros(values.shape[2:])
    for own, each in zip(scores, values, strict=True):
        order = np.argsort(own, kind="stable")[: np.isfinite(own).sum()]
        total += chances[: len(order)] @ each[order] / max(chances[: len(order)].sum(), _TINY)
    return total


def _jackknife(
    runs: Runs, pairs: int, source_rows: np.ndarray, period_rows: np.ndarray
) -> _Expected:
    by_group = _expect(runs.scores, runs.errors, runs.draws)
    by_source, by_period = np.split(by_group, [len(source_rows)])
    error, count = by_source.sum(), len(runs.pairs)
    both = np.stack([runs.errors[..., : len(source_rows)].sum(axis=2), runs.scores], axis=2)
    by_pair = np.zeros((pairs, 2))
    if count > 1:
        left_out = _without_each(runs.scores, both, runs.draws)
        by_pair[runs.pairs] = _deviations(left_out) / (
            abs(_expect(runs.scores, both, runs.draws)) + _TINY
        )
    # The winners count as this many runs.
    chances = chances_of_winning(count, min(runs.draws, count), replacement=False)[-1]
    spreads = {"runs": _Spread(by_pair[:, 0], max(1 / np.square(chances).sum() - 1, 1))}
    for name, sums, rows, widening in (
        ("sources", by_source, source_rows, 1),
        ("periods", by_period, period_rows, _PERIODS_WIDENING),
    ):
        sums, rows = sums[rows > 0], rows[rows > 0].astype(np.float64)
        if len(rows) >= MIN_GROUPS:
            left_out = (error - sums) / (1 - rows / rows.sum())
            effective = rows.sum() ** 2 / np.square(rows).sum()  # unequal groups count as fewer
            deviations = _deviations(left_out) / (error + _TINY)
            spreads[name] = _Spread(widening * deviations, max(effective - 1, 1))
    return _Expected(float(error), spreads, by_pair[:, 1])


def _without_each(scores: np.ndarray, values: np.ndarray, draws: int) -> np.ndarray:
    """`[run, value]`: `_expect` with each run left out, in time that grows only as the runs do."""
    count = scores.shape[1]
    chances = chances_of_winning(count - 1, min(draws, count - 1), replacement=False)[-1]
    total = np.zeros(values.shape[1:])
    for own, each in zip(scores, values, strict=True):
        order = np.argsort(own, kind="stable")
        usable = np.isfinite(own[order])[:, None]
        ranked = np.hstack([np.where(usable, each[order], 0), usable])
        # The runs above the one left out keep their places, and those below move up by one.
        above = np.cumsum(chances[:, None] * ranked[:-1], axis=0)
        below = np.cumsum((chances[:, None] * ranked[1:])[::-1], axis=0)[::-1]
        sums = np.pad(above, [(1, 0), (0, 0)]) + np.pad(below, [(0, 1), (0, 0)])
        total[order] += sums[:, :-1] / np.maximum(sums[:, -1:], _TINY)
    return total


def _deviations(left_out: np.ndarray) -> np.ndarray:
    return (left_out.mean(axis=0) - left_out) * np.sqrt(1 - 1 / len(left_out))


def _pooled_freedom(parts: Sequence[_Spread]) -> float:
    """Satterthwaite's, with each variance at an upper confidence bound.

    Four sources that agree by luck must not hand the degrees of freedom to the other parts.
    """
    variances = np.array([np.square(each.deviations).sum() for each in parts]) + _TINY**2
    freedoms = np.array([each.freedom for each in parts])
    bounds = variances * freedoms / special.chdtri(freedoms, 0.9)
    return float(bounds.sum() ** 2 / (bounds**2 / freedoms).sum())
