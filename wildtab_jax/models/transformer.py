"""FT-Transformer (Gorishniy et al., 2021), for numeric inputs."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from wildtab_jax.core.errors import UserError
from wildtab_jax.layers import Linear, dropout, uniform
from wildtab_jax.models.family import NetworkFamily, dropout_rate, optimizer_space
from wildtab_jax.models.interface import Hparams, Network
from wildtab_jax.spaces import Space

_TOKEN_WIDTHS = (96, 128, 192, 256, 320, 384)  # for 1 to 6 blocks


class FTTransformer(Network):
    """A token for each input, and a leading CLS token that becomes the features."""

    blocks: int
    heads: int

    @nn.compact
    def __call__(
        self, x: jax.Array, hparams: Hparams, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        rows, inputs = x.shape
        initial = uniform(self.width)
        tokens = x[:, :, None] * self.param("token_kernel", initial, (inputs, self.width))
        tokens += self.param("token_bias", initial, (inputs, self.width))
        cls = jnp.broadcast_to(self.param("cls", initial, (self.width,)), (rows, 1, self.width))
        tokens = jnp.concatenate([cls, tokens], axis=1)
        for index in range(self.blocks):
            block = _Block(self.heads, index == 0, index == self.blocks - 1, name=f"block_{index}")
            tokens = block(tokens, hparams, train)
        features = nn.relu(_layer_norm("final_norm")(tokens[:, 0]))
        return features, Linear(self.outputs, name="head")(features)

    @nn.nowrap
    def multiplications(self, inputs: int) -> int:
        tokens = inputs + 1
        keys_and_values = 2 * tokens * self.width**2
        each_query = 6 * self.width**2 + 2 * tokens * self.width
        return self.blocks * keys_and_values + ((self.blocks - 1) * tokens + 1) * each_query

    @nn.nowrap
    def weights(self, inputs: int) -> int:
        return self.width * (2 * inputs + 8 * self.blocks * self.width)


class TransformerFamily(NetworkFamily):
    @property
    def width(self) -> int:
        return self.settings.width or _TOKEN_WIDTHS[self.settings.blocks - 1]

    @property
    def space(self) -> Space:
        blocks = self.settings.blocks
        return {
            "attention_dropout": dropout_rate((blocks + 1) / 20),
            "dropout": dropout_rate((blocks - 1) / 20),
            **optimizer_space(weight_decay=1e-5),
        }

    def check(self) -> None:
        if self.width % (heads := self.settings.heads):
            raise UserError(f"model.width {self.width} must be a multiple of model.heads {heads}.")

    def build(self, outputs: int, hparams: Mapping[str, float]) -> FTTransformer:
        return FTTransformer(self.width, outputs, self.settings.blocks, self.settings.heads)


class _Block(nn.Module):
    heads: int
    is_first: bool
    is_last: bool

    @nn.compact
    def __call__(self, tokens: jax.Array, hparams: Hparams, train: bool) -> jax.Array:
        """Maps `[row, token, width]` to the same. The last block keeps only the CLS token."""
        width = tokens.shape[-1]

        def drop(x: jax.Array, rate: str) -> jax.Array:
            return dropout(x, hparams[rate], self.make_rng("dropout")) if train else x

        def project(name: str, x: jax.Array) -> jax.Array:
            x = Linear(width, zero_bias=True, name=name)(x)
            return x.reshape(*x.shape[:2], self.heads, -1)

        normed = tokens if self.is_first else _layer_norm("attention_norm")(tokens)
        kept = slice(1 if self.is_last else None)
        queries = project("q", normed[:, kept]) * (width // self.heads) ** -0.5
        scores = jnp.einsum("rqhd,rkhd->rhqk", queries, project("k", normed))
        weights = drop(nn.softmax(scores), "attention_dropout")
        mixed = jnp.einsum("rhqk,rkhd->rqhd", weights, project("v", normed))
        mixed = mixed.reshape(*mixed.shape[:2], width)
        if self.heads > 1:
            mixed = Linear(width, zero_bias=True, name="out")(mixed)
        tokens = tokens[:, kept] + mixed

        hidden = Linear(2 * (4 * width // 3), name="ffn_in")(_layer_norm("ffn_norm")(tokens))
        values, gates = jnp.split(hidden, 2, axis=-1)
        return tokens + Linear(width, name="ffn_out")(drop(values * nn.relu(gates), "dropout"))


def _layer_norm(name: str) -> nn.Module:
    return nn.LayerNorm(epsilon=1e-5, use_fast_variance=False, name=name)
