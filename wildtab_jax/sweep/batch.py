"""One batch of runs, from wherever it stands to its end: train, validate, keep the best, test."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from wildtab_jax.plan import LANES, Batch, Plan
from wildtab_jax.records import (
    HELD_OUT_SPLITS,
    METRICS,
    TEST_SPLITS,
    VALID_SPLITS,
    Record,
    Run,
    RunId,
    Snapshot,
)
from wildtab_jax.selection import preferred_evaluations
from wildtab_jax.sweep.tables import Scores, Tables
from wildtab_jax.trainer import lanes
from wildtab_jax.trainer.step import RunState

T = TypeVar("T")

# A call cannot be interrupted or saved, so each is kept to about a second of one core.
_FLOPS_PER_CALL = 1e11
# Weights can blow up and stay finite. A run has also diverged when its in-domain error is this
# many times that of predicting the training mean.
_BLOWN_UP = 1000


class Progress(NamedTuple):
    """A batch at one moment. It never changes, so another thread may save it at leisure.

    Attributes:
        kept: Each run's scores and best weights. Its `state` is the initial one, for its shapes.
        states: The lanes, still on the device. None once the runs have finished.
    """

    step: int
    kept: Sequence[Snapshot]
    states: RunState | None

    def snapshots(self) -> list[Snapshot]:
        stacked = lanes.to_arrays(self.states)
        finished = self.states is None
        return [
            Snapshot(
                dataclasses.replace(record, step=self.step, finished=finished),
                weights,
                {} if finished else lanes.unstack(stacked, lane, like=state),
            )
            for lane, (record, weights, state) in enumerate(self.kept)
        ]


def warm_up(plan: Plan, tables: Tables, batch: Batch) -> None:
    """Compiles what the batch needs, by taking no steps."""
    runs = _fill(batch.runs)
    specs = lanes.stack_specs(runs)
    states = lanes.stack([{}] * LANES, lanes.initial_state(batch.program, runs[0], tables.train))
    lanes.train(batch.program, specs, states, tables.train, 0, 0)


def train_batch(
    plan: Plan, tables: Tables, batch: Batch, saved: Mapping[RunId, Snapshot]
) -> Iterator[Progress]:
    """Yields after each short stretch of work. Stopping at any of them is safe."""
    program, step = batch.program, batch.start
    kept = [saved.get(run.id) or _untrained(plan, tables, run) for run in batch.runs]
    like = lanes.initial_state(program, batch.runs[0], tables.train)
    specs = lanes.stack_specs(_fill(batch.runs))
    states = lanes.stack(_fill([snapshot.state for snapshot in kept]), like)
    steps_per_call = max(1, int(_FLOPS_PER_CALL / (LANES * plan.step_flops(program))))

    for evaluation, due in enumerate(plan.evaluations):
        while step < due:
            start, step = step, min(due, step + steps_per_call)
            states = lanes.train(program, specs, states, tables.train, start, step)
            if step == due:
                kept = _validate(plan, tables, batch, kept, states, evaluation)
            yield Progress(step, kept, jax.block_until_ready(states))

    # Test rows are first touched here, after training and every choice among checkpoints.
    records = [snapshot.record for snapshot in kept]
    chosen = [(lane, evaluation) for lane, each in enumerate(kept) for evaluation in each.weights]
    for first in range(0, len(chosen), LANES):
        group = _fill(chosen[first : first + LANES])
        weights = [kept[lane].weights[evaluation] for lane, evaluation in group]
        params = lanes.stack(weights, like.model.params)
        hparams = _model_hparams(plan, [batch.runs[lane] for lane, _ in group])
        for split in TEST_SPLITS:
            scores = tables.score(program.model, params, hparams, split)
            for position, (lane, evaluation) in enumerate(group):
                records[lane] = _write(records[lane], split, evaluation, scores, position)
            yield Progress(step, kept, states)
    finished = [
        Snapshot(record, each.weights, {}) for record, each in zip(records, kept, strict=True)
    ]
    yield Progress(step, finished, None)


def _untrained(plan: Plan, tables: Tables, run: Run) -> Snapshot:
    def unscored(columns: int) -> np.ndarray:
        return np.full((len(plan.evaluations), columns), np.nan)

    errors = {split: unscored(len(tables.sizes[split])) for split in VALID_SPLITS}
    metrics = {split: unscored(len(METRICS[plan.dataset.task])) for split in HELD_OUT_SPLITS}
    state = lanes.initial_state(plan.exact_program(run), run, tables.train)
    return Snapshot(Record(run, 0, False, errors, metrics), {}, lanes.to_arrays(state))


def _validate(
    plan: Plan,
    tables: Tables,
    batch: Batch,
    kept: Sequence[Snapshot],
    states: RunState,
    evaluation: int,
) -> list[Snapshot]:
    params, hparams = states.model.params, _model_hparams(plan, _fill(batch.runs))
    scores = {s: tables.score(batch.program.model, params, hparams, s) for s in VALID_SPLITS}
    healthy = scores["valid_in"].errors.min(axis=1) <= _BLOWN_UP * tables.trivial_error
    stacked = lanes.to_arrays(params)
    updated = []
    for lane, (record, weights, state) in enumerate(kept):
        for split in VALID_SPLITS if healthy[lane] else ():
            record = _write(record, split, evaluation, scores[split], lane)
        weights = {
            best: weights.get(best) or lanes.unstack(stacked, lane, like=lanes.weights_in(state))
            for best in preferred_evaluations(record)
        }
        updated.append(Snapshot(record, weights, state))
    return updated


def _write(record: Record, split: str, evaluation: int, scores: Scores, lane: int) -> Record:
    """A copy of the record with one lane's scores filled in."""

    def filled(by_split: Mapping[str, np.ndarray], row: np.ndarray) -> Mapping[str, np.ndarray]:
        if split not in by_split:
            return by_split
        history = by_split[split].copy()
        history[evaluation] = row
        return {**by_split, split: history}

    return dataclasses.replace(
        record,
        errors=filled(record.errors, scores.errors[lane]),
        metrics=filled(record.metrics, scores.metrics[lane]),
    )


def _model_hparams(plan: Plan, runs: Sequence[Run]) -> dict[str, np.ndarray]:
    """Without the objective's, so that every objective shares one scoring program."""
    return {name: np.array([run.hparams[name] for run in runs]) for name in plan.model_space}


def _fill(items: Sequence[T]) -> list[T]:
    """Spare lanes repeat the last run."""
    return [*items, *[items[-1]] * (LANES - len(items))]
