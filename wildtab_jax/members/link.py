"""The scale on which members fit the target, and the loss that they lower there."""

from typing import NamedTuple

import numpy as np
from scipy import special

from wildtab_jax.core.records import Arrays
from wildtab_jax.core.target import Target

# The losses. For two classes a member has one output: the log-odds of the second.
HUBER, SQUARED, POISSON, LOGISTIC, SOFTMAX = "huber", "squared", "poisson", "logistic", "softmax"
_SKEWED, _MOST_LOG = 0.5, 15.0
_HEADROOM = 0.5  # on a logarithmic scale, above the greatest target in training


class Link(NamedTuple):
    """From a member's output `o` to a value: `u = min(shift + stretch * o, cap)`, and then `u`.

    With a `knee` the value is `knee * sinh(u)`, and with `is_log` it is `exp(u)`.
    """

    shift: float = 0.0
    stretch: float = 1.0
    cap: float = float(np.finfo(np.float32).max)
    knee: float = 0.0
    is_log: bool = False

    def targets(self, values: np.ndarray) -> np.ndarray:
        """What the loss takes. For a logarithm, that is the value over the mean."""
        if self.is_log:
            return (values / np.exp(self.shift)).astype(np.float32)
        linked = np.arcsinh(values / self.knee) if self.knee else values
        return ((linked - self.shift) / self.stretch).astype(np.float32)

    def values(self, outputs: np.ndarray) -> np.ndarray:
        linked = np.minimum(self.shift + self.stretch * outputs.astype(np.float64), self.cap)
        if self.is_log:
            return np.exp(linked)
        return self.knee * np.sinh(np.maximum(linked, 0)) if self.knee else linked


def fit_link(values: np.ndarray, target: Target, loss: str, may_bend: bool) -> tuple[Link, str]:
    """The link for these training values, and the loss to go with it.

    A median is the same on any rising scale, so a skewed target may be fitted on a gentler one. A
    mean is not, so it gets a logarithmic link with Poisson's loss, which keeps totals right.

    Args:
        loss: The config's: "mae", "mse" or "cross_entropy".
    """
    if target.classes:
        return Link(), LOGISTIC if target.outputs == 2 else SOFTMAX
    if not (may_bend and values.min() >= 0 and skewness(values) > _SKEWED):
        plain = Link(float(values.mean()), float(values.std()) or 1.0)
        return plain, HUBER if loss == "mae" else SQUARED
    if loss == "mse":
        return Link(
            np.log(values.mean()), cap=np.log(values.max()) + _HEADROOM, is_log=True
        ), POISSON
    knee = knee_of(values)
    linked = np.arcsinh(values / knee)
    return Link(linked.mean(), linked.std(), linked.max() + _HEADROOM, knee), HUBER


def skewness(values: np.ndarray) -> float:
    deviations = values - values.mean()
    return float(np.mean(deviations**2 * deviations) / (deviations.std() ** 3 or np.inf))


def knee_of(values: np.ndarray) -> float:
    """Where `asinh` should turn from linear to logarithmic. Rounded, so that it is no row's."""
    return float(2 ** np.round(np.log2(np.quantile(values[values > 1e-7 * values.max()], 0.1))))


def as_outputs(weights: Arrays, target: Target, outputs: np.ndarray) -> np.ndarray:
    """From a member's `[row, output]` outputs to standardised values or logits."""
    if target.classes:
        return np.pad(outputs, [(0, 0), (target.outputs - outputs.shape[1], 0)])
    return (Link(*weights["link"]).values(outputs) - target.mean) / target.scale


def newton_terms(
    loss: str, outputs: np.ndarray, targets: np.ndarray, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """The `[row, output]` gradients of the loss, and its curvatures or a bound on them.

    Args:
        width: The residual at which Huber's loss turns from squared to absolute.
    """
    if loss in (LOGISTIC, SOFTMAX):
        chances = special.expit(outputs) if loss == LOGISTIC else special.softmax(outputs, axis=1)
        classes = np.arange(outputs.shape[1]) + (loss == LOGISTIC)
        return chances - (targets[:, None] == classes), np.maximum(chances * (1 - chances), 1e-6)
    if loss == POISSON:
        # The greater curvature keeps a step short where the mean is far below the target.
        means = np.exp(np.minimum(outputs, _MOST_LOG))
        return means - targets[:, None], np.maximum(means, (means + targets[:, None]) / 2)
    residuals = outputs - targets[:, None]
    weights = width / np.maximum(abs(residuals), width) if loss == HUBER else residuals * 0 + 1
    return weights * residuals, weights


def best_constant(loss: str, targets: np.ndarray, outputs: int) -> np.ndarray:
    """`[output]`: what a member starts from."""
    if loss in (LOGISTIC, SOFTMAX):
        logits = np.log(np.bincount(targets, minlength=max(outputs, 2)) + 0.5)
        return logits - logits.mean() if loss == SOFTMAX else logits[1:] - logits[0]
    return np.array([np.median(targets) if loss == HUBER else 0.0])
