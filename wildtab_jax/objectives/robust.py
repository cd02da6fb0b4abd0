"""Objectives that replace the mean risk by one that heeds the worst domains."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from wildtab_jax import penalties
from wildtab_jax.objectives.interface import Objective, Outputs, State, Update
from wildtab_jax.penalties import PerDomain, Scalar


def group_dro(eta: ArrayLike) -> Objective:
    """Leans on the domains with the most accumulated risk. State: `[domain]` log-weights."""

    def init(domains: int) -> PerDomain:
        return jax.nn.log_softmax(jnp.zeros(domains))

    def loss(log_weights: PerDomain, outputs: Outputs) -> tuple[Scalar, PerDomain]:
        # A mask fuses with what is around it, where indexing would need kernels of its own.
        drawn = outputs.domains[:, None] == jnp.arange(len(log_weights))
        present = jnp.where(drawn, log_weights, 0).sum(axis=1)
        value, log_shares = penalties.group_dro(outputs.risks, present, eta)
        # The step's domains share out the weight that they held together. Otherwise a domain
        # would gain weight just by being drawn often.
        moved = jnp.where(drawn, (log_shares + jax.nn.logsumexp(present))[:, None], 0).sum(axis=0)
        return value, jnp.where(drawn.any(axis=0), moved, log_weights)

    return Objective(loss, init)


def eqrm(quantile: ArrayLike, burnin: ArrayLike, lr_after_burnin: ArrayLike) -> Objective:
    """ERM for `burnin` steps, then a quantile of the risks under a fresh optimiser."""

    def loss(state: State, outputs: Outputs) -> tuple[Scalar, State]:
        robust = penalties.eqrm(outputs.risks, quantile)
        return jnp.where(outputs.step < burnin, outputs.risks.mean(), robust), state

    def schedule(step: Scalar, update: Update) -> Update:
        lr = jnp.where(step < burnin, update.lr, lr_after_burnin)
        return update._replace(lr=lr, restart=step == burnin)

    return Objective(loss, schedule=schedule)
