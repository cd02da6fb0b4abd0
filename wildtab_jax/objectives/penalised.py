"""Objectives that add weighted penalties to the mean risk."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike

from wildtab_jax import penalties
from wildtab_jax.objectives.interface import Objective, Outputs, State, Update
from wildtab_jax.penalties import Scalar


class Term(NamedTuple):
    """A penalty and its weight.

    With `anneal`, the weight is `early_weight` before that step. The optimiser restarts there,
    since its moments were gathered at another scale.
    """

    penalty: Callable[[Outputs], Scalar]
    weight: ArrayLike
    anneal: ArrayLike | None = None
    early_weight: float = 0.0

    def weight_at(self, step: Scalar) -> ArrayLike:
        if self.anneal is None:
            return self.weight
        return jnp.where(step < self.anneal, self.early_weight, self.weight)


def penalised(*terms: Term) -> Objective:
    """The mean risk plus every term."""

    def loss(state: State, outputs: Outputs) -> tuple[Scalar, State]:
        added = sum(term.weight_at(outputs.step) * term.penalty(outputs) for term in terms)
        return outputs.risks.mean() + added, state

    def schedule(step: Scalar, update: Update) -> Update:
        for term in terms:
            if term.anneal is not None:
                update = update._replace(restart=(step == term.anneal) | update.restart)
        return update

    return Objective(loss, schedule=schedule)


def erm() -> Objective:
    return penalised()


def coral(penalty_weight: ArrayLike) -> Objective:
    return penalised(Term(lambda outputs: penalties.coral(outputs.features), penalty_weight))


def mmd(penalty_weight: ArrayLike) -> Objective:
    return penalised(Term(lambda outputs: penalties.mmd(outputs.features), penalty_weight))


def vrex(vrex_weight: ArrayLike, vrex_anneal: ArrayLike) -> Objective:
    return penalised(Term(_vrex, vrex_weight, vrex_anneal, early_weight=1))


def irm(
    irm_weight: ArrayLike, irm_anneal: ArrayLike, squared: bool = False, early: float = 1
) -> Objective:
    """With `squared`, a regression's penalty is that of the squared loss, whatever the risk is."""
    penalty = functools.partial(_irm, squared)
    return penalised(Term(penalty, irm_weight, irm_anneal, early))


def ib_erm(ib_weight: ArrayLike, ib_anneal: ArrayLike) -> Objective:
    return penalised(Term(_bottleneck, ib_weight, ib_anneal))


def ib_irm(
    irm_weight: ArrayLike,
    irm_anneal: ArrayLike,
    ib_weight: ArrayLike,
    ib_anneal: ArrayLike,
    squared: bool = False,
    early: float = 1,
) -> Objective:
    return penalised(
        Term(functools.partial(_irm, squared), irm_weight, irm_anneal, early),
        Term(_bottleneck, ib_weight, ib_anneal),
    )


def _vrex(outputs: Outputs) -> Scalar:
    return penalties.vrex(outputs.risks)


def _irm(squared: bool, outputs: Outputs) -> Scalar:
    loss = "mse" if squared and outputs.loss == "mae" else outputs.loss
    return penalties.irm(outputs.predictions, outputs.targets, loss=loss)


def _bottleneck(outputs: Outputs) -> Scalar:
    return penalties.bottleneck(outputs.features)
