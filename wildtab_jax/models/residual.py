"""A network that corrects a fixed linear model.

A linear fit finds directions that short training misses, and goes on sensibly beyond the range of
the training rows.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from wildtab_jax.models.interface import Hparams, Model
from wildtab_jax.spaces import Space


class Residual(Model):
    network: Model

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
    def bucket(self, space: Space) -> "Residual":
        return self.clone(network=self.network.bucket(space))
