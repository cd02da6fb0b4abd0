"""A data set on the device, and scores back in the target's units."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from wildtab_jax.data.dataset import Dataset, Split
from wildtab_jax.models import MLP
from wildtab_jax.objectives.interface import Params
from wildtab_jax.records import HELD_OUT_SPLITS
from wildtab_jax.trainer import lanes
from wildtab_jax.trainer.sampling import TrainTable
from wildtab_jax.trainer.scoring import HeldOutTable
from wildtab_jax.trainer.step import Hparams

_CHUNK_ROWS = 512


class Scores(NamedTuple):
    errors: np.ndarray  # [lane, domain]
    metrics: np.ndarray  # [lane, metric]


class Tables:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self.sizes = {
            name: np.bincount(split.domains.codes) for name, split in dataset.splits.items()
        }
        training, sizes = dataset.splits["train"], self.sizes["train"].astype(np.uint32)
        starts = np.cumsum(sizes, dtype=np.uint32) - sizes
        self.train = TrainTable(
            *jax.device_put([training.inputs, self._targets(training), starts, sizes])
        )

        # That of a model which has learnt nothing.
        deviations = np.abs(dataset.splits["valid_in"].targets - dataset.target_mean)
        self.trivial_error = 100 if dataset.classes else deviations.mean() + dataset.target_scale

        parts = [dataset.splits[name] for name in HELD_OUT_SPLITS]
        edges = [0, *itertools.accumulate(-(-len(part.targets) // _CHUNK_ROWS) for part in parts)]
        self._chunks = dict(zip(HELD_OUT_SPLITS, itertools.pairwise(edges), strict=True))
        self._domains = max(len(self.sizes[name]) for name in HELD_OUT_SPLITS)
        columns = [
            _chunk([part.inputs for part in parts], edges, fill=0),
            _chunk([self._targets(part) for part in parts], edges, fill=0),
            _chunk([self._reciprocals(part) for part in parts], edges, fill=0),
            _chunk([part.domains.codes.astype(np.int32) for part in parts], edges, fill=-1),
        ]
        self._held_out = HeldOutTable(*jax.device_put(columns))

    def score(self, model: MLP, params: Params, hparams: Hparams, split: str) -> Scores:
        sizes = self.sizes[split]
        sums = lanes.score(
            model, self._domains, params, hparams, self._held_out, *self._chunks[split]
        )
        sums = np.asarray(sums, np.float64)[:, : len(sizes)]
        errors, means = sums[..., 0] / sizes, sums.sum(axis=1) / sizes.sum()
        if self._dataset.classes:
            return Scores(100 * errors, 100 - 100 * means)
        scale = self._dataset.target_scale
        absolute, squared, relative = means.T
        metrics = [scale * absolute, scale * np.sqrt(squared), 100 * relative]
        return Scores(scale * errors, np.stack(metrics, axis=1))

    def _targets(self, split: Split) -> np.ndarray:
        if self._dataset.classes:
            return split.targets.astype(np.int32)
        standard = (split.targets - self._dataset.target_mean) / self._dataset.target_scale
        return standard.astype(np.float32)

    def _reciprocals(self, split: Split) -> np.ndarray:
        if not split.has_mape:
            return np.full(len(split.targets), np.nan, np.float32)
        return (self._dataset.target_scale / np.abs(split.targets)).astype(np.float32)


def _chunk(parts: Sequence[np.ndarray], edges: Sequence[int], fill: int) -> np.ndarray:
    """`[chunk, row, ...]`, with each part starting at its own edge."""
    rows = np.full((edges[-1] * _CHUNK_ROWS, *parts[0].shape[1:]), fill, parts[0].dtype)
    for part, edge in zip(parts, edges, strict=False):
        rows[edge * _CHUNK_ROWS :][: len(part)] = part
    return rows.reshape(edges[-1], _CHUNK_ROWS, *rows.shape[1:])
