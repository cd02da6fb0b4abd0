"""What the sweep knows about a baseline."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from wildtab_jax.records import Arrays
from wildtab_jax.spaces import Space


class Problem(NamedTuple):
    """The same rows that the networks train on.

    Attributes:
        targets: Standardised, or class indices.
        classes: How many there are; 0 for regression.
        stopped: Asked now and then. Once it is true, the result of fitting is thrown away.
    """

    inputs: np.ndarray
    targets: np.ndarray
    classes: int
    loss: str
    seed: int
    stopped: Callable[[], bool]


class Fitted(NamedTuple):
    """Both functions take a number of trees, which a model without any ignores.

    Attributes:
        predict: Gives `[row, output]` values or class scores.
    """

    predict: Callable[[np.ndarray, int], np.ndarray]
    weights: Callable[[int], Arrays]


class Baseline(NamedTuple):
    """A model that is fitted by another library.

    Attributes:
        load: From stored weights and the number of classes, to a function like `Fitted.predict`.
        module: What it imports, with the command that installs it.
        cost: Roughly the FLOPs that would take as long, for each value of the inputs and output.
    """

    fit: Callable[[Problem, Mapping[str, float]], Fitted]
    load: Callable[[Arrays, int], Callable[[np.ndarray], np.ndarray]]
    space: Space
    module: tuple[str, str]
    cost: float


def all_classes(scores: np.ndarray, present: np.ndarray, classes: int) -> np.ndarray:
    """Widens scores for the classes in training to all of them, which can then never win."""
    widened = np.full((len(scores), classes), np.finfo(np.float32).min, np.float32)
    widened[:, present] = scores
    return widened
