"""One cohort of runs, from where they stand to their end: train, validate, keep the best, test."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from wildtab_jax.core.records import VALID_SPLITS, Run, RunId, Snapshot
from wildtab_jax.core.threads import made_ahead
from wildtab_jax.planning.plan import Plan
from wildtab_jax.sweep import ledger
from wildtab_jax.sweep.device_data import DeviceData, Scores
from wildtab_jax.sweep.ledger import Progress
from wildtab_jax.trainer import lanes
from wildtab_jax.trainer.lanes import Stacked
from wildtab_jax.trainer.programs import Trainer
from wildtab_jax.trainer.scoring import Sums
from wildtab_jax.trainer.step import Spec

T = TypeVar("T")


class _Call(NamedTuple):
    """What a call to the device will have done, once its arrays are ready.

    Attributes:
        steps: `[lane]`, how many each has taken in all.
        due: The evaluation of each lane that has reached one.
        sums: For each validation split, if any lane is due.
    """

    states: Stacked
    steps: np.ndarray
    due: dict[int, int]
    sums: dict[str, Sums]


def train_cohort(
    plan: Plan,
    data: DeviceData,
    trainer: Trainer,
    cohort: Sequence[Run],
    saved: Mapping[RunId, Snapshot],
) -> Iterator[list[Progress]]:
    """Yields after each short stretch of work. Stopping at any of them is safe."""
    runs = [saved.get(run.id) or untrained(plan, data, run) for run in cohort]
    # With more runs than lanes they take turns: AB, CA and BC, each for half the length.
    turn = plan.steps if len(runs) <= trainer.lanes else -(-plan.steps // trainer.lanes)
    while waiting := [index for index, run in enumerate(runs) if run.record.step < plan.steps]:
        active = sorted(waiting, key=lambda index: runs[index].record.step)[: trainer.lanes]
        if trainer.joint:
            active = list(range(len(runs)))
        for progress in _train(plan, data, trainer, [runs[i] for i in active], turn):
            yield progress
        for index, each in zip(active, progress, strict=True):
            runs[index] = each.snapshot()
    yield from _test(plan, data, trainer, runs)


def untrained(plan: Plan, data: DeviceData, run: Run) -> Snapshot:
    program = plan.exact_program(run)
    constants = program.model.fit_constants(run.hparams, data.bins)
    model = program.model.at_true_shape(constants)
    state = lanes.initial_state(program._replace(model=model), run, data.train)
    record = ledger.unscored(plan, data, run, plan.evaluations)
    return Snapshot(record, {}, lanes.to_arrays(state) | constants)


def _train(
    plan: Plan, data: DeviceData, trainer: Trainer, runs: list[Snapshot], turn: int
) -> Iterator[list[Progress]]:
    """Takes each run up to `turn` steps further, validating it whenever it is due."""
    calls = _calls(plan, data, trainer, _fill(runs, trainer), turn)
    # The device has its next call in hand while this waits for the last, and enters its scores.
    # The thread that calls a GPU launches every step itself, and may be kept for most of a call.
    for call in made_ahead(calls) if trainer.joint else _queued_ahead(calls):
        jax.block_until_ready(call.states.trees)
        runs = [ledger.amend(run, step=int(call.steps[lane])) for lane, run in enumerate(runs)]
        scores, weights = _lane_scores(data, call.sums), call.states.weights()
        for lane, run in enumerate(runs):
            if lane in call.due:
                own = functools.partial(weights.unstack, lane, like=lanes.weights_in(run.state))
                runs[lane] = ledger.validated(run, call.due[lane], scores[lane], own, data)
        yield [Progress(run, call.states, lane) for lane, run in enumerate(runs)]


def _calls(
    plan: Plan, data: DeviceData, trainer: Trainer, runs: list[Snapshot], turn: int
) -> Iterator[_Call]:
    """Hands work to the device, and reads none of its results."""
    specs = lanes.stack_specs([run.run for run in runs], trainer.specs)
    states = lanes.stack([run.state for run in runs], trainer.states)
    starts = np.array([run.record.step for run in runs], np.int32)
    ends = starts + trainer.in_step(np.minimum(turn, plan.steps - starts))
    while (starts < ends).any():
        upcoming = np.searchsorted(plan.evaluations[:-1], starts, side="right")
        due_at = np.take(plan.evaluations, upcoming)
        steps = trainer.in_step((np.minimum(due_at, ends) - starts).clip(max=trainer.most_steps))
        moved = trainer.advance(specs, states.trees, data.train, starts, steps)
        states, starts = Stacked(trainer.states, moved), starts + steps
        arrived = np.flatnonzero((starts == due_at) & (steps > 0))
        due = {int(lane): upcoming[lane] for lane in arrived}
        sums = _sums(data, trainer, specs, states.weights(), VALID_SPLITS if due else ())
        yield _Call(states, starts, due, sums)


def _queued_ahead(calls: Iterator[_Call]) -> Iterator[_Call]:
    """Gives each call once the next has been queued."""
    last = next(calls, None)
    while last:
        call, last = last, next(calls, None)
        yield call


def _test(
    plan: Plan, data: DeviceData, trainer: Trainer, runs: list[Snapshot]
) -> Iterator[list[Progress]]:
    """The only use of the test rows, after training and every choice among checkpoints."""
    for group in _checkpoints(trainer, runs):
        weights = lanes.stack(
            [{} if kept is None else runs[index].weights[kept] for index, kept in group],
            lanes.weight_blocks(trainer.states),
        )
        specs = lanes.stack_specs([runs[index].run for index, _ in group], trainer.specs)
        sums = _sums(data, trainer, specs, weights, plan.dataset.test_splits)
        for (index, kept), scores in zip(group, _lane_scores(data, sums), strict=True):
            if kept is not None:
                runs[index] = ledger.tested(runs[index], kept, scores)
        yield []
    yield [ledger.finished(run) for run in runs]


def _checkpoints(trainer: Trainer, runs: list[Snapshot]) -> list[Sequence[tuple[int, int | None]]]:
    """Each run's index with each evaluation that it has kept, in groups that fill the lanes."""
    if trainer.joint:
        rounds = itertools.zip_longest(*(run.weights for run in runs))
        return [list(enumerate(evaluations)) for evaluations in rounds]
    chosen = [(index, evaluation) for index, run in enumerate(runs) for evaluation in run.weights]
    firsts = range(0, len(chosen), trainer.lanes)
    return [_fill(chosen[first : first + trainer.lanes], trainer) for first in firsts]


def _sums(
    data: DeviceData,
    trainer: Trainer,
    specs: tuple[Spec, ...],
    weights: Stacked,
    splits: Sequence[str],
) -> dict[str, Sums]:
    return {
        split: trainer.score(specs, weights.trees, data.held_out, *data.chunks[split])
        for split in splits
    }


def _lane_scores(data: DeviceData, sums: Mapping[str, Sums]) -> list[dict[str, Scores]]:
    by_split = [data.lane_scores(each, split) for split, each in sums.items()]
    return [dict(zip(sums, lane, strict=True)) for lane in zip(*by_split, strict=True)]


def _fill(items: Sequence[T], trainer: Trainer) -> list[T]:
    """Spare lanes repeat the last run."""
    return [*items, *[items[-1]] * (trainer.lanes - len(items))]
