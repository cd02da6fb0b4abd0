"""What the networks' families share."""

import functools
from collections.abc import Mapping
from typing import ClassVar

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from wildtab_jax.core.families import Family, Forward
from wildtab_jax.core.records import Arrays
from wildtab_jax.core.target import Target
from wildtab_jax.models.forward import predict_block
from wildtab_jax.models.interface import Network
from wildtab_jax.spaces import Hyperparameter, Space, log_uniform

_WIDTH = 64


class NetworkFamily(Family):
    """A family that the trainer fits, under any objective."""

    # Up to this much work in a padded run, padding costs less than compiling for each shape.
    padded_flops: ClassVar[float] = 1e12

    @property
    def width(self) -> int:
        """That of the features, which the penalties act on."""
        return self.settings.width or _WIDTH

    def build(self, outputs: int, hparams: Mapping[str, float]) -> Network:
        """A run's network at its own shape."""
        raise NotImplementedError

    def load(self, weights: Arrays, hparams: Mapping[str, float], target: Target) -> Forward:
        model = self.build(target.outputs, hparams).at_true_shape(weights)
        traced = {name: np.asarray(hparams[name]) for name in self.space}
        on_device = jax.device_put((unflatten_dict(weights, sep="/"), traced))
        return functools.partial(predict_block, model, *on_device)


def dropout_rate(default: float) -> Hyperparameter:
    return Hyperparameter(default, (0, 0.5), limits=(0, 0.99))


def optimizer_space(weight_decay: float = 0) -> Space:
    return {
        "lr": log_uniform(1e-4, 5e-5, 5e-3),
        "weight_decay": log_uniform(weight_decay, 1e-6, 1e-3),
    }
