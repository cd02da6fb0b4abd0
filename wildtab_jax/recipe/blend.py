"""From the members' held-out predictions to their shares, for new and for known sources."""

from typing import NamedTuple

import numpy as np

from wildtab_jax.core.metrics import Metric
from wildtab_jax.core.target import Target
from wildtab_jax.predict.calibration import blend_and_spread

# A member this much worse than the best gets no share for free, though it may still earn one.
_WORTHY = 1.15
_PRIOR_PICKS, _PICKS, _LEAST_SHARE = 6, 10, 0.03
_MOST_ROWS, _LEAST_ROWS = 4000, 30


class Evidence(NamedTuple):
    """How the members did on held-out rows. All but `predictions` is `[row]`.

    Attributes:
        predictions: `[member, row, output]` standardised values or probabilities.
        targets: Standardised, or class indices.
        is_known: Whether the row's source was among those that its members trained on.
    """

    predictions: np.ndarray
    targets: np.ndarray
    is_known: np.ndarray
    sources: np.ndarray
    folds: np.ndarray
    horizons: np.ndarray
    novelties: np.ndarray

    def take(self, rows: np.ndarray) -> "Evidence":
        return Evidence(self.predictions[:, rows], *(each[rows] for each in self[1:]))

    def of_kind(self, is_known: bool) -> np.ndarray:
        """The rows of new or of known sources, or all if there are too few of those."""
        rows = np.flatnonzero(self.is_known == is_known)
        return rows if len(rows) >= _LEAST_ROWS else np.arange(len(self.targets))

    def blended(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The blend and its spread, under `[2, member]` shares."""
        return blend_and_spread(shares[self.is_known.astype(int)].T, self.predictions)


def choose_shares(evidence: Evidence, target: Target, metric: Metric) -> np.ndarray:
    """`[2, member]` shares, for new sources and for known ones."""
    kinds = (evidence.take(_balanced(evidence, is_known)) for is_known in (False, True))
    return np.array([_greedy(each, target, metric) for each in kinds])


def promising(evidence: Evidence, target: Target, metric: Metric, slack: float) -> np.ndarray:
    """`[member]`: whether it has a share, or is within `slack` times the best error of a kind."""
    errors = np.array(
        [
            _errors(own.predictions, own.targets, target, metric)
            for own in (evidence.take(evidence.of_kind(each)) for each in (False, True))
        ]
    )
    is_close = errors <= slack * errors.min(axis=1, keepdims=True)
    return (is_close | (choose_shares(evidence, target, metric) > 0)).any(axis=0)


def _balanced(evidence: Evidence, is_known: bool) -> np.ndarray:
    """Rows of one kind. One large source says little about the next new one, so it is thinned."""
    rows = np.random.RandomState(0).permutation(evidence.of_kind(is_known))
    if not is_known:
        sizes = np.bincount(evidence.sources[rows])
        typical = np.sqrt(len(rows) * sizes[sizes > 0].mean()) / 2
        rows = rows[np.arange(len(rows)) < len(rows) * typical / sizes[evidence.sources[rows]]]
    return rows[:_MOST_ROWS]


def _greedy(evidence: Evidence, target: Target, metric: Metric) -> np.ndarray:
    """Ensemble selection (Caruana et al., 2004), from equal shares among the worthy members."""
    predictions, targets = evidence.predictions, evidence.targets
    errors = _errors(predictions, targets, target, metric)
    is_worthy = errors <= _WORTHY * errors.min()
    picks = _PRIOR_PICKS * is_worthy / is_worthy.sum()
    for _ in range(_PICKS):
        trials = (np.tensordot(picks, predictions, 1) + predictions) / (picks.sum() + 1)
        picks[_errors(trials, targets, target, metric).argmin()] += 1
    picks[picks < _LEAST_SHARE * picks.sum()] = 0
    return picks / picks.sum()


def _errors(
    predictions: np.ndarray, targets: np.ndarray, target: Target, metric: Metric
) -> np.ndarray:
    """For each of some `[member, row, output]` predictions. 0 if the metric cannot be taken."""
    return np.nan_to_num(
        [metric.blend_error(each, targets) for each in target.as_outputs(predictions)]
    )
