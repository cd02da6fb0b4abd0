"""One model's errors on held-out rows, summed by cell on the device."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from wildtab_jax.core.metrics import Metric, RowError, metrics_of, rank_indices
from wildtab_jax.core.target import CLASSIFICATION, REGRESSION, Target
from wildtab_jax.penalties import Scalar

# Absolute errors, in deviations of the target, are counted in bins of this ratio about 1.
BIN_RATIO, BINS = 2 ** (1 / 8), 320


class Sums(NamedTuple):
    """One model's tally so far.

    Attributes:
        by_cell: `[cell, metric]` sums of row errors, for the task's metrics that have one.
        histogram: `[bin]` counts of the absolute errors, or for classes `[group, class, 2, bin]`
            counts of the log-odds among the other classes' rows and among its own.
    """

    by_cell: jax.Array
    histogram: jax.Array


class Tally(NamedTuple):
    """The shapes of `Sums`. A histogram has a group for each cell, or else one for all."""

    cells: int
    metrics: int
    histogram: tuple[int, ...] = (BINS,)


class HeldOutTable(NamedTuple):
    """The held-out splits end to end, in chunks, so that one program scores any of them."""

    inputs: jax.Array  # [chunk, row, input]
    targets: jax.Array  # [chunk, row]
    reciprocals: jax.Array  # [chunk, row], turning an absolute error into a relative one
    cells: jax.Array  # [chunk, row], -1 for the rows that fill out a split's last chunk


def tally_for(cells: int, target: Target, metric: Metric) -> Tally:
    count = sum(bool(each.row_error) for each in metrics_of(target.task))
    if not target.classes:
        return Tally(cells, count)
    groups, budget = (1, 2**13) if metric.row_error else (cells, 2**21)
    bins = min(max(budget // (2 * groups * target.outputs), 64), 1024)
    return Tally(cells, count, (groups, target.outputs, 2, 2 * bins))


def no_errors(tally: Tally, table: HeldOutTable) -> Sums:
    return Sums(jnp.zeros((tally.cells, tally.metrics)), jnp.zeros(tally.histogram, jnp.int32))


def add_errors(sums: Sums, outputs: jax.Array, table: HeldOutTable, chunk: Scalar) -> Sums:
    """Adds the errors of one chunk's `[row, output]` values."""
    targets, cells, histogram = table.targets[chunk], table.cells[chunk], sums.histogram
    statistics = [each(outputs, targets, table.reciprocals[chunk]) for each in _row_errors(table)]
    if histogram.ndim > 1:
        groups = jnp.clip(cells, 0, len(histogram) - 1)[:, None]
        places = groups, *rank_indices(outputs, targets, histogram.shape[-1])
        histogram = histogram.at[places].add(cells[:, None] >= 0)
    else:
        error = jnp.abs(outputs[:, 0] - targets)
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
    cells: Tally,
    table: HeldOutTable,
    start: Scalar,
    count: Scalar | int,
) -> Sums:
    """Sums over `count` chunks from `start`. `predict` gives a chunk's `[row, output]` values."""

    def add_chunk(taken: Scalar, sums: Sums) -> Sums:
        return add_errors(sums, predict(start + taken), table, start + taken)

    return jax.lax.fori_loop(0, count, add_chunk, no_errors(cells, table))


@jax.jit(static_argnames="cells")
def score_outputs(outputs: jax.Array, cells: Tally, table: HeldOutTable, start: Scalar) -> Sums:
    """The `error_sums` of `[chunk, row, output]` values that were worked out elsewhere."""
    return error_sums(lambda chunk: outputs[chunk - start], cells, table, start, len(outputs))


def _row_errors(table: HeldOutTable) -> list[RowError]:
    task = CLASSIFICATION if jnp.issubdtype(table.targets.dtype, jnp.integer) else REGRESSION
    return [each.row_error for each in metrics_of(task) if each.row_error]
