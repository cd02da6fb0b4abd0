"""JAX keys backed by a cheap counter hash.

With the default Threefry keys, dropout masks take half of a small model's step. These keys work
with all of `jax.random` and Flax, cost three multiplications a word, and give the same bits on
every device. They are good enough for masks, batches and initial weights, and for nothing secret.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jax.typing import ArrayLike

_GOLDEN = np.uint32(0x9E3779B9)
# The multipliers of Chris Wellons's public-domain "lowbias32" hash.
_FIRST, _SECOND = np.uint32(0x7FEB352D), np.uint32(0x846CA68B)
_PROPOSALS = 12  # each is accepted 19 times in 20, so all fail less than once in 10^15


def key(seed: ArrayLike) -> jax.Array:
    """Like `jax.random.key`, for a 32-bit seed."""
    return jax.random.key(seed, impl=_COUNTER_HASH)


def beta(key: jax.Array, a: ArrayLike, b: ArrayLike) -> jax.Array:
    """One draw from Beta(a, b), for scalar `a` and `b`.

    `jax.random.beta` loops until it accepts a proposal, which makes an accelerator wait for the
    host. This makes a fixed number of Marsaglia and Tsang's (2000) proposals at once.
    """
    normal_key, accept_key, boost_key = jax.random.split(key, 3)
    shapes = jnp.array([a, b], float)
    # A Gamma(s) variable is a Gamma(s + 1) one times U^(1/s). Logarithms keep a small s in range.
    d, x = shapes + 2 / 3, jax.random.normal(normal_key, (_PROPOSALS, 2))
    v = (1 + x / jnp.sqrt(9 * d)) ** 3
    log_v = jnp.log(jnp.where(v > 0, v, 1))
    threshold = -jax.random.exponential(accept_key, x.shape)
    accepted = (v > 0) & (threshold < x**2 / 2 + d * (1 - v + log_v))
    first = jnp.arange(_PROPOSALS)[:, None] == accepted.argmax(axis=0)
    boost = -jax.random.exponential(boost_key, (2,)) / jnp.maximum(shapes, 1e-30)
    log_gammas = jnp.log(d) + log_v.sum(axis=0, where=first) + boost
    return jax.nn.sigmoid(log_gammas[0] - log_gammas[1])


def _hash(counter: jax.Array, offset: ArrayLike, salt: ArrayLike) -> jax.Array:
    # The salt enters midway, so two keys' streams are never shifted copies of each other.
    x = counter * _GOLDEN + offset
    x = ((x ^ (x >> 16)) * _FIRST) ^ salt
    x = (x ^ (x >> 15)) * _SECOND
    return x ^ (x >> 16)


def _counters(shape: tuple[int, ...]) -> jax.Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _fold_in(words: jax.Array, data: ArrayLike) -> jax.Array:
    return _hash(jnp.uint32(data), words, words[::-1])


def _seed(seed: jax.Array) -> jax.Array:
    return _fold_in(jnp.array([_FIRST, _SECOND]), seed)


def _split(words: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return _fold_in(words, ~_counters(shape)[..., None])


def _random_bits(words: jax.Array, bit_width: int, shape: tuple[int, ...]) -> jax.Array:
    bits = _hash(_counters(shape), words[0], words[1]).astype(f"uint{bit_width}")
    if bit_width == 64:
        bits = bits << 32 | _hash(_counters(shape), words[1], words[0])
    return bits


_COUNTER_HASH = define_prng_impl(
    key_shape=(2,),
    seed=_seed,
    split=_split,
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="counter_hash",
    tag="hash",
)
