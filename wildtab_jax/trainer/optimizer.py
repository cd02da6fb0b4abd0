"""AdamW whose settings, restarts and pauses may differ between vmapped runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from wildtab_jax.objectives.interface import Params, Update

_EPSILON = 1e-8


class Player(NamedTuple):
    """Weights and their optimiser state. These field names are part of the stored format."""

    params: Params
    first_moment: Params
    second_moment: Params
    updates: Any  # since the last restart


class Move(NamedTuple):
    """An update, with the divisors that correct the bias of its two moments."""

    update: Update
    corrections: tuple[jax.Array, jax.Array]


def new_player(params: Params) -> Player:
    zeros = jax.tree.map(lambda param: np.zeros(param.shape, param.dtype), params)
    return Player(params, zeros, zeros, np.zeros((), np.int32))


def adamw(
    player: Player, gradients: Params, update: Update, optional: Mapping[str, Any] | None = None
) -> Player:
    """One update, with decay on every parameter.

    Args:
        optional: Whether to move each of the modules that it names. The others always move.
    """
    updates, move = count_update(player.updates, update)
    if not optional:
        return apply_move(player, gradients, move)._replace(updates=updates)
    moved = {}
    for name, own in gradients.items():
        module = Player._make([*(tree[name] for tree in player[:3]), None])
        moved[name] = (
            _move_if(optional[name], module, own, move)
            if name in optional
            else apply_move(module, own, move)
        )
    params, first, second = ({name: moved[name][field] for name in moved} for field in range(3))
    return Player(params, first, second, updates)


def count_update(updates: jax.Array, update: Update) -> tuple[jax.Array, Move]:
    """The part of an update that all of a run's parameters share, and its new count."""
    count = optax.safe_increment(jnp.where(update.restart, 0, updates))
    corrections = 1 - update.beta1**count, 1 - update.beta2**count
    return jnp.where(update.active, count, updates), Move(update, corrections)


def apply_move(player: Player, gradients: Params, move: Move) -> Player:
    """Moves the parameters and their moments, and leaves the count as it is."""
    update, old = move.update, (player.params, player.first_moment, player.second_moment)
    first, second = jax.tree.map(lambda moment: jnp.where(update.restart, 0, moment), old[1:])
    first = optax.tree.update_moment(gradients, first, update.beta1, 1)
    second = optax.tree.update_moment(gradients, second, update.beta2, 2)

    def descend(param: jax.Array, *moments: jax.Array) -> jax.Array:
        mean, square = (
            a / b.astype(a.dtype) for a, b in zip(moments, move.corrections, strict=True)
        )
        direction = mean / (jnp.sqrt(square) + _EPSILON)
        return param - update.lr * (direction + update.weight_decay * param)

    new = jax.tree.map(descend, player.params, first, second), first, second
    params, first, second = jax.tree.map(lambda a, b: jnp.where(update.active, a, b), new, old)
    return Player(params, first, second, player.updates)


def _move_if(present: jax.Array, player: Player, gradients: Params, move: Move) -> Player:
    return jax.lax.cond(present, lambda: apply_move(player, gradients, move), lambda: player)
