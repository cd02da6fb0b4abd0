"""A data set on the device, and scores back in the target's units."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from wildtab_jax.baselines.interface import Problem
from wildtab_jax.core import devices
from wildtab_jax.core.metrics import metrics_of, probability_counts, ranking_errors
from wildtab_jax.core.records import COVERAGE
from wildtab_jax.data.dataset import Split
from wildtab_jax.models.bins import BinFitter
from wildtab_jax.planning.plan import Plan
from wildtab_jax.trainer.sampling import TrainTable
from wildtab_jax.trainer.scoring import (
    BIN_RATIO,
    BINS,
    HeldOutTable,
    Sums,
    score_outputs,
    tally_for,
)

_CHUNK_ROWS = 512
CURVE_CLASSES = 10  # the first so many have their curves kept


class Scores(NamedTuple):
    """One model on one split. Errors are in the metric that selects.

    Attributes:
        errors: `[domain]`.
        metrics: Each one's score, by name.
        cells: `[domain, period]` sums of the row errors.
        radius: For a number, the absolute error that `COVERAGE` of the rows are within.
        curve: For classes, their `probability_counts`.
    """

    errors: np.ndarray
    metrics: dict[str, float]
    cells: np.ndarray
    radius: float
    curve: Callable[[], np.ndarray]


class DeviceData:
    def __init__(self, plan: Plan) -> None:
        dataset, target = plan.dataset, plan.dataset.target
        self._plan, self._dataset, self._target = plan, dataset, target
        self.cell_rows = {name: split.cell_rows() for name, split in dataset.splits.items()}
        training = dataset.splits["train"]
        targets = target.standardise(training.targets)
        sizes = self.cell_rows["train"].sum(axis=1, dtype=np.uint32)
        starts = np.cumsum(sizes, dtype=np.uint32) - sizes
        self.train = TrainTable(*devices.put_on_each([training.inputs, targets, starts, sizes]))
        self.bins = BinFitter(training.inputs, targets, classifying=bool(target.classes))

        # That of a model which has learnt nothing.
        deviations = np.abs(dataset.splits["valid_in"].targets - target.mean)
        self.trivial_error = 100 if target.classes else deviations.mean() + target.scale

        held_out = [name for name in dataset.splits if name != "train"]
        parts = [dataset.splits[name] for name in held_out]
        counts = [-(-len(part.rows) // _CHUNK_ROWS) for part in parts]
        # Each split's first chunk, and how many it has.
        self.chunks = {name: (sum(counts[:i]), counts[i]) for i, name in enumerate(held_out)}
        cells = max(self.cell_rows[name].size for name in held_out)
        self.cells = tally_for(cells, target, plan.metric)
        columns = [
            _chunk([part.inputs for part in parts], fill=0),
            _chunk([target.standardise(part.targets) for part in parts], fill=0),
            _chunk([self._reciprocals(part) for part in parts], fill=0),
            _chunk([part.cells() for part in parts], fill=-1),
        ]
        self.held_out = HeldOutTable(*devices.put_on_each(columns))
        self.bytes = sum(array.nbytes for array in (*self.train, *self.held_out))

    def problem(self, inputs: Any, seed: int = 0, stopped: Callable[[], bool] = bool) -> Problem:
        """The training rows, as a baseline takes them."""
        plan, values = self._plan, self._dataset.splits["train"].targets
        targets = self._target.standardise(values)
        return Problem(inputs, targets, values, self._target, plan.metric, plan.loss, seed, stopped)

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
        rows, selecting = self.cell_rows[split], self._plan.metric
        histogram = np.asarray(found.histogram)
        row_sums = np.asarray(found.by_cell[: rows.size], np.float64)
        columns, metrics, sums = iter(row_sums.T), {}, {}
        for metric in metrics_of(self._target.task):
            own = next(columns) if metric.row_error else ranking_errors(histogram[: rows.size])
            # The histogram has counted outputs that are not numbers, but the sums show them.
            sums[metric] = own if metric.row_error or np.isfinite(row_sums).all() else own * np.nan
            error = metric.error(sums[metric].sum() / rows.sum())
            metrics[metric.name] = float(
                metric.flip(metric.scale(self._target) ** (1 / metric.power) * error)
            )
        cells = selecting.scale(self._target) * sums[selecting].reshape(rows.shape)
        radius = np.nan
        if histogram.ndim == 1:
            upper_edges = BIN_RATIO ** (np.arange(BINS) + 1.0 - BINS // 2)
            radius = np.interp(COVERAGE * rows.sum(), np.cumsum(histogram), upper_edges)
        return Scores(
            selecting.error(cells.sum(axis=1) / rows.sum(axis=1)),
            metrics,
            cells,
            self._target.scale * float(radius),
            lambda: probability_counts(histogram[:, :CURVE_CLASSES].sum(axis=0)),
        )

    def _reciprocals(self, split: Split) -> np.ndarray:
        if not split.has_mape:
            return np.full(len(split.targets), np.nan, np.float32)
        return (self._target.scale / np.abs(split.targets)).astype(np.float32)


def _chunk(parts: Sequence[np.ndarray], fill: int) -> np.ndarray:
    """`[chunk, row, ...]`, with each part filled out to a whole number of chunks."""
    shape, dtype = parts[0].shape[1:], parts[0].dtype
    fillers = [np.full((-len(part) % _CHUNK_ROWS, *shape), fill, dtype) for part in parts]
    rows = np.concatenate([piece for pair in zip(parts, fillers, strict=True) for piece in pair])
    return rows.reshape(-1, _CHUNK_ROWS, *shape)
