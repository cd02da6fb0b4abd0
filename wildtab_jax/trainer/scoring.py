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


def no_errors(cells: int, table: HeldOutTable) -> Sums:
    statistics = 1 if _is_classifying(table) else 3
    return Sums(jnp.zeros((cells, statistics)), jnp.zeros(BINS, jnp.int32))


def add_errors(sums: Sums, outputs: jax.Array, table: HeldOutTable, chunk: Scalar) -> Sums:
    """Adds the errors of one chunk's `[row, output]` values.

    The statistics are the absolute, squared and relative error, or else only the mistakes.
    """
    targets, cells, histogram = table.targets[chunk], table.cells[chunk], sums.histogram
    if _is_classifying(table):
        wrong = outputs.argmax(axis=1) != targets
        # An argmax over NaNs would pass for an answer.
        statistics = [jnp.where(jnp.isfinite(outputs).all(axis=1), wrong, jnp.nan)]
    else:
        error = jnp.abs(outputs[:, 0] - targets)
        statistics = [error, error**2, error * table.reciprocals[chunk]]
        bins = jnp.clip(jnp.log(error) / math.log(BIN_RATIO) + BINS // 2, 0, BINS - 1)
        histogram = histogram.at[bins.astype(jnp.int32)].add(cells >= 0)
    added = jax.lax.platform_dependent(
        jnp.stack(statistics, axis=1),
        cpu=lambda values: jax.ops.segment_sum(values, cells, len(sums.by_cell)),
        default=lambda values: masked_sums(values, cells, len(sums.by_cell)),
    )
    return Sums(sums.by_cell + added, histogram)


def masked_sums(values: jax.Array, cells: jax.Array, count: int) -> jax.Array:
    """From `[row, statistic]` to `[cell, statistic]`, in a fixed order.

    On a GPU, `segment_sum` adds in whichever order its threads arrive, and so rounds by chance.
    """
    return jnp.where(cells == jnp.arange(count)[:, None, None], values.T, 0).sum(axis=2)


def error_sums(
    predict: Callable[[Scalar], jax.Array],
    cells: int,
    table: HeldOutTable,
    start: Scalar,
    count: Scalar | int,
) -> Sums:
    """Sums over `count` chunks from `start`. `predict` gives a chunk's `[row, output]` values."""

    def add_chunk(taken: Scalar, sums: Sums) -> Sums:
        return add_errors(sums, predict(start + taken), table, start + taken)

    return jax.lax.fori_loop(0, count, add_chunk, no_errors(cells, table))


@jax.jit(static_argnames="cells")
def score_outputs(outputs: jax.Array, cells: int, table: HeldOutTable, start: Scalar) -> Sums:
    """The `error_sums` of `[chunk, row, output]` values that were worked out elsewhere."""
    return error_sums(lambda chunk: outputs[chunk - start], cells, table, start, len(outputs))


def _is_classifying(table: HeldOutTable) -> bool:
    return jnp.issubdtype(table.targets.dtype, jnp.integer)
