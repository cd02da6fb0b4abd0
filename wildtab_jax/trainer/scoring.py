"""One model's errors on held-out rows, summed by cell on the device."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from wildtab_jax.penalties import Scalar

# Absolute errors, in deviations of the target, are counted in bins of this ratio about 1.
BIN_RATIO, BINS = 2 ** (1 / 8), 320


class Sums(NamedTuple):
    by_cell: jax.Array  # [cell, statistic]
    histogram: jax.Array  # [bin], of the absolute errors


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
) -> Sums:
    """Sums over chunks `start` to `stop - 1`.

    `predict` gives a chunk's `[row, output]` values. The statistics are the absolute, squared and
    relative error, or else only the mistakes.
    """
    classifying = jnp.issubdtype(table.targets.dtype, jnp.integer)

    def add_chunk(chunk: Scalar, sums: Sums) -> Sums:
        outputs, targets = predict(chunk), table.targets[chunk]
        histogram = sums.histogram
        if classifying:
            wrong = outputs.argmax(axis=1) != targets
            # An argmax over NaNs would pass for an answer.
            statistics = [jnp.where(jnp.isfinite(outputs).all(axis=1), wrong, jnp.nan)]
        else:
            error = jnp.abs(outputs[:, 0] - targets)
            statistics = [error, error**2, error * table.reciprocals[chunk]]
            bins = jnp.clip(jnp.log(error) / math.log(BIN_RATIO) + BINS // 2, 0, BINS - 1)
            histogram = histogram.at[bins.astype(jnp.int32)].add(table.cells[chunk] >= 0)
        added = jax.ops.segment_sum(jnp.stack(statistics, axis=1), table.cells[chunk], cells)
        return Sums(sums.by_cell + added, histogram)

    zeros = Sums(jnp.zeros((cells, 1 if classifying else 3)), jnp.zeros(BINS, jnp.int32))
    return jax.lax.fori_loop(start, stop, add_chunk, zeros)


@jax.jit(static_argnames="cells")
def score_outputs(outputs: jax.Array, cells: int, table: HeldOutTable, start: Scalar) -> Sums:
    """The same, for `[chunk, row, output]` values that were worked out elsewhere."""
    return error_sums(
        lambda chunk: outputs[chunk - start], cells, table, start, start + len(outputs)
    )
