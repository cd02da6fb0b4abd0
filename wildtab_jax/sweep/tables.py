"""A data set on the device, and scores back in the target's units."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wildtab_jax import devices
from wildtab_jax.data.dataset import Dataset, Split
from wildtab_jax.models.bins import BinFitter
from wildtab_jax.models.interface import Hparams, Model
from wildtab_jax.objectives.interface import Params
from wildtab_jax.records import HELD_OUT_SPLITS
from wildtab_jax.trainer import programs
from wildtab_jax.trainer.sampling import TrainTable
from wildtab_jax.trainer.scoring import HeldOutTable, score_outputs

_CHUNK_ROWS = 512


class Scores(NamedTuple):
    """One model on one split. An error is an MAE, or a percentage misclassified."""

    errors: np.ndarray  # [domain]
    metrics: np.ndarray  # [metric]
    cells: np.ndarray  # [domain, period], each cell's error times its rows


class Tables:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self.cell_rows = {name: split.cell_rows() for name, split in dataset.splits.items()}
        training = dataset.splits["train"]
        targets = self._targets(training)
        sizes = self.cell_rows["train"].sum(axis=1, dtype=np.uint32)
        starts = np.cumsum(sizes, dtype=np.uint32) - sizes
        self.train = TrainTable(*devices.put_on_each([training.inputs, targets, starts, sizes]))
        self.bins = BinFitter(training.inputs, targets, classifying=bool(dataset.classes))

        # That of a model which has learnt nothing.
        deviations = np.abs(dataset.splits["valid_in"].targets - dataset.target_mean)
        self.trivial_error = 100 if dataset.classes else deviations.mean() + dataset.target_scale

        parts = [dataset.splits[name] for name in HELD_OUT_SPLITS]
        edges = [0, *itertools.accumulate(-(-len(part.rows) // _CHUNK_ROWS) for part in parts)]
        self._chunks = dict(zip(HELD_OUT_SPLITS, itertools.pairwise(edges), strict=True))
        self._cells = max(self.cell_rows[name].size for name in HELD_OUT_SPLITS)
        columns = [
            _chunk([part.inputs for part in parts], fill=0),
            _chunk([self._targets(part) for part in parts], fill=0),
            _chunk([self._reciprocals(part) for part in parts], fill=0),
            _chunk([part.cells() for part in parts], fill=-1),
        ]
        self._held_out = HeldOutTable(*devices.put_on_each(columns))
        self.bytes = sum(array.nbytes for array in (*self.train, *self._held_out))

    def score(self, model: Model, weights: Params, hparams: Hparams, split: str) -> list[Scores]:
        """Each lane's scores."""
        sums = programs.score(
            model, self._cells, weights, hparams, self._held_out, *self._chunks[split]
        )
        return [self._in_units(each, split) for each in np.asarray(sums)]

    def score_outputs(self, outputs: np.ndarray, split: str) -> Scores:
        """The scores of `[row, output]` values, in the units that `train.targets` has."""
        chunks = _chunk([outputs.astype(np.float32)], fill=0)
        sums = score_outputs(chunks, self._cells, self._held_out, self._chunks[split][0])
        return self._in_units(np.asarray(sums), split)

    def _in_units(self, sums: np.ndarray, split: str) -> Scores:
        rows = self.cell_rows[split]
        sums = sums[: rows.size].astype(np.float64)
        means = sums.sum(axis=0) / rows.sum()
        scale = 100 if self._dataset.classes else self._dataset.target_scale
        cells = scale * sums[:, 0].reshape(rows.shape)
        if self._dataset.classes:
            metrics = 100 - 100 * means
        else:
            metrics = np.array([scale * means[0], scale * np.sqrt(means[1]), 100 * means[2]])
        return Scores(cells.sum(axis=1) / rows.sum(axis=1), metrics, cells)

    def _targets(self, split: Split) -> np.ndarray:
        if self._dataset.classes:
            return split.targets.astype(np.int32)
        standard = (split.targets - self._dataset.target_mean) / self._dataset.target_scale
        return standard.astype(np.float32)

    def _reciprocals(self, split: Split) -> np.ndarray:
        if not split.has_mape:
            return np.full(len(split.targets), np.nan, np.float32)
        return (self._dataset.target_scale / np.abs(split.targets)).astype(np.float32)


def _chunk(parts: Sequence[np.ndarray], fill: int) -> np.ndarray:
    """`[chunk, row, ...]`, with each part filled out to a whole number of chunks."""
    shape, dtype = parts[0].shape[1:], parts[0].dtype
    fillers = [np.full((-len(part) % _CHUNK_ROWS, *shape), fill, dtype) for part in parts]
    rows = np.concatenate([piece for pair in zip(parts, fillers, strict=True) for piece in pair])
    return rows.reshape(-1, _CHUNK_ROWS, *shape)
