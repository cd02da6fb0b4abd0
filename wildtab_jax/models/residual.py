"""A network that corrects a fixed linear model.

None is trained today. Workdirs and exports from the first version of the recipe hold some.
"""

import functools
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from wildtab_jax.core.families import find_family
from wildtab_jax.core.records import Arrays
from wildtab_jax.models.family import NetworkFamily
from wildtab_jax.models.interface import Hparams, Network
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
    def at_true_shape(self, arrays: Arrays) -> "Residual":
        return self.clone(network=self.network.at_true_shape(arrays))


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
