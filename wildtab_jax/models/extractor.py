"""A user's own Flax feature extractor, under our linear head."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from wildtab_jax.core import rng
from wildtab_jax.layers import Linear
from wildtab_jax.models.family import NetworkFamily, optimizer_space
from wildtab_jax.models.interface import Hparams, Network
from wildtab_jax.spaces import Space


@dataclasses.dataclass(frozen=True, eq=False)
class Extractor:
    """Joins a search as `config.model.name`.

    Attributes:
        module: Has a `width` field, and is called as `module(x, hparams, train=...)` to map
            `[row, input]` to `[row, width]`. It may draw from the random stream "dropout".
        space: Its hyperparameters, beside `lr` and `weight_decay`. One that is named as a field
            of the module sets that field, and may change shapes. The rest arrive in `hparams`.
    """

    name: str
    module: type[nn.Module]
    space: Space = dataclasses.field(default_factory=dict)

    def family(self, name: str, settings: Any, own: Mapping[str, Any]) -> NetworkFamily:
        return _ExtractorFamily(name, settings, own)


class _ExtractorFamily(NetworkFamily):
    @property
    def space(self) -> Space:
        return {**optimizer_space(), **self.own[self.name].space}

    def build(self, outputs: int, hparams: Mapping[str, float]) -> "Extracted":
        extractor = self.own[self.name]
        fields = {each.name for each in dataclasses.fields(extractor.module)}
        static = tuple((name, hparams[name]) for name in extractor.space if name in fields)
        return Extracted(self.width, outputs, extractor, static)


class Extracted(Network):
    extractor: Extractor
    static: tuple[tuple[str, float], ...]

    @nn.compact
    def __call__(
        self, x: jax.Array, hparams: Hparams, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        module = self.extractor.module(width=self.width, name="extractor", **dict(self.static))
        features = module(x, hparams, train=train)
        if features.shape != (len(x), self.width):
            raise ValueError(f"features must be {(len(x), self.width)}, got {features.shape}")
        return features, Linear(self.outputs, name="head")(features)

    @nn.nowrap
    def multiplications(self, inputs: int) -> int:
        """Taken to be one for each weight."""
        return _weights(self, inputs)


@functools.lru_cache(maxsize=1024)
def _weights(model: Extracted, inputs: int) -> int:
    hparams = dict.fromkeys([*model.extractor.space, "lr", "weight_decay"], jnp.zeros(()))
    init = functools.partial(model.init, train=False)
    shapes = jax.eval_shape(init, rng.key(0), jnp.zeros((1, inputs)), hparams)
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))
