"""AdamW whose settings, restarts and pauses may differ between vmapped runs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from wildtab_jax.objectives.interface import Params, Update


class Player(NamedTuple):
    """Weights and their optimiser state. These field names are part of the stored format."""

    params: Params
    first_moment: Params
    second_moment: Params
    updates: jax.Array | np.ndarray  # since the last restart


def new_player(params: Params) -> Player:
    zeros = jax.tree.map(lambda param: np.zeros(param.shape, param.dtype), params)
    return Player(params, zeros, zeros, np.zeros((), np.int32))


def adamw(player: Player, gradients: Params, update: Update) -> Player:
    """One update, with decay on every parameter."""
    moments = optax.ScaleByAdamState(player.updates, player.first_moment, player.second_moment)
    moments = jax.tree.map(lambda old: jnp.where(update.restart, 0, old), moments)
    adam = optax.scale_by_adam(update.beta1, update.beta2)
    directions, moments = adam.update(gradients, moments)
    params = jax.tree.map(
        lambda param, direction: param - update.lr * (direction + update.weight_decay * param),
        player.params,
        directions,
    )
    moved = Player(params, moments.mu, moments.nu, moments.count)
    return jax.tree.map(lambda new, old: jnp.where(update.active, new, old), moved, player)
