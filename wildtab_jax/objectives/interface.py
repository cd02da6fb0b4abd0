"""What the trainer knows about an objective."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
from jax.typing import ArrayLike

from wildtab_jax.penalties import Features, PerDomain, PerRow, Scalar
from wildtab_jax.spaces import Space

State = Any  # a pytree of arrays that an objective carries from step to step
Params = Any  # a pytree of arrays that are trained


class Batch(NamedTuple):
    inputs: jax.Array  # [domain, row, input]
    targets: jax.Array  # [domain, row], standardised or class indices
    domains: jax.Array  # [domain], their ids


class Outputs(NamedTuple):
    """One run's forward pass over one batch.

    Attributes:
        features: The input of the model's head, after dropout.
        predictions: `[domain, row]`, or `[domain, row, class]` logits.
        domains: The ids of this step's domains, among all the training domains.
        step: Counts from 0.
        loss: The name of the row loss behind `risks`.
        adversary: The second player's weights, if the objective has one.
    """

    features: Features
    predictions: jax.Array
    targets: PerRow
    risks: PerDomain
    domains: PerDomain
    step: Scalar
    loss: str
    adversary: Params


class Update(NamedTuple):
    """The AdamW update of one player at one step.

    Attributes:
        restart: Whether to forget the moments and their count first.
        active: Whether to move at all. An idle player keeps its weights, moments and count.
    """

    lr: ArrayLike
    weight_decay: ArrayLike
    beta1: ArrayLike = 0.9
    beta2: ArrayLike = 0.999
    restart: ArrayLike = False
    active: ArrayLike = True


# Takes the step and the update that the run's own lr and weight decay give, and amends it.
Schedule = Callable[[Scalar, Update], Update]


class Adversary(NamedTuple):
    """A second player, which descends the same loss under its own optimiser."""

    init: Callable[[jax.Array, int, int], Params]  # takes a key, feature width and domain count
    schedule: Schedule


class Objective(NamedTuple):
    """Pure functions that never branch in Python on a hyperparameter, so that runs can vmap."""

    loss: Callable[[State, Outputs], tuple[Scalar, State]]
    init: Callable[[int], State] = lambda domains: ()
    schedule: Schedule = lambda step, update: update
    adversary: Adversary | None = None
    augment: Callable[[jax.Array, Batch], Batch] | None = None  # takes a key of its own


@dataclasses.dataclass(frozen=True, eq=False)
class Definition:
    """An objective as the search sees it.

    Attributes:
        build: Takes one keyword argument for each hyperparameter in `space`.
        min_domains: With fewer training domains it is undefined, or merely ERM.
        cost: Roughly what it adds to a step, in hidden layers. It only informs time estimates.
    """

    name: str
    build: Callable[..., Objective]
    space: Space
    min_domains: int = 1
    cost: float = 0
    regression_only: bool = False

    def bind(self, hparams: Mapping[str, Any]) -> Objective:
        return self.build(**{name: hparams[name] for name in self.space})


def objective(
    space: Space,
    *,
    augment: Callable[..., Batch] | None = None,
    min_domains: int = 1,
    regression_only: bool = False,
) -> Callable[[Callable[..., Scalar]], Definition]:
    """Makes an objective, under its own name, of a function `(outputs, **hparams) -> loss`.

    Args:
        augment: `(key, batch, **hparams) -> batch`, applied before the model.
    """
    if not isinstance(space, Mapping):
        raise TypeError("@objective takes a search space, as in @objective({})")

    def define(loss: Callable[..., Scalar]) -> Definition:
        def build(**hparams: ArrayLike) -> Objective:
            return Objective(
                lambda state, outputs: (loss(outputs, **hparams), state),
                augment=functools.partial(augment, **hparams) if augment else None,
            )

        return Definition(loss.__name__, build, space, min_domains, regression_only=regression_only)

    return define
