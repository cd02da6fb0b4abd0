"""Batches, drawn on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from wildtab_jax.objectives.interface import Batch

DOMAINS_PER_STEP = 4


class TrainTable(NamedTuple):
    """The training rows, sorted by domain."""

    inputs: jax.Array  # [row, input]
    targets: jax.Array  # [row]
    starts: jax.Array  # [domain], the first row of each
    sizes: jax.Array  # [domain]


def batch_shape(batch_size: int, domains: int) -> tuple[int, int]:
    """The domains in a step, and the equal share of its rows that each gets."""
    present = min(domains, DOMAINS_PER_STEP)
    return present, batch_size // present


def sample_batch(key: jax.Array, table: TrainTable, batch_size: int) -> Batch:
    """Draws rows with replacement, from all domains or from a few drawn by size."""
    domain_key, row_key = jax.random.split(key)
    present, rows_each = batch_shape(batch_size, len(table.sizes))
    if present == len(table.sizes):
        domains = jnp.arange(present)
    else:
        # The first to finish a race of exponential clocks are a sample without replacement.
        clocks = jax.random.exponential(domain_key, table.sizes.shape) / table.sizes
        _, domains = jax.lax.top_k(-clocks, present)

    # The remainder favours some rows by at most size / 2^32.
    bits = jax.random.bits(row_key, (present, rows_each), jnp.uint32)
    rows = table.starts[domains, None] + bits % table.sizes[domains, None]
    return Batch(table.inputs[rows], table.targets[rows], domains)
