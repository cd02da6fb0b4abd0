"""A robust linear model, which goes on sensibly beyond the range of the training rows."""

from collections.abc import Callable, Mapping

import numpy as np

from wildtab_jax.core.records import Arrays, Run
from wildtab_jax.members.family import MemberFamily, Size
from wildtab_jax.members.problem import Problem, apply_linear


class LinearMember(MemberFamily):
    is_random = False

    def cost(self, hparams: Mapping[str, float], size: Size, effort: float) -> float:
        return min(3e-8 * size.rows * (size.features + 20) * size.outputs, 1.0)

    def fit(self, problem: Problem, run: Run, effort: float, go_on: Callable[[], None]) -> Arrays:
        hparams = run.hparams
        return {"kernel": problem.linear(hparams["trend"], hparams["recency"], hparams["alpha"])}

    def outputs(self, weights: Arrays) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        return lambda features, _: apply_linear(weights["kernel"], features)
