"""The metrics. To add one, write its row error and list it in `METRICS`.

A row error takes `[row, output]` standardised values or logits, `[row]` standardised targets or
class indices, and the `[row]` factors that make an absolute error relative. It is written against
the array API, so that the same lines score runs on a device and blends in NumPy.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from wildtab_jax.core.target import CLASSIFICATION, REGRESSION, Target

Array = Any
RowError = Callable[[Array, Array, Array], Array]

_MOST_LOG_LOSS = 16.0  # for a chance of 1e-7, so that a class which training lacked stays finite
_LOG_ODDS_REACH = float(np.arcsinh(30))
# Where the probabilities are cut for the page's curves.
THRESHOLDS = np.array([0.01, 0.02, 0.03, 0.05, 0.075, *np.arange(2, 20) / 20, 0.98]).round(3)


@dataclasses.dataclass(frozen=True)
class Metric:
    """Its *error* is lower for a better model, and is what selection and the verdict go by.

    Attributes:
        row_error: None for a metric of how the rows are ranked.
        loss: What the networks train on when they are chosen by it. None if it is only reported.
        power: The error is this root of the rows' mean.
        unit: What turns that into the units shown. None for those of the target.
        perfect: If higher is better, the best score. The error is what a score lacks of it.
        proxy: A smoother row error, which a blend is chosen by in its place.
    """

    name: str
    title: str
    task: str
    row_error: RowError | None
    loss: str | None
    power: int = 1
    unit: float | None = None
    perfect: float | None = None
    error_title: str = ""
    proxy: RowError | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "error_title", self.error_title or self.title)

    def error(self, mean: Array) -> Array:
        """From a mean of row errors, in their units, to the error."""
        return mean if self.power == 1 else np.maximum(mean, 0) ** (1 / self.power)

    def flip(self, value: Array) -> Array:
        """From an error to a score, or back."""
        return value if self.perfect is None else self.perfect - value

    def scale(self, target: Target) -> float:
        """What turns row errors into the units that `error` takes."""
        return (self.unit or target.scale) ** self.power

    def score(self, outputs: np.ndarray, targets: np.ndarray, target: Target) -> float:
        """In the units that are shown, for `[row, output]` values or logits."""
        error = self._mean_error(self.row_error, outputs, targets)
        return float(self.flip(self.scale(target) ** (1 / self.power) * error))

    def blend_error(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        """What a blend lowers, for `[row, output]` values or logits."""
        return self._mean_error(self.proxy or self.row_error, outputs, targets)

    def _mean_error(self, row_error: RowError | None, outputs: Array, targets: Array) -> float:
        if row_error:
            return float(self.error(row_error(outputs, targets, 1).mean(dtype=np.float64)))
        counts = np.zeros((1, outputs.shape[1], 2, 2048))
        np.add.at(counts, (0, *rank_indices(outputs, targets, counts.shape[-1])), 1)
        return float(ranking_errors(counts).sum() / len(targets))


def _absolute(outputs: Array, targets: Array, relative: Array) -> Array:
    return abs(outputs[:, 0] - targets)


def _squared(outputs: Array, targets: Array, relative: Array) -> Array:
    return _absolute(outputs, targets, relative) ** 2


def _relative(outputs: Array, targets: Array, relative: Array) -> Array:
    return _absolute(outputs, targets, relative) * relative


def _mistake(outputs: Array, targets: Array, relative: Array) -> Array:
    xp = outputs.__array_namespace__()
    # An argmax over NaNs would pass for an answer.
    return xp.where(xp.isfinite(outputs).all(axis=1), outputs.argmax(axis=1) != targets, xp.nan)


def _log_loss(outputs: Array, targets: Array, relative: Array) -> Array:
    xp = outputs.__array_namespace__()
    chances = (_probabilities(outputs) * _one_hot(outputs, targets)).sum(axis=1)
    return -xp.log(xp.maximum(chances, np.exp(-_MOST_LOG_LOSS)))


def _brier(outputs: Array, targets: Array, relative: Array) -> Array:
    return ((_probabilities(outputs) - _one_hot(outputs, targets)) ** 2).mean(axis=1)


def _probabilities(logits: Array) -> Array:
    odds = logits.__array_namespace__().exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def _one_hot(outputs: Array, targets: Array) -> Array:
    return targets[:, None] == np.arange(outputs.shape[1])


METRICS = {
    each.name: each
    for each in (
        Metric("mae", "MAE", REGRESSION, _absolute, "mae"),
        Metric("rmse", "RMSE", REGRESSION, _squared, "mse", power=2),
        Metric("mape", "MAPE (%)", REGRESSION, _relative, None, unit=100),
        Metric(
            "accuracy",
            "accuracy (%)",
            CLASSIFICATION,
            _mistake,
            "cross_entropy",
            unit=100,
            perfect=100,
            error_title="misclassified (%)",
            proxy=_brier,
        ),
        Metric("log_loss", "log loss", CLASSIFICATION, _log_loss, "cross_entropy", unit=1),
        Metric(
            "roc_auc",
            "ROC AUC",
            CLASSIFICATION,
            None,
            "cross_entropy",
            unit=1,
            perfect=1,
            error_title="1 - ROC AUC",
        ),
    )
}
# What a model that has lowered each loss predicts.
ESTIMATES = {"mae": "median", "mse": "mean", "cross_entropy": "likeliest class"}


def metrics_of(task: str) -> list[Metric]:
    return [each for each in METRICS.values() if each.task == task]


def default_metric(target: Target, training: np.ndarray, is_papers: bool) -> Metric:
    """The paper's own, or else one that predicting the commonest value cannot satisfy."""
    if target.classes:
        return METRICS["accuracy" if is_papers else "log_loss"]
    return METRICS[
        "rmse" if not is_papers and 3 * (training == 0).sum() >= len(training) else "mae"
    ]


