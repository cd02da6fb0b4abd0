"""The best prediction that ignores the inputs."""

from collections.abc import Mapping

import numpy as np

from wildtab_jax.baselines.interface import Baseline, Fitted, Problem
from wildtab_jax.core.families import Forward
from wildtab_jax.core.metrics import ESTIMATES, Metric
from wildtab_jax.core.records import Arrays
from wildtab_jax.core.target import Target


class Constant(Baseline):
    """The training median or mean, whichever the metric prefers, or the classes' shares."""

    def estimates(self, metric: Metric, loss: str) -> str:
        return ESTIMATES[metric.loss or loss]

    def fit(self, problem: Problem, hparams: Mapping[str, float]) -> Fitted:
        estimates = self.estimates(problem.metric, problem.loss)
        target = problem.target
        value = target.as_outputs(constant_prediction(problem.targets, target, estimates))
        weights = {"value": value.astype(np.float32)}
        predict = self.load(weights, hparams, target)
        return Fitted(lambda inputs, _: predict(inputs), lambda _: weights)

    def load(self, weights: Arrays, hparams: Mapping[str, float], target: Target) -> Forward:
        return lambda inputs: np.tile(weights["value"], (len(inputs), 1))


def constant_prediction(targets: np.ndarray, target: Target, estimates: str) -> np.ndarray:
    """`[output]`, from standardised targets or class indices."""
    if target.classes:
        return np.bincount(targets, minlength=target.outputs) / len(targets)
    values = targets.astype(np.float64)
    return np.array([np.median(values) if estimates == "median" else values.mean()])
