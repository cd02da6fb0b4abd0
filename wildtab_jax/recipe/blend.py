"""From runs' predictions on valid_out to one blend of them, and the width of its intervals.

docs/recommended.md says what each step earns.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from wildtab_jax.core.metrics import Metric
from wildtab_jax.core.records import COVERAGE
from wildtab_jax.core.target import Target
from wildtab_jax.predict.predictor import Radius

# Stored with what it builds. Version 1 blended by MAE or the Brier score, whatever the metric.
VERSION = 2

_BEST_SHARE, _MOST_OF_A_FAMILY = 0.2, 15
_GREEDY_PICKS = 20
_LEAST_QUARTERS = 3
_CROSS_FITS, _LEAST_DOMAINS = 5, 4
_LEAST_BASE = 0.25  # of the mean error, so that no interval shrinks to nothing


class Evidence(NamedTuple):
    """What is known of the candidate runs. Targets are standardised, or class indices."""

    predictions: np.ndarray  # [run, row, output], values or probabilities
    families: np.ndarray  # [run]
    in_domain_errors: np.ndarray  # [run]
    targets: np.ndarray  # [row]
    domains: np.ndarray  # [row]
    quarters: np.ndarray  # [row], blocks of time, or failing that of row order
    has_time: bool
    target: Target
    metric: Metric

    def errors(self, predictions: np.ndarray) -> np.ndarray:
        """What a blend lowers, for each of some `[run, row, output]` predictions."""
        outputs = self.target.as_outputs(predictions)
        return np.array([self.metric.blend_error(each, self.targets) for each in outputs])

    def take(self, rows: np.ndarray) -> "Evidence":
        return self._replace(
            predictions=self.predictions[:, rows],
            targets=self.targets[rows],
            domains=self.domains[rows],
            quarters=self.quarters[rows],
        )


class Blend(NamedTuple):
    shares: np.ndarray  # [run], summing to 1
    offset: float

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return np.tensordot(self.shares, predictions, 1) + self.offset


def choose(evidence: Evidence) -> Blend:
    """Averages the best of each family, mixes the families, and removes a lasting bias."""
    families = [
        _best_of(evidence, np.flatnonzero(evidence.families == each))
        for each in np.unique(evidence.families)
    ]
    averages = np.tensordot(families, evidence.predictions, 1)
    blend = Blend(_greedy_shares(averages, evidence) @ np.array(families), 0.0)
    if evidence.target.classes or not evidence.has_time:
        return blend
    residuals = evidence.targets - blend.predict(evidence.predictions)[:, 0]
    return blend._replace(offset=_lasting_bias(residuals, evidence))


def cross_fitted(evidence: Evidence) -> np.ndarray:
    """`[row, output]` predictions, each from a blend chosen without its source or its period."""
    by_domain = len(np.unique(evidence.domains)) >= _LEAST_DOMAINS
    groups = evidence.domains if by_domain else evidence.quarters
    if len(np.unique(groups)) < 2:
        groups = np.arange(len(groups))
    groups = np.unique(groups, return_inverse=True)[1] % _CROSS_FITS
    predictions = np.empty(evidence.predictions.shape[1:])
    for group in np.unique(groups):
        blend = choose(evidence.take(groups != group))
        predictions[groups == group] = blend.predict(evidence.predictions[:, groups == group])
    return predictions


def calibrate(predictions: np.ndarray, targets: np.ndarray, floor: float) -> Radius:
    """A conformal radius, which grows with the prediction if the errors do."""
    errors, levels = np.abs(predictions - targets), np.maximum(predictions - floor, 0)
    base, slope = nnls(np.column_stack([np.ones_like(levels), levels]), errors)[0]
    base = max(base, _LEAST_BASE * errors.mean(), np.finfo(np.float32).tiny)
    rank = min(1, COVERAGE * (1 + 1 / len(errors)))
    factor = np.quantile(errors / (base + slope * levels), rank, method="inverted_cdf")
    return Radius(float(factor * base), float(factor * slope), floor)


def _best_of(evidence: Evidence, family: np.ndarray) -> np.ndarray:
    """`[run]` equal shares. One held-out split is easily overfitted, so both have a say."""
    errors = (
        evidence.errors(evidence.predictions[family]),
        evidence.in_domain_errors[family],
    )
    scores = sum(each / (np.median(each) or 1) for each in errors)
    count = int(np.clip(round(_BEST_SHARE * len(family)), 1, _MOST_OF_A_FAMILY))
    shares = np.zeros(len(evidence.families))
    shares[family[np.argsort(scores, kind="stable")[:count]]] = 1 / count
    return shares


def _greedy_shares(predictions: np.ndarray, evidence: Evidence) -> np.ndarray:
    """Ensemble selection with replacement (Caruana et al., 2004)."""
    picks = np.zeros(len(predictions))
    for count in range(1, _GREEDY_PICKS + 1):
        trials = (np.tensordot(picks, predictions, 1) + predictions) / count
        picks[evidence.errors(trials).argmin()] += 1
    return picks / _GREEDY_PICKS


def _lasting_bias(residuals: np.ndarray, evidence: Evidence) -> float:
    """As much of the typical residual as every quarter shows. A drift passes this, a season not."""
    typical, quarters = np.median if evidence.metric.power == 1 else np.mean, evidence.quarters
    biases = np.array([typical(residuals[quarters == each]) for each in np.unique(quarters)])
    if len(biases) < _LEAST_QUARTERS:
        return 0.0
    return float(np.clip(0, biases.min(), biases.max()))
