"""Random tables of any shape, for timing and compiling, where values do not matter."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.core.records import HELD_OUT_SPLITS
from wildtab_jax.core.target import Target
from wildtab_jax.data.dataset import Dataset, Split


class Shape(NamedTuple):
    """The vessel data's, by default."""

    inputs: int = 10
    width: int | None = 64
    batch_size: int = 128
    domains: int = 4
    rows: int = 500_000
    classes: int = 0
    steps: int = 2000
    draws: int = 20
    seeds: int = 3


def random_dataset(shape: Shape, held_out: int = 0) -> Dataset:
    random = np.random.default_rng(0)

    def split(size: int) -> Split:
        x = random.standard_normal((size, shape.inputs), np.float32)
        y = np.sin(x.sum(axis=1), dtype=np.float64)
        labels = pd.Categorical(np.arange(size) * shape.domains // size)
        targets = random.integers(shape.classes, size=size) if shape.classes else y
        return Split(x, targets, labels, np.arange(size))

    splits = {"train": split(shape.rows)}
    splits |= {name: split(held_out or shape.domains) for name in HELD_OUT_SPLITS}
    return Dataset(splits, (), Target("y", list(map(str, range(shape.classes)))), "")
