"""What the sweep knows about a baseline."""

import importlib.util
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from wildtab_jax.core.errors import UserError
from wildtab_jax.core.families import Family
from wildtab_jax.core.metrics import Metric
from wildtab_jax.core.records import Arrays
from wildtab_jax.core.target import Target


class Problem(NamedTuple):
    """The same rows that the networks train on.

    Attributes:
        targets: Standardised, or class indices.
        values: The same in the target's own units.
        stopped: Asked now and then. Once it is true, the result of fitting is thrown away.
    """

    inputs: Any
    targets: np.ndarray
    values: np.ndarray
    target: Target
    metric: Metric
    loss: str
    seed: int = 0
    stopped: Callable[[], bool] = bool


class Fitted(NamedTuple):
    """Both functions take a checkpoint's step, such as a number of trees.

    Attributes:
        predict: Gives `[row, output]` values or logits.
    """

    predict: Callable[[Any, int], np.ndarray]
    weights: Callable[[int], Arrays]


class Baseline(Family):
    """A family that is fitted in one call."""

    # Roughly the FLOPs that would take as long as a fit, for each value of the inputs and output.
    cost: ClassVar[float] = 1
    # The module that it imports, and the package that has it.
    needs: ClassVar[tuple[str, str] | None] = None

    def check(self) -> None:
        if self.needs and not importlib.util.find_spec(self.needs[0]):
            raise UserError(
                f"The baseline {self.name} is not installed. "
                f"Install it with: pip install {self.needs[1]}"
            )

    def length(self, hparams: Mapping[str, float]) -> int:
        """The steps of a fit. Any of them can be a checkpoint."""
        return 1

    def inputs(self, dataset: Any, split: str) -> Any:
        """A split's rows, in the form that it is fitted on."""
        return dataset.splits[split].inputs

    def fit(self, problem: Problem, hparams: Mapping[str, float]) -> Fitted:
        raise NotImplementedError


def all_classes(scores: np.ndarray, present: np.ndarray, classes: int) -> np.ndarray:
    """Widens scores for the classes in training to all of them, which can then never win."""
    widened = np.full((len(scores), classes), np.finfo(np.float32).min, np.float32)
    widened[:, present] = scores
    return widened
