"""What the recipe knows about a member."""

from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from wildtab_jax.core.families import Family, Forward
from wildtab_jax.core.records import Arrays, Run
from wildtab_jax.core.target import Target
from wildtab_jax.members.link import as_outputs
from wildtab_jax.members.problem import Problem, viewed


class Size(NamedTuple):
    """That of a fit, as far as its cost goes."""

    rows: int
    features: int
    measures: int  # of those features, the ones with many values
    outputs: int


class OutOfTimeError(Exception):
    """A fit was stopped before its end, and is of no use."""


class MemberFamily(Family):
    """A family that is fitted on a `Problem`.

    Its `effort` is 1 for a fit of the usual length. Costs are in seconds of one reference core.
    """

    is_random: ClassVar[bool] = True  # whether another seed gives another fit
    start_cost: ClassVar[float] = 0  # of importing or compiling, which cannot be cut short

    def cost(self, hparams: Mapping[str, float], size: Size, effort: float) -> float:
        raise NotImplementedError

    def fit(self, problem: Problem, run: Run, effort: float, go_on: Callable[[], None]) -> Arrays:
        """Its weights, but for `problem.stored`. `go_on` is called now and then, and may raise."""
        raise NotImplementedError

    def outputs(self, weights: Arrays) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """A function of a block's viewed and encoded rows, on the link's scale."""
        raise NotImplementedError

    def load(self, weights: Arrays, hparams: Mapping[str, float], target: Target) -> Forward:
        outputs = self.outputs(weights)
        return lambda block: as_outputs(weights, target, outputs(viewed(weights, block), block))
