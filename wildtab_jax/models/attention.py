"""Multi-head self-attention, and two rearrangements of it that give its result for less work.

In the products, `r` is a row, `q` and `k` are the tokens that attend and are attended to, `h` is a
head, `d` a place within a head, and `w` a place within a token.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from wildtab_jax.layers import affine

Weights = tuple[jax.Array, jax.Array]  # a [width, width] kernel and its bias


class Lines(NamedTuple):
    """Tokens that each lie on a line of their own, as a table's do until attention mixes them."""

    values: jax.Array  # [row, token]
    slopes: jax.Array  # [token, width]
    offsets: jax.Array  # [token, width]

    def tokens(self) -> jax.Array:
        """`[row, token, width]`."""
        return self.values[:, :, None] * self.slopes + self.offsets


class Attention(NamedTuple):
    """One layer of attention, up to its output projection.

    Attributes:
        dropout: Applied to the weights that each query gives to the tokens.
    """

    query: Weights
    key: Weights
    value: Weights
    heads: int
    dropout: Callable[[jax.Array], jax.Array]

    def of_tokens(self, tokens: jax.Array, count: int | None = None) -> jax.Array:
        """From `[row, token, width]` to the first `count` tokens' `[row, token, head, d]`."""

        def project(x: jax.Array, weights: Weights) -> jax.Array:
            return self._by_head(affine(x.reshape(-1, x.shape[-1]), *weights).reshape(x.shape))

        queries = project(tokens[:, :count], self.query)
        keys, values = project(tokens, self.key), project(tokens, self.value)
        weights = self._weigh(jnp.einsum("rqhd,rkhd->rhqk", queries, keys))
        return jnp.einsum("rhqk,rkhd->rqhd", weights, values)

    def of_lines(self, lines: Lines) -> jax.Array:
        """`of_tokens(lines.tokens())`. A projection moves each line, and need not see the rows."""
        queries, keys, (slopes, offsets) = (
            (self._by_head(lines.slopes @ kernel), self._by_head(lines.offsets @ kernel + bias))
            for kernel, bias in (self.query, self.key, self.value)
        )
        # A score is linear in the query's value, and in the key's.
        both, own, other, neither = (
            jnp.einsum("qhd,khd->hqk", q, k) for q in queries for k in keys
        )
        x_query, x_key = lines.values[:, None, :, None], lines.values[:, None, None, :]
        weights = self._weigh(x_query * (x_key * both + own) + x_key * other + neither)
        mixed = jnp.einsum("rhqk,khd->rqhd", weights * x_key, slopes)
        return mixed + jnp.einsum("rhqk,khd->rqhd", weights, offsets)

    def of_first_token(self, tokens: jax.Array) -> jax.Array:
        """`of_tokens(tokens)[:, 0]`. It projects one vector for each head, and not every token."""
        queries = self._by_head(affine(tokens[:, 0], *self.query))
        # The keys' bias adds as much to every score, which the softmax ignores.
        sought = jnp.einsum("rhd,whd->rhw", queries, self._by_head(self.key[0]))
        weights = self._weigh(jnp.einsum("rhw,rkw->rhk", sought, tokens))
        found = jnp.einsum("rhk,rkw->rhw", weights, tokens)
        kernel, bias = map(self._by_head, self.value)
        return jnp.einsum("rhw,whd->rhd", found, kernel) + weights.sum(-1, keepdims=True) * bias

    def _weigh(self, scores: jax.Array) -> jax.Array:
        places = len(self.query[1]) // self.heads
        return self.dropout(jax.nn.softmax(scores * places**-0.5))

    def _by_head(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:-1], self.heads, -1)
