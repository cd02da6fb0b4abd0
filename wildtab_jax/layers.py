"""Flax layers shared by the models and DANN's discriminator."""

import functools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from wildtab_jax.core import xla


def uniform(fan_in: int) -> Callable[[jax.Array, tuple[int, ...]], jax.Array]:
    """PyTorch's initialiser: uniform in ±1/√fan-in."""
    return functools.partial(jax.random.uniform, minval=-(fan_in**-0.5), maxval=fan_in**-0.5)


class Linear(nn.Module):
    """A dense layer over the last `input_axes` axes, whose bias starts as its weights do."""

    width: int
    input_axes: int = 1
    zero_bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch, inputs = x.shape[: -self.input_axes], x.shape[-self.input_axes :]
        fan_in = math.prod(inputs)
        kernel = self.param("kernel", uniform(fan_in), (*inputs, self.width))
        initial = nn.initializers.zeros if self.zero_bias else uniform(fan_in)
        bias = self.param("bias", initial, (self.width,))
        rows, kernel = x.reshape(-1, fan_in), kernel.reshape(fan_in, self.width)
        return (xla.matmul(rows, kernel) + bias).reshape(*batch, self.width)


def dropout(x: jax.Array, rate: ArrayLike, key: jax.Array) -> jax.Array:
    """Unlike Flax's, at a rate that may differ between vmapped runs."""
    return jnp.where(_keep(x, rate, key), x * (1 / (1 - rate)), 0)


def relu_dropout(x: jax.Array, rate: ArrayLike, key: jax.Array) -> jax.Array:
    """`dropout(relu(x))`, with a cheaper backward pass."""
    return _gate(x, _keep(x, rate, key), 1 / (1 - rate))


def _keep(x: jax.Array, rate: ArrayLike, key: jax.Array) -> jax.Array:
    return jax.random.bits(key, x.shape, jnp.uint32) >= jnp.uint32(rate * 2.0**32)


@jax.custom_jvp
def _gate(x: jax.Array, keep: jax.Array, scale: ArrayLike) -> jax.Array:
    return jnp.where(keep, jnp.maximum(x, 0) * scale, 0)


@_gate.defjvp
def _gate_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    # The output shows which units were open, so the backward pass needs no mask or input.
    x, keep, scale = primals
    y = _gate(x, keep, scale)
    return y, jnp.where(y > 0, tangents[0] * scale, 0)
