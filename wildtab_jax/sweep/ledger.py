"""How scores enter a run's record. Networks and baselines share these rules."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from wildtab_jax.analysis.selection import best_checkpoint, preferred_evaluations
from wildtab_jax.core.metrics import THRESHOLDS, metrics_of
from wildtab_jax.core.records import (
    RULES,
    VALID_SPLITS,
    Arrays,
    Record,
    Run,
    RunId,
    Snapshot,
)
from wildtab_jax.planning.plan import Plan
from wildtab_jax.sweep.device_data import CURVE_CLASSES, DeviceData, Scores
from wildtab_jax.trainer.lanes import Stacked

# Weights can blow up and stay finite. A run has also diverged when its error in every domain of
# valid_in is this many times that of a model which has learnt nothing.
_BLOWN_UP = 100


class Progress(NamedTuple):
    """A run at one moment. It never changes, so another thread may save it later.

    Attributes:
        latest: Up to date but for its `state`, which is only good for its shapes.
        states: The lanes, left on the device until someone wants a snapshot.
    """

    latest: Snapshot
    states: Stacked | None = None
    lane: int = 0

    @property
    def id(self) -> RunId:
        return self.latest.id

    def snapshot(self) -> Snapshot:
        if self.states is None:
            return self.latest
        return self.latest._replace(state=self.states.unstack(self.lane, like=self.latest.state))


def unscored(plan: Plan, data: DeviceData, run: Run, evaluations: Sequence[int]) -> Record:
    rows, count = data.cell_rows, len(evaluations)
    target = plan.dataset.target
    curve = len(RULES), min(target.outputs, CURVE_CLASSES), 3, len(THRESHOLDS) + 1
    return Record(
        run,
        step=0,
        finished=False,
        errors={split: np.full((count, len(rows[split])), np.nan) for split in VALID_SPLITS},
        metrics={
            split: {each.name: np.full(count, np.nan) for each in metrics_of(target.task)}
            for split in rows
            if split != "train"
        },
        cells={
            split: np.full((len(RULES), *rows[split].shape), np.nan, np.float32)
            for split in plan.dataset.test_splits
        },
        evaluations=tuple(evaluations),
        radii={} if target.classes else {"valid_out": np.full(count, np.nan)},
        curves={"test_out": np.zeros(curve, np.float32)} if target.classes else {},
    )


def validated(
    run: Snapshot,
    evaluation: int,
    scores: Mapping[str, Scores],
    weights: Callable[[], Arrays],
    data: DeviceData,
) -> Snapshot:
    """Enters the validation scores, and keeps just the weights that some rule now prefers."""
    if not scores["valid_in"].errors.min() <= _BLOWN_UP * data.trivial_error:
        return run
    record = run.record
    errors, metrics, radii = jax.tree.map(np.copy, (record.errors, record.metrics, record.radii))
    for split in radii:
        radii[split][evaluation] = scores[split].radius
    for split in VALID_SPLITS:
        errors[split][evaluation] = scores[split].errors
        _enter(metrics[split], evaluation, scores[split])
    run = amend(run, errors=errors, metrics=metrics, radii=radii)
    preferred = preferred_evaluations(run.record)
    return run._replace(weights={each: run.weights.get(each) or weights() for each in preferred})


def tested(run: Snapshot, evaluation: int, scores: Mapping[str, Scores]) -> Snapshot:
    """Enters the test scores of a checkpoint that validation has chosen."""
    record = run.record
    metrics, cells, curves = jax.tree.map(np.copy, (record.metrics, record.cells, record.curves))
    choices = [best_checkpoint(run.record, rule) for rule in RULES]
    chose_it = [choice is not None and choice.evaluation == evaluation for choice in choices]
    for split in cells:
        _enter(metrics[split], evaluation, scores[split])
        cells[split][chose_it] = scores[split].cells
    for split in curves:
        curves[split][chose_it] = scores[split].curve()
    return amend(run, metrics=metrics, cells=cells, curves=curves)


def finished(run: Snapshot) -> Progress:
    return Progress(amend(run, step=run.record.evaluations[-1], finished=True)._replace(state={}))


def amend(run: Snapshot, **changes: Any) -> Snapshot:
    return run._replace(record=dataclasses.replace(run.record, **changes))


def _enter(metrics: Mapping[str, np.ndarray], evaluation: int, scores: Scores) -> None:
    """A run that an earlier release began goes on in the metrics that it has."""
    for name, values in metrics.items():
        values[evaluation] = scores.metrics[name]
