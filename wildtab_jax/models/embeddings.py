"""Embeddings of numeric inputs (Gorishniy et al., 2022): an encoding, then Linear and ReLU."""

import math
from collections.abc import Sequence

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
        return _per_input_layer(self, waves)

    @nn.nowrap
    def bucket(self, space: Space) -> "Periodic":
        frequencies = bucket_size(self.frequencies, space["frequencies"])
        return Periodic(frequencies, bucket_size(self.size, space["embedding"]))

    @nn.nowrap
    def trimmed(self, others: Sequence["Periodic"]) -> "Periodic":
        frequencies = covering_size((each.frequencies for each in others), self.frequencies)
        return Periodic(frequencies, covering_size((each.size for each in others), self.size))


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
        start, slope, floor, cap = (
            self.variable("constants", name, jnp.zeros, (x.shape[1], self.bins)).value[:, None]
            for name in ("start", "slope", "floor", "cap")
        )
        return _per_input_layer(self, jnp.clip((x.T[:, :, None] - start) * slope, floor, cap))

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
    constants = {name: np.zeros(shape) for name in ("start", "slope", "floor", "cap")}
    for index, each in enumerate(edges):
        if bins := len(each) - 1:  # a constant input has one edge, and is encoded as zeros
            constants["start"][index, :bins] = each[:-1]
            constants["slope"][index, :bins] = 1 / np.diff(each)
            constants["floor"][index, 0] = -np.inf
            constants["cap"][index, :bins] = [1] * (bins - 1) + [np.inf]
    return constants


def _per_input_layer(module: Embedding, encoded: jax.Array) -> jax.Array:
    """From `[input, row, ...]` to `[row, input, size]`, with weights of each input's own."""
    inputs, rows, *axes = encoded.shape
    initial = uniform(module.encoded)
    kernel = module.param("kernel", initial, (inputs, *axes, module.size))
    bias = module.param("bias", initial, (inputs, module.size))
    hidden = xla.matmul(encoded.reshape(inputs, rows, -1), kernel.reshape(inputs, -1, module.size))
    return nn.relu(hidden + bias[:, None]).transpose(1, 0, 2)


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
