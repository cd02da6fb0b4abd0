"""Embeddings of numeric inputs (Gorishniy et al., 2022): an encoding, then Linear and ReLU."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from wildtab_jax.core import xla
from wildtab_jax.core.records import Arrays
from wildtab_jax.layers import uniform
from wildtab_jax.models.interface import Hparams, bucket_size, covering_size
from wildtab_jax.spaces import Space

# Taylor's series for sin(2 pi t), good to 1e-11 for |t| <= 1/4.
_SINE = [(-1) ** n * (2 * math.pi) ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(8)]
_LEAST_LOOKUP = 3000  # weights for each input. With fewer, multiplying by all of them is quicker


class Periodic(nn.Module):
    """PLR: the cosine and sine of each input at trainable frequencies."""

    frequencies: int
    size: int

    @property
    def encoded(self) -> int:
        return 2 * self.frequencies

    @nn.compact
    def __call__(self, x: jax.Array, hparams: Hparams) -> jax.Array:
        """Maps `[row, input]` to `[row, input, size]`."""
        shape = (x.shape[1], self.frequencies)
        rates = self.param("rates", lambda key: hparams["sigma"] * jax.random.normal(key, shape))
        turns = x.T[:, :, None] * rates[:, None]
        waves = jnp.stack([sine(turns, 0.25), sine(turns, 0.0)], axis=2)
        # A padded frequency is zero, but its cosine is not.
        waves = jnp.where(jnp.arange(self.frequencies) < hparams["frequencies"], waves, 0)
        kernel, bias = _per_input_weights(self, (x.shape[1], 2, self.frequencies))
        return nn.relu(_per_input_product(waves, kernel) + bias)

    @nn.nowrap
    def bucket(self, space: Space) -> "Periodic":
        frequencies = bucket_size(self.frequencies, space["frequencies"])
        return Periodic(frequencies, bucket_size(self.size, space["embedding"]))

    @nn.nowrap
    def trimmed(self, others: Sequence["Periodic"]) -> "Periodic":
        frequencies = covering_size((each.frequencies for each in others), self.frequencies)
        return Periodic(frequencies, covering_size((each.size for each in others), self.size))


class Bins(NamedTuple):
    """Arrays over inputs and bins. A padded bin is all zeros, and so encodes nothing."""

    start: jax.Array
    slope: jax.Array
    floor: jax.Array
    cap: jax.Array

    def progress(self, x: jax.Array) -> jax.Array:
        return jnp.clip((x - self.start) * self.slope, self.floor, self.cap)


class PiecewiseLinear(nn.Module):
    """T-LR: how far each input has come through each of its bins.

    The bins are constants, which `bin_constants` makes.
    """

    bins: int
    size: int

    @property
    def encoded(self) -> int:
        return self.bins

    @nn.compact
    def __call__(self, x: jax.Array, hparams: Hparams) -> jax.Array:
        """Maps `[row, input]` to `[row, input, size]`."""
        shape = (x.shape[1], self.bins)
        bins = Bins(
            *(self.variable("constants", each, jnp.zeros, shape).value for each in Bins._fields)
        )
        kernel, bias = _per_input_weights(self, shape)
        on_cpu = _by_lookup if self.bins * self.size >= _LEAST_LOOKUP else _by_product
        # On a GPU the lookup's gradient would be summed in an order that varies.
        hidden = jax.lax.platform_dependent(x, bins, kernel, cpu=on_cpu, default=_by_product)
        return nn.relu(hidden + bias)

    @nn.nowrap
    def bucket(self, space: Space) -> "PiecewiseLinear":
        bins = bucket_size(self.bins, space["max_leaves"])
        return PiecewiseLinear(bins, bucket_size(self.size, space["embedding"]))

    @nn.nowrap
    def trimmed(self, others: Sequence["PiecewiseLinear"]) -> "PiecewiseLinear":
        bins = covering_size((each.bins for each in others), self.bins)
        return PiecewiseLinear(bins, covering_size((each.size for each in others), self.size))


Embedding = Periodic | PiecewiseLinear


def bin_constants(edges: Sequence[np.ndarray]) -> Arrays:
    """`[input, bin]` arrays from each input's edges. The two end bins extrapolate."""
    shape = (len(edges), max(1, max(map(len, edges)) - 1))
    constants = {name: np.zeros(shape) for name in Bins._fields}
    for index, each in enumerate(edges):
        if bins := len(each) - 1:  # a constant input has one edge, and is encoded as zeros
            constants["start"][index, :bins] = each[:-1]
            constants["slope"][index, :bins] = 1 / np.diff(each)
            constants["floor"][index, 0] = -np.inf
            constants["cap"][index, :bins] = [1] * (bins - 1) + [np.inf]
    return constants


