"""DANN: the model learns features from which a discriminator cannot tell the domain."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from wildtab_jax import penalties
from wildtab_jax.layers import Linear
from wildtab_jax.objectives.interface import Adversary, Objective, Outputs, Params, State, Update
from wildtab_jax.penalties import Features, Scalar

_BETA2 = 0.9


class Discriminator(nn.Module):
    """Three linear layers, from features to one logit for each training domain."""

    width: int
    domains: int

    @nn.compact
    def __call__(self, x: Features) -> jax.Array:
        for index in range(2):
            x = nn.relu(Linear(self.width, name=f"hidden_{index}")(x))
        return Linear(self.domains, name="head")(x)


def discriminate(params: Params, features: Features) -> jax.Array:
    return Discriminator(*params["head"]["kernel"].shape).apply({"params": params}, features)


def dann(
    adv_weight: ArrayLike,
    disc_steps: ArrayLike,
    grad_penalty: ArrayLike,
    beta1: ArrayLike,
    disc_lr: ArrayLike,
    disc_weight_decay: ArrayLike,
) -> Objective:
    """The model moves once for every `disc_steps` moves of the discriminator."""

    def models_turn(step: Scalar) -> Scalar:
        return (step + 1) % (disc_steps + 1) == disc_steps

    def loss(state: State, outputs: Outputs) -> tuple[Scalar, State]:
        # Vmapped runs take turns differently. One backward pass, through the loss of whoever
        # moves in each run, serves them all.
        confusion = penalties.dann(
            outputs.features,
            lambda features: discriminate(outputs.adversary, features),
            outputs.domains,
            grad_penalty,
        )
        models_loss = outputs.risks.mean() - adv_weight * confusion
        return jnp.where(models_turn(outputs.step), models_loss, confusion), state

    def schedule(step: Scalar, update: Update) -> Update:
        return update._replace(beta1=beta1, beta2=_BETA2, active=models_turn(step))

    def adversary_schedule(step: Scalar, _: Update) -> Update:
        return Update(disc_lr, disc_weight_decay, beta1, _BETA2, active=~models_turn(step))

    return Objective(loss, schedule=schedule, adversary=Adversary(_init, adversary_schedule))


@jax.jit(static_argnames=("width", "domains"))
def _init(key: jax.Array, width: int, domains: int) -> Params:
    return Discriminator(width, domains).init(key, jnp.zeros(width))["params"]
