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
        targets, target = problem.targets, problem.target
        if target.classes:
            value = target.as_outputs(np.bincount(targets, minlength=target.outputs) / len(targets))
        else:
            summary = {"median": np.median, "mean": np.mean}[
                self.estimates(problem.metric, problem.loss)
            ]
            value = summary(targets.astype(np.float64), keepdims=True)  # type: ignore[operator]
        weights = {"value": value.astype(np.float32)}
        predict = self.load(weights, hparams, target)
        return Fitted(lambda inputs, _: predict(inputs), lambda _: weights)

    def load(self, weights: Arrays, hparams: Mapping[str, float], target: Target) -> Forward:
        return lambda inputs: np.tile(weights["value"], (len(inputs), 1))
