"""One model's errors on held-out rows, summed by cell on the device."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from wildtab_jax.penalties import Scalar


class HeldOutTable(NamedTuple):
    """The held-out splits end to end, in chunks, so that one program scores any of them."""

    inputs: jax.Array  # [chunk, row, input]
    targets: jax.Array  # [chunk, row]
    reciprocals: jax.Array  # [chunk, row], turning an absolute error into a relative one
    cells: jax.Array  # [chunk, row], -1 for the rows that fill out a split's last chunk


def error_sums(
    predict: Callable[[Scalar], jax.Array],
    cells: int,
    table: HeldOutTable,
    start: Scalar,
    stop: Scalar,
) -> jax.Array:
    """`[cell, statistic]` sums over chunks `start` to `stop - 1`.

    `predict` gives a chunk's `[row, output]` values. The statistics are the absolute, squared and
    relative error, or else only the mistakes.
    """
    classifying = jnp.issubdtype(table.targets.dtype, jnp.integer)

    def add_chunk(chunk: Scalar, sums: jax.Array) -> jax.Array:
        outputs, targets = predict(chunk), table.targets[chunk]
        if classifying:
            wrong = outputs.argmax(axis=1) != targets
            # An argmax over NaNs would pass for an answer.
            statistics = [jnp.where(jnp.isfinite(outputs).all(axis=1), wrong, jnp.nan)]
        else:
            error = jnp.abs(outputs[:, 0] - targets)
            statistics = [error, error**2, error * table.reciprocals[chunk]]
        return sums + jax.ops.segment_sum(jnp.stack(statistics, axis=1), table.cells[chunk], cells)

    return jax.lax.fori_loop(start, stop, add_chunk, jnp.zeros((cells, 1 if classifying else 3)))


@jax.jit(static_argnames="cells")
def score_outputs(outputs: jax.Array, cells: int, table: HeldOutTable, start: Scalar) -> jax.Array:
    """The same, for `[chunk, row, output]` values that were worked out elsewhere."""
    return error_sums(
        lambda chunk: outputs[chunk - start], cells, table, start, start + len(outputs)
    )
