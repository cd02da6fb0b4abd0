"""The paper's MLP, on the inputs themselves or on an embedding of each."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from wildtab_jax.layers import Linear, relu_dropout
from wildtab_jax.models.embeddings import Embedding
from wildtab_jax.models.interface import Hparams, Model
from wildtab_jax.spaces import Space


class MLP(Model):
    """Hidden layers of Linear, ReLU and dropout, then a linear head.

    Attributes:
        padded: Whether a run may have fewer than `layers` layers. Those past its own
            `hparams["layers"]` pass their input on, so runs of any depth can share a program.
    """

    layers: int
    embedding: Embedding | None = None
    padded: bool = False

    @nn.compact
    def __call__(
        self, x: jax.Array, hparams: Hparams, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        if self.embedding:
            x = self.embedding(x, hparams)
        for index in range(self.layers):
            hidden = Linear(self.width, input_axes=x.ndim - 1, name=f"hidden_{index}")(x)
            if train:
                hidden = relu_dropout(hidden, hparams["dropout"], self.make_rng("dropout"))
            else:
                hidden = nn.relu(hidden)
            may_skip = self.padded and index > 0
            x = jnp.where(index < hparams["layers"], hidden, x) if may_skip else hidden
        return x, Linear(self.outputs, name="head")(x)

    @nn.nowrap
    def multiplications(self, inputs: int) -> int:
        each_input = self.width
        if self.embedding:
            each_input = self.embedding.size * (self.embedding.encoded + self.width)
        return inputs * each_input + self.width * ((self.layers - 1) * self.width + self.outputs)

    @nn.nowrap
    def bucket(self, space: Space) -> "MLP":
        depths = space["layers"].range
        return self.clone(
            layers=int(depths[1]) if depths else self.layers,
            padded=bool(depths),
            embedding=self.embedding and self.embedding.bucket(space),
        )
