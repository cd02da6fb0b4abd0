"""The paper's MLP, on the inputs themselves or on an embedding of each."""

from collections.abc import Mapping, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from wildtab_jax.core.records import Arrays
from wildtab_jax.layers import Linear, OptionalLayer, optional_layers, relu_dropout
from wildtab_jax.models.bins import BinFitter
from wildtab_jax.models.embeddings import Embedding, Periodic, PiecewiseLinear, bin_constants
from wildtab_jax.models.family import NetworkFamily, dropout_rate, optimizer_space
from wildtab_jax.models.interface import Hparams, Network
from wildtab_jax.spaces import Space, log_uniform, whole

_EMBEDDING_SIZE = whole(24, 1, 128, limit=512)


class MLP(Network):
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
        keys = [self.make_rng("dropout") if train else None for _ in range(self.layers)]
        if optional := self.optional_modules(hparams):
            layers = [
                OptionalLayer(present, Linear(self.width, name=name).weights((self.width,)), key)
                for (name, present), key in zip(optional.items(), keys[1:], strict=True)
            ]
            x = optional_layers(_linear(self, 0, x, hparams), hparams["dropout"], keys[0], layers)
        else:
            for index, key in enumerate(keys):
                x = _hidden(self, index, x, hparams, key)
        return x, Linear(self.outputs, name="head")(x)

    @nn.nowrap
    def shared_hparams(self) -> tuple[str, ...]:
        return ("layers",) if self.padded else ()

    @nn.nowrap
    def optional_modules(self, hparams: Hparams) -> dict[str, jax.Array]:
        indices = range(1, self.layers) if self.padded else ()
        return {f"hidden_{index}": index < hparams["layers"] for index in indices}

    @nn.nowrap
    def multiplications(self, inputs: int) -> int:
        each_input = self.width
        if self.embedding:
            each_input = self.embedding.size * (self.embedding.encoded + self.width)
        return inputs * each_input + self.width * ((self.layers - 1) * self.width + self.outputs)

    @nn.nowrap
    def fit_constants(self, hparams: Mapping[str, float], bins: BinFitter) -> Arrays:
        if not isinstance(self.embedding, PiecewiseLinear):
            return {}
        leaves, rows = int(hparams["max_leaves"]), int(hparams["min_leaf"])
        constants = bin_constants(bins.edges(leaves, rows, hparams["min_gain"]))
        return {
            f"constants/embedding/{name}": constants[name].astype("float32") for name in constants
        }

    @nn.nowrap
    def at_true_shape(self, arrays: Arrays) -> "MLP":
        if not isinstance(self.embedding, PiecewiseLinear):
            return self
        (start,) = (array for name, array in arrays.items() if name.endswith("embedding/start"))
        return self.clone(embedding=PiecewiseLinear(start.shape[1], self.embedding.size))

    @nn.nowrap
    def bucket(self, space: Space) -> "MLP":
        depths = space["layers"].range
        return self.clone(
            layers=int(depths[1]) if depths else self.layers,
            padded=bool(depths),
            embedding=self.embedding and self.embedding.bucket(space),
        )

    @nn.nowrap
    def trimmed(self, models: Sequence[Network], closely: bool) -> "MLP":
        embedding = self.embedding
        if embedding and closely:
            embedding = embedding.trimmed([each.embedding for each in models])
        layers, padded = max(each.layers for each in models), self.padded and len(models) > 1
        return self.clone(layers=layers, embedding=embedding, padded=padded)

    @nn.nowrap
    def stages(self) -> tuple[nn.Module, ...]:
        first = _Hidden(self.width, 0, self.embedding)
        rest = (_Hidden(self.width, index, None, self.padded) for index in range(1, self.layers))
        return first, *rest, _Head(self.outputs)


class MLPFamily(NetworkFamily):
    padded_flops = 4e11  # its runs share a few shapes, while each draw of an embedding has its own

    @property
    def space(self) -> Space:
        return {"layers": whole(4, 1, 8, limit=32), "dropout": dropout_rate(0), **optimizer_space()}

    def build(self, outputs: int, hparams: Mapping[str, float]) -> MLP:
        return MLP(self.width, outputs, int(hparams["layers"]), self._embedding(hparams))

    def _embedding(self, hparams: Mapping[str, float]) -> Embedding | None:
        return None


class PeriodicFamily(MLPFamily):
    padded_flops = NetworkFamily.padded_flops

    @property
    def space(self) -> Space:
        return {
            **super().space,
            "embedding": _EMBEDDING_SIZE,
            "frequencies": whole(48, 1, 128, limit=512),
            "sigma": log_uniform(0.01, 0.01, 100),
        }

    def _embedding(self, hparams: Mapping[str, float]) -> Embedding:
        return Periodic(int(hparams["frequencies"]), int(hparams["embedding"]))


class BinnedFamily(MLPFamily):
    padded_flops = NetworkFamily.padded_flops

    @property
    def space(self) -> Space:
        return {
            **super().space,
            "embedding": _EMBEDDING_SIZE,
            "max_leaves": whole(48, 2, 256, limit=1024),
            "min_leaf": whole(64, 1, 128, limit=10**6),
            "min_gain": log_uniform(1e-4, 1e-9, 0.01),
        }

    def _embedding(self, hparams: Mapping[str, float]) -> Embedding:
        """With room for as many bins as its trees may make."""
        return PiecewiseLinear(int(hparams["max_leaves"]), int(hparams["embedding"]))


class _Hidden(nn.Module):
    width: int
    index: int
    embedding: Embedding | None = None
    padded: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, hparams: Hparams, *, train: bool) -> jax.Array:
        # The whole model has drawn a key for each earlier layer.
        keys = [self.make_rng("dropout") if train else None for _ in range(self.index + 1)]
        hidden = _hidden(self, self.index, x, hparams, keys[-1])
        return jnp.where(self.index < hparams["layers"], hidden, x) if self.padded else hidden


class _Head(nn.Module):
    outputs: int

    @nn.compact
    def __call__(
        self, x: jax.Array, hparams: Hparams, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        return x, Linear(self.outputs, name="head")(x)


def _hidden(
    owner: MLP | _Hidden, index: int, x: jax.Array, hparams: Hparams, key: jax.Array | None
) -> jax.Array:
    """One hidden layer, with dropout if there is a `key`."""
    hidden = _linear(owner, index, x, hparams)
    return nn.relu(hidden) if key is None else relu_dropout(hidden, hparams["dropout"], key)


def _linear(owner: MLP | _Hidden, index: int, x: jax.Array, hparams: Hparams) -> jax.Array:
    """A hidden layer up to its activation. The first includes the embedding."""
    if owner.embedding and index == 0:
        x = owner.embedding(x, hparams)
    return Linear(owner.width, input_axes=x.ndim - 1, name=f"hidden_{index}")(x)