def rank_indices(logits: Array, targets: Array, bins: int) -> tuple[Array, Array, Array]:
    """Where each row counts in `[class, is that class, bin]`: a bin of the class's log-odds."""
    xp, chances = logits.__array_namespace__(), _probabilities(logits)
    log_odds = xp.log(xp.maximum(chances, 1e-30)) - xp.log(xp.maximum(1 - chances, 1e-30))
    place = xp.clip((xp.asinh(log_odds) / _LOG_ODDS_REACH + 1) * bins / 2, 0, bins - 1)
    return (
        np.arange(logits.shape[1]),
        _one_hot(logits, targets).astype(np.int32),
        place.astype(np.int32),
    )


def ranking_errors(counts: np.ndarray) -> np.ndarray:
    """Each group's share of (1 - ROC AUC) times the rows, from `[group, class, 2, bin]` counts.

    The AUC is that of each class against the rest, averaged. A row's share is its pseudo-value
    (DeLong et al., 1988), so that groups can be compared and resampled as for any mean.
    """
    rows = counts[:, 0].sum(axis=(1, 2))
    counts = counts[:, counts.sum(axis=(0, 3)).all(axis=1)].astype(np.float64)
    if not counts.shape[1]:
        return rows * np.nan
    sizes = counts.sum(axis=(0, 3), keepdims=True)[0]
    shares = counts.sum(axis=0) / sizes  # [class, 2, bin]
    below = shares.cumsum(axis=2) - shares / 2
    # The share of the other side that a row is wrongly ranked against.
    wrong = np.stack([below[:, 1], 1 - below[:, 0]], axis=1)
    errors = (shares[:, 1] * wrong[:, 1]).sum(axis=1)[:, None, None]
    deviations = (counts * (wrong - errors) * rows.sum() / sizes).sum(axis=(2, 3))
    return rows * errors.mean() + deviations.mean(axis=1)


def probability_counts(counts: np.ndarray) -> np.ndarray:
    """From `[class, 2, bin]` counts to `[class, 3, band]`, with bands between the `THRESHOLDS`.

    The three are the rows, those that have the class, and their summed probability of it.
    """
    centres = (2 * (np.arange(counts.shape[2]) + 0.5) / counts.shape[2] - 1) * _LOG_ODDS_REACH
    chances = 1 / (1 + np.exp(-np.sinh(centres)))
    bands = np.searchsorted(THRESHOLDS, chances)[:, None] == np.arange(len(THRESHOLDS) + 1)
    rows = counts.sum(axis=1)
    return np.stack([rows, counts[:, 1], rows * chances], axis=1) @ bands
