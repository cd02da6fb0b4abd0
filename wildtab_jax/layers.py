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
        bias = self.param("bias", uniform, (self.width,))
        rows = x.reshape(-1, x.shape[-1])
        product = _product(rows, kernel) if _slow_left_transpose() else rows @ kernel
        return (product + bias).reshape(*x.shape[:-1], self.width)


def _slow_left_transpose() -> bool:
    """Whether XLA leaves its fast kernels for a product whose left side is transposed."""
    return jax.__version_info__ < (0, 11) and jax.default_backend() == "cpu"


@jax.custom_vjp
def _product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return x @ kernel


def _product_backward(saved: tuple, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    # The barrier makes XLA transpose the narrower side in memory, and so keep to those kernels.
    x, kernel = saved
    if cotangent.shape[1] < x.shape[1]:
        return cotangent @ kernel.T, (jax.lax.optimization_barrier(cotangent.T) @ x).T
    return cotangent @ kernel.T, jax.lax.optimization_barrier(x.T) @ cotangent


_product.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _product_backward)


def relu_dropout(x: jax.Array, rate: ArrayLike, key: jax.Array) -> jax.Array:
    """ReLU, then dropout at a rate that may differ between vmapped runs."""
    keep = jax.random.bits(key, x.shape, jnp.uint32) >= jnp.uint32(rate * 2.0**32)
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
