"""FT-Transformer (Gorishniy et al., 2021), for numeric inputs."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from wildtab_jax.core import xla
from wildtab_jax.core.errors import UserError
from wildtab_jax.layers import Linear, dropout, uniform
from wildtab_jax.models.attention import Attention, Lines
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
        initial, shape = uniform(self.width), (x.shape[1], self.width)
        kernel, bias = (self.param(name, initial, shape) for name in ("token_kernel", "token_bias"))
        cls = self.param("cls", initial, (self.width,))[None]
        tokens: Any = Lines(
            jnp.concatenate([jnp.zeros_like(x[:, :1]), x], axis=1),
            jnp.concatenate([jnp.zeros_like(cls), kernel]),
            jnp.concatenate([cls, bias]),
        )
        for index in range(self.blocks):
            block = _Block(self.heads, index == self.blocks - 1, name=f"block_{index}")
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
    is_last: bool

    @nn.compact
    def __call__(self, given: Lines | jax.Array, hparams: Hparams, train: bool) -> jax.Array:
        """Maps `[row, token, width]` to the same. The last block keeps only the CLS token.

        The first block is given lines, and does not normalise them.
        """
        if isinstance(given, Lines):
            tokens = normed = given.tokens()
        else:
            tokens, normed = given, _layer_norm("attention_norm")(given)
        width = tokens.shape[-1]
        query, key, value = (
            Linear(width, zero_bias=True, name=name).weights((width,)) for name in "qkv"
        )

        def drop(x: jax.Array, rate: str) -> jax.Array:
            return dropout(x, hparams[rate], self.make_rng("dropout")) if train else x

        attention = Attention(query, key, value, self.heads, lambda x: drop(x, "attention_dropout"))
        count = 1 if self.is_last else None
        if not xla.is_for_cpu():  # a GPU compiles the rearrangements slowly, into more kernels
            mixed = attention.of_tokens(normed, count)
        elif self.is_last:
            mixed = attention.of_first_token(normed)
        elif isinstance(given, Lines):
            mixed = attention.of_lines(given)
        else:
            mixed = attention.of_tokens(normed)
        tokens = tokens[:, :count]
        mixed = mixed.reshape(tokens.shape)
        if self.heads > 1:
            mixed = Linear(width, zero_bias=True, name="out")(mixed)
        tokens += mixed

        hidden = Linear(2 * (4 * width // 3), name="ffn_in")(_layer_norm("ffn_norm")(tokens))
        values, gates = jnp.split(hidden, 2, axis=-1)
        return tokens + Linear(width, name="ffn_out")(drop(values * nn.relu(gates), "dropout"))


def _layer_norm(name: str) -> nn.Module:
    return nn.LayerNorm(epsilon=1e-5, use_fast_variance=False, name=name)
