"""Rows grouped by domain, whether they lie in equal blocks or each carry an id.

The penalties are written once, against these few operations. For blocks the sizes are constants,
so the compiler removes every mask.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


@dataclasses.dataclass(frozen=True)
class Groups:
    """Made by `group`.

    Attributes:
        shape: Of the arrays' leading axes: `[domain, row]` for blocks, or `[row]`.
        ids: `[row]`, negative for padding.
        sizes: `[domain]`.
    """

    shape: tuple[int, ...]
    ids: Any
    sizes: Any

    @property
    def in_blocks(self) -> bool:
        return len(self.shape) == 2

    def rows(self, values: jax.Array) -> jax.Array:
        """`[row, ...]`, with zeros for padding, whatever it held."""
        values = values.reshape(len(self.ids), *values.shape[len(self.shape) :])
        return values if self.in_blocks else jnp.where(_column(self.ids >= 0, values), values, 0)

    def sums(self, values: jax.Array) -> jax.Array:
        """From `[row, ...]` to `[domain, ...]`."""
        if self.in_blocks:
            return values.reshape(*self.shape, *values.shape[1:]).sum(axis=1)
        return jax.ops.segment_sum(values, self.ids, len(self.sizes))

    def means(self, values: jax.Array) -> jax.Array:
        return self.divide(self.sums(values), self.sizes)

    def spread(self, values: ArrayLike) -> jax.Array:
        """From `[domain, ...]` to `[row, ...]`."""
        if self.in_blocks:
            return jnp.repeat(values, self.shape[1], axis=0)
        return self.rows(jnp.asarray(values)[self.ids])

    def centred(self, values: jax.Array) -> jax.Array:
        return values - self.spread(self.means(values))

    def outer_sums(self, values: jax.Array) -> jax.Array:
        """From `[row, feature]` to `[domain, feature, feature]`."""
        if self.in_blocks:
            return gram(values.reshape(*self.shape, -1).mT)
        own = jnp.where(self._members()[:, :, None], values[:, None], 0)
        return jnp.einsum("rdi,rj->dij", own, values, precision="highest")

    def positions(self) -> Any:
        """`[row]`, each row's number within its domain."""
        if self.in_blocks:
            return np.arange(len(self.ids)) % self.shape[1]
        return jnp.sum(self._members() * (self._members().cumsum(axis=0) - 1), axis=1)

    def average(self, values: jax.Array, least_rows: int) -> jax.Array:
        """Of `[domain, ...]` values, over the domains with enough rows. Zero if none has."""
        enough = self.sizes >= least_rows
        total = jnp.where(_column(enough, values), values, 0).sum(axis=0)
        return self.checked(total / jnp.maximum(enough.sum(), 1))

    def checked(self, result: jax.Array) -> jax.Array:
        """NaN if an id is too large, since no error can be raised under `jit`."""
        if self.in_blocks:
            return result
        return result * jnp.where((self.ids >= len(self.sizes)).any(), jnp.nan, 1)

    @staticmethod
    def divide(values: jax.Array, counts: ArrayLike) -> jax.Array:
        """By `[domain]` counts. The guard comes first, or NaNs would reach the gradient."""
        return values / _column(jnp.maximum(counts, 1), values).astype(values.dtype)

    def _members(self) -> jax.Array:
        return self.ids[:, None] == jnp.arange(len(self.sizes))


def group(
    name: str,
    shape: tuple[int, ...],
    domains: ArrayLike | None,
    num_domains: int | None,
    *,
    trailing: str = "",
    least_rows: int = 1,
) -> Groups:
    """Checks the `shape` of the argument called `name`, which may have one `trailing` axis."""
    leading, last = (shape[:-1], f", {trailing}") if trailing else (shape, "")
    if domains is None:
        if len(leading) != 2 or leading[1] < least_rows or not leading[0]:
            raise ValueError(
                f"{name} must be [domain, row >= {least_rows}{last}], got {shape}. "
                f"For a flat [row{last}] batch, pass domains and num_domains."
            )
        count, rows = leading
        return Groups(leading, np.repeat(np.arange(count), rows), np.full(count, rows))

    ids = jnp.asarray(domains)
    if len(leading) != 1:
        raise ValueError(f"with domains, {name} must be [row{last}], got {shape}")
    if ids.shape != leading or not jnp.issubdtype(ids.dtype, jnp.integer):
        raise ValueError(f"domains must be {leading} integers, got {ids.shape} of {ids.dtype}")
    if not isinstance(num_domains, int | np.integer) or num_domains < 1:
        raise ValueError(f"with domains, num_domains must be a static count, got {num_domains!r}")
    if isinstance(domains, np.ndarray) and domains.max() >= num_domains:
        raise ValueError(f"domains must be below num_domains={num_domains}, got {domains.max()}")
    ids = ids.astype(jnp.int32)
    return Groups(leading, ids, jax.ops.segment_sum(jnp.ones_like(ids), ids, num_domains))


def _gram(rows: jax.Array) -> jax.Array:
    return jnp.matmul(jax.lax.optimization_barrier(rows), rows.mT, precision="highest")


@jax.custom_jvp
def gram(rows: jax.Array) -> jax.Array:
    """`rows @ rows.mT`, only for use in a function that gives a matrix and its transpose one value.

    The two halves of its derivative then count the same, so one product does for both.
    """
    return _gram(rows)


@gram.defjvp
def _gram_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return _gram(*primals), 2 * jnp.matmul(tangents[0], primals[0].mT, precision="highest")


def _column(values: Any, like: jax.Array) -> Any:
    return values.reshape(-1, *[1] * (like.ndim - 1))