def _per_input_weights(module: Embedding, encoded: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """A kernel and a bias for each input, for an encoding of shape `[input, ...]`."""
    initial = uniform(module.encoded)
    kernel = module.param("kernel", initial, (*encoded, module.size))
    return kernel, module.param("bias", initial, (encoded[0], module.size))


def _per_input_product(encoded: jax.Array, kernel: jax.Array) -> jax.Array:
    """From `[input, row, ...]` to `[row, input, size]`."""
    (inputs, rows, *_), size = encoded.shape, kernel.shape[-1]
    hidden = xla.matmul(encoded.reshape(inputs, rows, -1), kernel.reshape(inputs, -1, size))
    return hidden.transpose(1, 0, 2)


def _by_product(x: jax.Array, bins: Bins, kernel: jax.Array) -> jax.Array:
    """The encoding of `[row, input]` values, times an `[input, bin, size]` kernel."""
    each_row = Bins(*(each[:, None] for each in bins))
    return _per_input_product(each_row.progress(x.T[:, :, None]), kernel)


def _by_lookup(x: jax.Array, bins: Bins, kernel: jax.Array) -> jax.Array:
    """What `_by_product` gives, with work that does not grow as rows times bins times size.

    A value has come all the way through the bins before its own, and not into any after it.
    """
    inputs, count, size = kernel.shape
    # The first bin has no lower end, and a padded one holds nothing.
    starts = jnp.where(bins.slope > 0, bins.start, jnp.inf)[:, 1:]
    search = functools.partial(jnp.searchsorted, side="right", method="scan_unrolled")
    own = jax.vmap(search, (0, 1), 1)(starts, x)
    places = jnp.arange(inputs) * count + own
    progress = Bins(*(each.ravel()[places] for each in bins)).progress(x)
    # It lies between the kernel's sums up to its own bin, and up to the one before if there is one.
    back = jnp.arange(2)[:, None, None]
    shares = jnp.where(back, (1 - progress) * (own > 0), progress)
    sums = _running_sums(kernel).reshape(-1, size)[jnp.maximum(places - back, 0)]
    return (shares[..., None] * sums).sum(axis=0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _running_sums(kernel: jax.Array, reverse: bool = False) -> jax.Array:
    """`cumsum` over the bins, in a tenth of the time that XLA takes on a CPU."""
    count = kernel.shape[1]

    def add(done: jax.Array, sums: jax.Array) -> jax.Array:
        own, before = (count - 1 - done, count - done) if reverse else (done, done - 1)
        return sums.at[:, own].add(sums[:, before])

    return jax.lax.fori_loop(1, count, add, kernel)


_running_sums.defvjp(
    lambda kernel, reverse: (_running_sums(kernel, reverse), None),
    lambda reverse, _, cotangent: (_running_sums(cotangent, not reverse),),
)


@jax.custom_jvp
def sine(turns: jax.Array, phase: float) -> jax.Array:
    """sin(2 pi (turns + phase)). Unlike `jnp.sin`, it vectorises on a CPU."""
    turns = turns - jnp.round(turns) + phase
    turns = turns - jnp.round(turns)
    folded = jnp.where(jnp.abs(turns) > 0.25, jnp.copysign(0.5, turns) - turns, turns)
    series = jnp.zeros_like(folded)
    for coefficient in reversed(_SINE):
        series = series * folded**2 + coefficient
    return series * folded


@sine.defjvp
def _sine_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    turns, phase = primals
    return sine(turns, phase), 2 * math.pi * sine(turns, phase + 0.25) * tangents[0]
