"""One run's errors on held-out rows, summed by domain on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from wildtab_jax.models import MLP
from wildtab_jax.objectives.interface import Params
from wildtab_jax.penalties import Scalar
from wildtab_jax.trainer.step import Hparams


class HeldOutTable(NamedTuple):
    """The held-out splits end to end, in chunks, so that one program scores any of them."""

    inputs: jax.Array  # [chunk, row, input]
    targets: jax.Array  # [chunk, row]
    reciprocals: jax.Array  # [chunk, row], turning an absolute error into a relative one
    domains: jax.Array  # [chunk, row], -1 for the rows that fill out a split's last chunk


def error_sums(
    model: MLP,
    domains: int,
    params: Params,
    hparams: Hparams,
    table: HeldOutTable,
    start: Scalar,
    stop: Scalar,
) -> jax.Array:
    """`[domain, statistic]` sums over chunks `start` to `stop - 1`.

    The statistics are the absolute, squared and relative error, or else only the mistakes.
    """
    classifying = jnp.issubdtype(table.targets.dtype, jnp.integer)

    def add_chunk(index: Scalar, sums: jax.Array) -> jax.Array:
        chunk = HeldOutTable(*(column[index] for column in table))
        _, outputs = model.apply({"params": params}, chunk.inputs, hparams, train=False)
        if classifying:
            wrong = outputs.argmax(axis=1) != chunk.targets
            # An argmax over NaNs would pass for an answer.
            statistics = [jnp.where(jnp.isfinite(outputs).all(axis=1), wrong, jnp.nan)]
        else:
            error = jnp.abs(outputs[:, 0] - chunk.targets)
            statistics = [error, error**2, error * chunk.reciprocals]
        return sums + jax.ops.segment_sum(jnp.stack(statistics, axis=1), chunk.domains, domains)

    return jax.lax.fori_loop(start, stop, add_chunk, jnp.zeros((domains, 1 if classifying else 3)))
