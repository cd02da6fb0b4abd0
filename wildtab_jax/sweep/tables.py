"""A data set on the device, and scores back in the target's units."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from wildtab_jax import devices, search
from wildtab_jax.baselines import BASELINES
from wildtab_jax.baselines.interface import Problem
from wildtab_jax.data.dataset import Dataset, Split
from wildtab_jax.models.bins import BinFitter
from wildtab_jax.records import COVERAGE, Arrays
from wildtab_jax.trainer.sampling import TrainTable
from wildtab_jax.trainer.scoring import BIN_RATIO, BINS, HeldOutTable, Sums, score_outputs

_CHUNK_ROWS = 512


class Scores(NamedTuple):
    """One model on one split. An error is an MAE, or a percentage misclassified."""

    errors: np.ndarray  # [domain]
    metrics: np.ndarray  # [metric]
    cells: np.ndarray  # [domain, period], each cell's error times its rows
    radius: float  # the absolute error that COVERAGE of the rows are within


class Tables:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self.cell_rows = {name: split.cell_rows() for name, split in dataset.splits.items()}
        training = dataset.splits["train"]
        targets = dataset.standard_targets(training)
        sizes = self.cell_rows["train"].sum(axis=1, dtype=np.uint32)
        starts = np.cumsum(sizes, dtype=np.uint32) - sizes
        self.train = TrainTable(*devices.put_on_each([training.inputs, targets, starts, sizes]))
        self.bins = BinFitter(training.inputs, targets, classifying=bool(dataset.classes))

        self._linear: Arrays | None = None
        self._linear_lock = threading.Lock()

        # That of a model which has learnt nothing.
        deviations = np.abs(dataset.splits["valid_in"].targets - dataset.target_mean)
        self.trivial_error = 100 if dataset.classes else deviations.mean() + dataset.target_scale

        held_out = [name for name in dataset.splits if name != "train"]
        parts = [dataset.splits[name] for name in held_out]
        counts = [-(-len(part.rows) // _CHUNK_ROWS) for part in parts]
        # Each split's first chunk, and how many it has.
        self.chunks = {name: (sum(counts[:i]), counts[i]) for i, name in enumerate(held_out)}
        self.cells = max(self.cell_rows[name].size for name in held_out)
        columns = [
            _chunk([part.inputs for part in parts], fill=0),
            _chunk([dataset.standard_targets(part) for part in parts], fill=0),
            _chunk([self._reciprocals(part) for part in parts], fill=0),
            _chunk([part.cells() for part in parts], fill=-1),
        ]
        self.held_out = HeldOutTable(*devices.put_on_each(columns))
        self.bytes = sum(array.nbytes for array in (*self.train, *self.held_out))

    def problem(self, loss: str, seed: int = 0, stopped: Callable[[], bool] = bool) -> Problem:
        """The training rows, as a baseline takes them."""
        dataset, training = self._dataset, self._dataset.splits["train"]
        targets = dataset.standard_targets(training)
        return Problem(training.inputs, targets, len(dataset.classes), loss, seed, stopped)

    def linear(self) -> Arrays:
        """The weights of ridge at its defaults, which are fitted once."""
        with self._linear_lock:
            if self._linear is None:
                ridge = BASELINES["ridge"]
                hparams = search.sample(ridge.space, draw=0, seed=0, steps=1)
                self._linear = ridge.fit(self.problem("mse"), hparams).weights(1)
        return self._linear

    def lane_scores(self, sums: Sums, split: str) -> list[Scores]:
        """From `[lane, ...]` sums to each lane's scores."""
        return [
            self._in_units(Sums(*each), split) for each in zip(*map(np.asarray, sums), strict=True)
        ]

    def score_outputs(self, outputs: np.ndarray, split: str) -> Scores:
        """The scores of `[row, output]` values, in the units that `train.targets` has."""
        chunks = _chunk([outputs.astype(np.float32)], fill=0)
        sums = score_outputs(chunks, self.cells, self.held_out, self.chunks[split][0])
        return self._in_units(jax.device_get(sums), split)

    def _in_units(self, found: Sums, split: str) -> Scores:
        rows = self.cell_rows[split]
        sums = np.asarray(found.by_cell[: rows.size], np.float64)
        means = sums.sum(axis=0) / rows.sum()
        scale = 100 if self._dataset.classes else self._dataset.target_scale
        cells = scale * sums[:, 0].reshape(rows.shape)
        if self._dataset.classes:
            metrics = 100 - 100 * means
        else:
            metrics = np.array([scale * means[0], scale * np.sqrt(means[1]), 100 * means[2]])
        upper_edges = BIN_RATIO ** (np.arange(BINS) + 1.0 - BINS // 2)
        radius = np.interp(COVERAGE * rows.sum(), np.cumsum(found.histogram), upper_edges)
        return Scores(cells.sum(axis=1) / rows.sum(axis=1), metrics, cells, scale * float(radius))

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
