"""One batch of runs, from where they stand to their end: train, validate, keep the best, test."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import jax
import numpy as np

from wildtab_jax.models import at_true_shape, fit_constants
from wildtab_jax.objectives.interface import Params
from wildtab_jax.plan import Plan
from wildtab_jax.records import VALID_SPLITS, Arrays, Run, RunId, Snapshot
from wildtab_jax.sweep import ledger
from wildtab_jax.sweep.ledger import Progress
from wildtab_jax.sweep.tables import Scores, Tables
from wildtab_jax.trainer import lanes
from wildtab_jax.trainer.programs import Trainer
from wildtab_jax.trainer.step import Spec

T = TypeVar("T")


def train_batch(
    plan: Plan,
    tables: Tables,
    trainer: Trainer,
    batch: Sequence[Run],
    saved: Mapping[RunId, Snapshot],
) -> Iterator[list[Progress]]:
    """Yields after each short stretch of work. Stopping at any of them is safe."""
    runs = [saved.get(run.id) or _untrained(plan, tables, run) for run in batch]
    # With more runs than lanes they take turns: AB, CA and BC, each for half the length.
    turn = plan.steps if len(runs) <= trainer.lanes else -(-plan.steps // trainer.lanes)
    while waiting := [index for index, run in enumerate(runs) if run.record.step < plan.steps]:
        active = sorted(waiting, key=lambda index: runs[index].record.step)[: trainer.lanes]
        for progress in _train(plan, tables, trainer, [runs[i] for i in active], turn):
            yield progress
        for index, each in zip(active, progress, strict=True):
            runs[index] = each.snapshot()
    yield from _test(plan, tables, trainer, runs)


def _untrained(plan: Plan, tables: Tables, run: Run) -> Snapshot:
    program = plan.exact_program(run)
    constants = fit_constants(program.model, run.hparams, tables.bins, tables.linear)
    model = at_true_shape(program.model, constants)
    state = lanes.initial_state(program._replace(model=model), run, tables.train)
    record = ledger.unscored(plan, tables, run, plan.evaluations)
    return Snapshot(record, {}, lanes.to_arrays(state) | constants)


def _train(
    plan: Plan, tables: Tables, trainer: Trainer, runs: list[Snapshot], turn: int
) -> Iterator[list[Progress]]:
    """Takes each run up to `turn` steps further, validating it whenever it is due."""
    specs = lanes.stack_specs(_fill([run.record.run for run in runs], trainer))
    states = lanes.stack(_fill([run.state for run in runs], trainer), trainer.like)
    starts = np.array(_fill([run.record.step for run in runs], trainer), np.int32)
    ends = starts + trainer.in_step(np.minimum(turn, plan.steps - starts))
    earlier = None
    while (starts < ends).any():
        upcoming = np.searchsorted(plan.evaluations[:-1], starts, side="right")
        due_at = np.take(plan.evaluations, upcoming)
        steps = trainer.in_step((np.minimum(due_at, ends) - starts).clip(max=trainer.block))
        states = trainer.advance(specs, states, tables.train, starts, steps)
        if earlier:  # the device has its next call in hand while this waits for the last
            jax.block_until_ready(earlier[0].states)
            yield earlier

        starts = starts + steps
        runs = [ledger.amend(run, step=int(starts[lane])) for lane, run in enumerate(runs)]
        if due := [
            lane for lane in range(len(runs)) if steps[lane] and starts[lane] == due_at[lane]
        ]:
            scores = _score(plan, tables, trainer, states.weights, specs, VALID_SPLITS)
            for lane in due:
                weights = functools.partial(_weights, states.weights, lane, runs[lane])
                runs[lane] = ledger.validated(
                    runs[lane], upcoming[lane], scores[lane], weights, tables
                )
        earlier = [Progress(run, states, lane) for lane, run in enumerate(runs)]
    if earlier:
        jax.block_until_ready(states)
        yield earlier


def _test(
    plan: Plan, tables: Tables, trainer: Trainer, runs: list[Snapshot]
) -> Iterator[list[Progress]]:
    """The only use of the test rows, after training and every choice among checkpoints."""
    chosen = [(index, evaluation) for index, run in enumerate(runs) for evaluation in run.weights]
    for first in range(0, len(chosen), trainer.lanes):
        group = _fill(chosen[first : first + trainer.lanes], trainer)
        weights = lanes.stack(
            [runs[index].weights[evaluation] for index, evaluation in group], trainer.like.weights
        )
        specs = lanes.stack_specs([runs[index].record.run for index, _ in group])
        scores = _score(plan, tables, trainer, weights, specs, plan.dataset.test_splits)
        for (index, evaluation), each in zip(group, scores, strict=True):
            runs[index] = ledger.tested(runs[index], evaluation, each)
        yield []
    yield [ledger.finished(run) for run in runs]


def _score(
    plan: Plan,
    tables: Tables,
    trainer: Trainer,
    weights: Params,
    specs: Spec,
    splits: Sequence[str],
) -> list[dict[str, Scores]]:
    # Without the objective's hyperparameters, every objective shares one scoring program.
    hparams = {name: specs.hparams[name] for name in plan.methods.model_space}
    by_split = [tables.score(trainer.program.model, weights, hparams, split) for split in splits]
    return [dict(zip(splits, lane, strict=True)) for lane in zip(*by_split, strict=True)]


def _weights(stacked: Params, lane: int, run: Snapshot) -> Arrays:
    return lanes.unstack(lanes.to_arrays(stacked), lane, like=lanes.weights_in(run.state))


def _fill(items: Sequence[T], trainer: Trainer) -> list[T]:
    """Spare lanes repeat the last run."""
    return [*items, *[items[-1]] * (trainer.lanes - len(items))]
