"""Flax layers shared by the models and DANN's discriminator."""

import functools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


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
        precision = jax.default_matmul_precision.value
        product = _product(precision, rows, kernel) if _transposing_pays(rows) else rows @ kernel
        return (product + bias).reshape(*batch, self.width)


def _transposing_pays(rows: jax.Array) -> bool:
    """Whether XLA is slow on a transposed left operand, and this one fits in the cache."""
    on_one_cpu = jax.default_backend() == "cpu" and jax.sharding.get_abstract_mesh().empty
    return jax.__version_info__ < (0, 11) and on_one_cpu and rows.size <= 2**14


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _product(precision: str | None, x: jax.Array, kernel: jax.Array) -> jax.Array:
    return jnp.matmul(x, kernel, precision=precision)


def _product_backward(precision: str | None, saved: tuple, cotangent: jax.Array) -> tuple:
    # The barrier makes XLA transpose the narrower side in memory, and so keep to those kernels.
    x, kernel = saved
    with jax.default_matmul_precision(precision):
        if cotangent.shape[1] < x.shape[1]:
            return cotangent @ kernel.T, (jax.lax.optimization_barrier(cotangent.T) @ x).T
        return cotangent @ kernel.T, jax.lax.optimization_barrier(x.T) @ cotangent


_product.defvjp(lambda precision, *both: (_product(precision, *both), both), _product_backward)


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
