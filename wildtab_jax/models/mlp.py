"""The paper's MLP."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from wildtab_jax.layers import Linear, relu_dropout


class MLP(nn.Module):
    """Hidden layers of Linear, ReLU and dropout, then a linear head.

    Attributes:
        padded: Whether a run may have fewer than `layers` layers. Those past its own
            `hparams["layers"]` pass their input on, so runs of any depth can share a program.
    """

    width: int
    layers: int
    outputs: int
    padded: bool = False

    @nn.compact
    def __call__(
        self, x: jax.Array, hparams: Mapping[str, jax.Array], *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Maps `[row, input]` to `[row, width]` features and `[row, output]` predictions."""
        for index in range(self.layers):
            hidden = Linear(self.width, name=f"hidden_{index}")(x)
            if train:
                hidden = relu_dropout(hidden, hparams["dropout"], self.make_rng("dropout"))
            else:
                hidden = nn.relu(hidden)
            may_skip = self.padded and index > 0
            x = jnp.where(index < hparams["layers"], hidden, x) if may_skip else hidden
        return x, Linear(self.outputs, name="head")(x)

    def multiplications(self, inputs: int) -> int:
        """Those of one row's forward pass."""
        return self.width * (inputs + (self.layers - 1) * self.width + self.outputs)
