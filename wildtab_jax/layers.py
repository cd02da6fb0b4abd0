"""Flax layers shared by the models and DANN's discriminator."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


class Linear(nn.Module):
    """A dense layer that starts as PyTorch's does: weights and bias uniform in ±1/√fan-in."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        bound = x.shape[-1] ** -0.5
        uniform = functools.partial(jax.random.uniform, minval=-bound, maxval=bound)
        kernel = self.param("kernel", uniform, (x.shape[-1], self.width))
        return x @ kernel + self.param("bias", uniform, (self.width,))


def relu_dropout(x: jax.Array, rate: ArrayLike, key: jax.Array) -> jax.Array:
    """ReLU, then dropout at a rate that may differ between vmapped runs."""
    keep = jax.random.uniform(key, x.shape, jnp.float32) >= rate
    return _gate(x, keep, 1 / (1 - rate))


@jax.custom_jvp
def _gate(x: jax.Array, keep: jax.Array, scale: ArrayLike) -> jax.Array:
    return jnp.where(keep, jnp.maximum(x, 0) * scale, 0)


@_gate.defjvp
def _gate_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    # The output shows which units were open, so the backward pass needs no mask or input.
    x, keep, scale = primals
    y = _gate(x, keep, scale)
    return y, jnp.where(y > 0, tangents[0] * scale, 0)
