"""One batch of runs, from where they stand to their end: train, validate, keep the best, test."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from wildtab_jax.objectives.interface import Params
from wildtab_jax.plan import LANES, Batch, Plan
from wildtab_jax.records import (
    HELD_OUT_SPLITS,
    METRICS,
    TEST_SPLITS,
    VALID_SPLITS,
    Arrays,
    Record,
    Run,
    RunId,
    Snapshot,
)
from wildtab_jax.selection import preferred_evaluations
from wildtab_jax.sweep.tables import Scores, Tables
from wildtab_jax.trainer import lanes
from wildtab_jax.trainer.step import Program, RunState

T = TypeVar("T")

# A call cannot be interrupted or saved, so each is kept to about a second of one core.
_FLOPS_PER_CALL = 1e11
# Weights can blow up and stay finite. A run has also diverged when its error in every domain of
# valid_in is this many times that of a model which has learnt nothing.
_BLOWN_UP = 100


class Progress(NamedTuple):
    """A run at one moment. It never changes, so another thread may save it later.

    Attributes:
        run: Up to date but for its `state`, which is only good for its shapes.
        states: The lanes, left on the device until someone wants a snapshot.
    """

    run: Snapshot
    states: RunState | None = None
    lane: int = 0

    def snapshot(self) -> Snapshot:
        state = lanes.unstack(lanes.to_arrays(self.states), self.lane, like=self.run.state)
        return self.run._replace(state=state)


def warm_up(tables: Tables, batch: Batch) -> None:
    """Compiles the batch's program, by taking no steps."""
    runs = _fill(batch.runs[:LANES])
    states = lanes.stack([{}] * LANES, lanes.initial_state(batch.program, runs[0], tables.train))
    starts = np.zeros(LANES, np.int32)
    lanes.train(batch.program, lanes.stack_specs(runs), states, tables.train, starts, 0)


def train_batch(
    plan: Plan, tables: Tables, batch: Batch, saved: Mapping[RunId, Snapshot]
) -> Iterator[list[Progress]]:
    """Yields after each short stretch of work. Stopping at any of them is safe."""
    runs = [saved.get(run.id) or _untrained(plan, tables, run) for run in batch.runs]
    like = lanes.initial_state(batch.program, batch.runs[0], tables.train)
    # With more runs than lanes they take turns: AB, CA and BC, each for half the length.
    turn = plan.steps if len(runs) <= LANES else -(-plan.steps // LANES)
    while waiting := [index for index, run in enumerate(runs) if run.record.step < plan.steps]:
        active = sorted(waiting, key=lambda index: runs[index].record.step)[:LANES]
        length = min(turn, *(plan.steps - runs[index].record.step for index in active))
        for progress in _train(
            plan, tables, batch.program, like, [runs[i] for i in active], length
        ):
            yield progress
        for index, each in zip(active, progress, strict=True):
            runs[index] = each.snapshot()
    yield from _test(plan, tables, batch.program, like, runs)


def _untrained(plan: Plan, tables: Tables, run: Run) -> Snapshot:
    def unscored(columns: int) -> np.ndarray:
        return np.full((len(plan.evaluations), columns), np.nan)

    errors = {split: unscored(len(tables.sizes[split])) for split in VALID_SPLITS}
    metrics = {split: unscored(len(METRICS[plan.dataset.task])) for split in HELD_OUT_SPLITS}
    state = lanes.initial_state(plan.exact_program(run), run, tables.train)
    return Snapshot(Record(run, 0, False, errors, metrics), {}, lanes.to_arrays(state))


def _train(
    plan: Plan, tables: Tables, program: Program, like: RunState, runs: list[Snapshot], length: int
) -> Iterator[list[Progress]]:
    """Takes each run `length` steps further, validating it whenever it is due."""
    specs = lanes.stack_specs(_fill([run.record.run for run in runs]))
    states = lanes.stack(_fill([run.state for run in runs]), like)
    most = max(1, int(_FLOPS_PER_CALL / (LANES * plan.step_flops(program))))
    while length:
        starts = np.array(_fill([run.record.step for run in runs]), np.int32)
        upcoming = np.searchsorted(plan.evaluations, starts, side="right")
        until_due = np.take(plan.evaluations, upcoming) - starts
        steps = min(length, most, int(until_due.min()))
        states = lanes.train(program, specs, states, tables.train, starts, steps)
        length -= steps
        runs = [_amend(run, step=run.record.step + steps) for run in runs]
        if steps in until_due:
            params = states.model.params
            hparams = {name: specs.hparams[name] for name in plan.model_space}
            scores = {s: tables.score(program.model, params, hparams, s) for s in VALID_SPLITS}
            healthy = scores["valid_in"].errors.min(axis=1) <= _BLOWN_UP * tables.trivial_error
            for lane in np.flatnonzero((healthy & (until_due == steps))[: len(runs)]).tolist():
                scored = _write(runs[lane], upcoming[lane], scores, lane)
                runs[lane] = _keep_preferred(scored, params, lane)
        jax.block_until_ready(states)
        yield [Progress(run, states, lane) for lane, run in enumerate(runs)]


def _keep_preferred(run: Snapshot, params: Params, lane: int) -> Snapshot:
    """Drops the weights that no rule prefers any longer, and adds the lane's if one does."""

    def current() -> Arrays:
        return lanes.unstack(lanes.to_arrays(params), lane, lanes.weights_in(run.state))

    preferred = preferred_evaluations(run.record)
    return run._replace(weights={each: run.weights.get(each) or current() for each in preferred})


def _test(
    plan: Plan, tables: Tables, program: Program, like: RunState, runs: list[Snapshot]
) -> Iterator[list[Progress]]:
    """The only use of the test rows, after training and every choice among checkpoints."""
    chosen = [(index, evaluation) for index, run in enumerate(runs) for evaluation in run.weights]
    for first in range(0, len(chosen), LANES):
        group = _fill(chosen[first : first + LANES])
        params = lanes.stack(
            [runs[i].weights[evaluation] for i, evaluation in group], like.model.params
        )
        specs = lanes.stack_specs([runs[index].record.run for index, _ in group])
        hparams = {name: specs.hparams[name] for name in plan.model_space}
        scores = {s: tables.score(program.model, params, hparams, s) for s in TEST_SPLITS}
        for lane, (index, evaluation) in enumerate(group):
            runs[index] = _write(runs[index], evaluation, scores, lane)
        yield []
    yield [Progress(_amend(run, finished=True)._replace(state={})) for run in runs]


def _write(run: Snapshot, evaluation: int, scores: Mapping[str, Scores], lane: int) -> Snapshot:
    """A copy of the run with its lane's scores filled in."""
    errors, metrics = jax.tree.map(np.copy, (run.record.errors, run.record.metrics))
    for split, each in scores.items():
        metrics[split][evaluation] = each.metrics[lane]
        if split in errors:
            errors[split][evaluation] = each.errors[lane]
    return _amend(run, errors=errors, metrics=metrics)


def _amend(run: Snapshot, **changes: Any) -> Snapshot:
    return run._replace(record=dataclasses.replace(run.record, **changes))


def _fill(items: Sequence[T]) -> list[T]:
    """Spare lanes repeat the last run."""
    return [*items, *[items[-1]] * (LANES - len(items))]
