"""What the trainer and the plan know about a model."""

import math
from collections.abc import Iterable, Mapping, Sequence

import flax.linen as nn
import jax

from wildtab_jax.core.records import Arrays
from wildtab_jax.models.bins import BinFitter
from wildtab_jax.spaces import Hyperparameter, Space

Hparams = Mapping[str, jax.Array]

# Sizes are padded to one of these shares of the greatest that the search can draw.
_BUCKETS = (3 / 8, 3 / 4, 1)
_ALIGNMENT = 8  # a GPU's fastest products need sizes that are multiples of this


class Network(nn.Module):
    """Features, then a linear head.

    Padding a model only appends zeros to its arrays, along any of their axes, and leaves its
    results as they were.

    Attributes:
        width: Of the features, which the penalties act on.
    """

    width: int
    outputs: int

    def __call__(
        self, x: jax.Array, hparams: Hparams, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Maps `[row, input]` to `[row, width]` features and `[row, output]` predictions."""
        raise NotImplementedError

    def multiplications(self, inputs: int) -> int:
        """Those of one row's forward pass."""
        raise NotImplementedError

    def weights(self, inputs: int) -> int:
        """Roughly how many it has."""
        return self.multiplications(inputs)

    def fit_constants(self, hparams: Mapping[str, float], bins: BinFitter) -> Arrays:
        """What it takes from the training rows, and does not train."""
        return {}

    def at_true_shape(self, arrays: Arrays) -> "Network":
        """The model at the shapes that its constants, among `arrays`, turned out to have."""
        return self

    def bucket(self, space: Space) -> "Network":
        """The padded model that it shares with other draws from `space`."""
        return self

    def optional_modules(self, hparams: Hparams) -> dict[str, jax.Array]:
        """Whether a run has each of the modules that a padded model may skip, by name."""
        return {}

    def shared_hparams(self) -> tuple[str, ...]:
        """Those that choose the `optional_modules`. The runs on one core have them in common."""
        return ()

    def trimmed(self, models: Sequence["Network"], closely: bool) -> "Network":
        """This padded model, without the stages that none of the `models` in its bucket has.

        Args:
            closely: Whether to cut down the other stages too, though fewer runs then share them.
        """
        return self

    def stages(self) -> tuple[nn.Module, ...]:
        """Modules that make up the model when applied in turn, and name their variables as it does.

        Runs of different models can apply an equal stage together. Each stage is called as the
        model is. The last returns what the model does, and the others `[row, width]` values.
        """
        return (self,)


def covering_size(sizes: Iterable[int], bucket: int) -> int:
    """The least that holds all the `sizes` and suits an accelerator, up to their `bucket`."""
    return min(bucket, math.ceil(max(sizes) / _ALIGNMENT) * _ALIGNMENT)


def bucket_size(size: int, declared: Hyperparameter) -> int:
    if declared.range is None:
        return size
    edges = (math.ceil(share * declared.range[1]) for share in _BUCKETS)
    return next(edge for edge in edges if edge >= size)
