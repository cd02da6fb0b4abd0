"""Flax layers shared by the models and DANN's discriminator."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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

    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, bias = self.weights(x.shape[-self.input_axes :])
        hidden = affine(x.reshape(-1, len(kernel)), kernel, bias)
        return hidden.reshape(*x.shape[: -self.input_axes], self.width)

    @nn.compact
    def weights(self, inputs: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
        """The `[fan-in, width]` kernel and the bias, for input axes of these sizes."""
        fan_in = math.prod(inputs)
        kernel = self.param("kernel", uniform(fan_in), (*inputs, self.width))
        initial = nn.initializers.zeros if self.zero_bias else uniform(fan_in)
        return kernel.reshape(fan_in, self.width), self.param("bias", initial, (self.width,))


def dropout(x: jax.Array, rate: ArrayLike, key: jax.Array) -> jax.Array:
    """Unlike Flax's, at a rate that may differ between vmapped runs."""
    return jnp.where(_keep(x, rate, key), x * (1 / (1 - rate)), 0)


def relu_dropout(x: jax.Array, rate: ArrayLike, key: jax.Array | None) -> jax.Array:
    """`dropout(relu(x))`, with a cheaper backward pass. Without a `key` nothing is dropped."""
    return nn.relu(x) if key is None else _gate(x, _keep(x, rate, key), 1 / (1 - rate))


class OptionalLayer(NamedTuple):
    """A square `Linear` and then `relu_dropout`, which passes its input on unless `present`."""

    present: jax.Array
    weights: tuple[jax.Array, jax.Array]
    key: jax.Array | None


def optional_layers(
    x: jax.Array, rate: ArrayLike, key: jax.Array | None, layers: Sequence[OptionalLayer]
) -> jax.Array:
    """`relu_dropout(x, rate, key)`, and then each of the `layers` at the same rate.

    An absent layer costs next to nothing, unless `present` differs between vmapped runs.
    """
    rate = 0.0 if key is None else rate
    return _optional(jax.default_matmul_precision.value, x, rate, key, list(layers))


def affine(rows: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
    """From `[row, fan-in]` to `[row, width]`, by the weights of a `Linear`."""
    return xla.matmul(rows, kernel) + bias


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
    return y, _through_gate(y, tangents[0], scale)


def _through_gate(y: jax.Array, change: jax.Array, scale: ArrayLike) -> jax.Array:
    return jnp.where(y > 0, change * scale, 0)


# JAX's own derivative of a `cond` would copy the weights out of it, and fill in zeros otherwise.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _optional(precision: str | None, x: jax.Array, rate: Any, key: Any, layers: Any) -> jax.Array:
    return _optional_forward(precision, x, rate, key, layers)[0]


def _optional_forward(
    precision: str | None, x: jax.Array, rate: Any, key: Any, layers: Any
) -> tuple:
    outputs = [relu_dropout(x, rate, key)]
    for layer in layers:
        outputs.append(_layer_forward(precision, outputs[-1], rate, layer))
    return outputs[-1], (outputs, rate, layers)


def _optional_backward(precision: str | None, saved: tuple, cotangent: jax.Array) -> tuple:
    (*inputs, y), rate, layers = saved
    scale, gradients = 1 / (1 - rate), []
    # Each gate is passed where its cotangent is made. XLA then rounds as it does without `cond`.
    cotangent = _through_gate(y, cotangent, scale)
    for x, layer in zip(inputs[::-1], layers[::-1], strict=True):
        cotangent, own = _layer_backward(precision, x, scale, layer, cotangent)
        gradients.append(OptionalLayer(None, own, None))  # type: ignore[arg-type]
    return cotangent, None, None, gradients[::-1]


_optional.defvjp(_optional_forward, _optional_backward)


@jax.jit(static_argnums=0)  # so that all the layers are traced as one
def _layer_forward(precision: str | None, x: jax.Array, rate: Any, layer: OptionalLayer) -> Any:
    def through() -> jax.Array:
        return relu_dropout(affine(x, *layer.weights), rate, layer.key)

    with jax.default_matmul_precision(precision):
        return jax.lax.cond(layer.present, through, lambda: x)


@jax.jit(static_argnums=0)
def _layer_backward(
    precision: str | None, x: jax.Array, scale: Any, layer: OptionalLayer, cotangent: jax.Array
) -> tuple:
    def through() -> tuple:
        change, *gradients = jax.vjp(affine, x, *layer.weights)[1](cotangent)
        return _through_gate(x, change, scale), tuple(gradients)

    def past() -> tuple:
        return cotangent, jax.tree.map(jnp.zeros_like, layer.weights)

    with jax.default_matmul_precision(precision):
        return jax.lax.cond(layer.present, through, past)
