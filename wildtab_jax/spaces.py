"""How a model or an objective declares its hyperparameters."""

import dataclasses
import math
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class Hyperparameter:
    """A default, and a distribution for the random search.

    Attributes:
        default: The value in draw 0, or the name of an earlier hyperparameter to copy.
        range: The ends of a uniform draw, both included. With neither this nor `choices`, every
            draw takes the default.
        log: Whether the draw is uniform in the logarithm.
        choices: Equally likely values, in place of `range`.
        integer: Whether values are whole numbers.
        in_steps: Whether it shrinks in a short run, as a number of steps does unless pinned.
        is_step: Whether it is the step at which something begins.
        limits: The least and greatest value that a user may set.
    """

    default: float | str
    range: tuple[float, float] | None = None
    log: bool = False
    choices: tuple[float, ...] = ()
    integer: bool = False
    in_steps: bool = False
    limits: tuple[float, float] = (0, 1e30)
    is_step: bool = False

    def __post_init__(self) -> None:
        if self.range and not (0 if self.log else -math.inf) < self.range[0] <= self.range[1]:
            raise ValueError(f"a range must rise, from above 0 on a log scale; got {self.range}")


Space = Mapping[str, Hyperparameter]


def log_uniform(default: float | str, low: float, high: float) -> Hyperparameter:
    return Hyperparameter(default, (low, high), log=True)


def uniform(default: float, low: float, high: float) -> Hyperparameter:
    return Hyperparameter(default, (low, high), limits=(-1e30, 1e30))


def whole(default: int, low: int, high: int, limit: int = 10**6) -> Hyperparameter:
    """Uniform over the whole numbers from `low` to `high`."""
    return Hyperparameter(default, (low, high), integer=True, limits=(low, limit))


def step_count(default: int, low: float, high: float) -> Hyperparameter:
    """A log-uniform length in [low, high), rounded down."""
    return Hyperparameter(
        default,
        (low, high - 1),
        log=True,
        integer=True,
        in_steps=True,
        limits=(0, 2**31 - 1),
        is_step=True,
    )


def same_as(name: str) -> Hyperparameter:
    """Copies another hyperparameter unless the user sets it."""
    return Hyperparameter(name, log=True)
