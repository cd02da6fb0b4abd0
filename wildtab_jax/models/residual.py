"""A network that corrects a fixed linear model.

A linear fit finds directions that short training misses, and goes on sensibly beyond the range of
the training rows.
"""

import functools
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from wildtab_jax.core.families import find_family
from wildtab_jax.core.records import Arrays
from wildtab_jax.models.family import NetworkFamily
from wildtab_jax.models.interface import Fitters, Hparams, Network
from wildtab_jax.spaces import Space


class Residual(Network):
    network: Network

    @nn.compact
    def __call__(
        self, x: jax.Array, hparams: Hparams, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        kernel = self.variable("constants", "kernel", jnp.zeros, (x.shape[1], self.outputs))
        bias = self.variable("constants", "bias", jnp.zeros, self.outputs)
        features, corrections = self.network(x, hparams, train=train)
        return features, x @ kernel.value + bias.value + corrections

    @nn.nowrap
    def multiplications(self, inputs: int) -> int:
        return self.network.multiplications(inputs) + inputs * self.outputs

    @nn.nowrap
    def weights(self, inputs: int) -> int:
        return self.network.weights(inputs)

    @nn.nowrap
    def fit_constants(self, hparams: Mapping[str, float], fitters: Fitters) -> Arrays:
        inner = self.network.fit_constants(hparams, fitters)
        named = {name.replace("/", "/network/", 1): array for name, array in inner.items()}
        return named | {f"constants/{name}": array for name, array in fitters.linear().items()}

    @nn.nowrap
    def at_true_shape(self, arrays: Arrays) -> "Residual":
        return self.clone(network=self.network.at_true_shape(arrays))

    @nn.nowrap
    def bucket(self, space: Space) -> "Residual":
        return self.clone(network=self.network.bucket(space))

    @nn.nowrap
    def shared_hparams(self) -> tuple[str, ...]:
        return self.network.shared_hparams()


class ResidualFamily(NetworkFamily):
    """Around whichever network `model.name` names."""

    @functools.cached_property
    def _inner(self) -> NetworkFamily:
        return find_family(self.settings.name, self.settings, self.own)

    @property
    def space(self) -> Space:
        return self._inner.space

    @property
    def own_code(self) -> str | None:
        return self._inner.own_code

    def build(self, outputs: int, hparams: Mapping[str, float]) -> Residual:
        return Residual(self._inner.width, outputs, self._inner.build(outputs, hparams))
