"""One batch of runs, from where they stand to their end: train, validate, keep the best, test."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import jax
import numpy as np

from wildtab_jax.models import fit_model
from wildtab_jax.objectives.interface import Params
from wildtab_jax.plan import LANES, Batch, Plan
from wildtab_jax.records import TEST_SPLITS, VALID_SPLITS, Arrays, Run, RunId, Snapshot
from wildtab_jax.sweep import ledger
from wildtab_jax.sweep.ledger import Progress
from wildtab_jax.sweep.tables import Scores, Tables
from wildtab_jax.trainer import lanes
from wildtab_jax.trainer.step import Program, Spec

T = TypeVar("T")

# A call cannot be interrupted or saved, so each is kept to about a second of one core.
_FLOPS_PER_CALL = 1e11


def warm_up(tables: Tables, batch: Batch) -> None:
    """Compiles the batch's program, by taking no steps."""
    runs = _fill(batch.runs[:LANES])
    states = lanes.stack([{}] * LANES, lanes.state_shapes(batch.program, runs[0], tables.train))
    starts = np.zeros(LANES, np.int32)
    lanes.train(batch.program, lanes.stack_specs(runs), states, tables.train, starts, 0)


def train_batch(
    plan: Plan, tables: Tables, batch: Batch, saved: Mapping[RunId, Snapshot]
) -> Iterator[list[Progress]]:
    """Yields after each short stretch of work. Stopping at any of them is safe."""
    runs = [saved.get(run.id) or _untrained(plan, tables, run) for run in batch.runs]
    # With more runs than lanes they take turns: AB, CA and BC, each for half the length.
    turn = plan.steps if len(runs) <= LANES else -(-plan.steps // LANES)
    while waiting := [index for index, run in enumerate(runs) if run.record.step < plan.steps]:
        active = sorted(waiting, key=lambda index: runs[index].record.step)[:LANES]
        length = min(turn, *(plan.steps - runs[index].record.step for index in active))
        for progress in _train(plan, tables, batch.program, [runs[i] for i in active], length):
            yield progress
        for index, each in zip(active, progress, strict=True):
            runs[index] = each.snapshot()
    yield from _test(plan, tables, batch.program, runs)


def _untrained(plan: Plan, tables: Tables, run: Run) -> Snapshot:
    program = plan.exact_program(run)
    model, constants = fit_model(program.model, run.hparams, tables.bins)
    state = lanes.initial_state(program._replace(model=model), run, tables.train)
    record = ledger.unscored(plan, tables, run, plan.evaluations)
    return Snapshot(record, {}, lanes.to_arrays(state) | constants)


def _train(
    plan: Plan, tables: Tables, program: Program, runs: list[Snapshot], length: int
) -> Iterator[list[Progress]]:
    """Takes each run `length` steps further, validating it whenever it is due."""
    specs = lanes.stack_specs(_fill([run.record.run for run in runs]))
    like = lanes.state_shapes(program, runs[0].record.run, tables.train)
    states = lanes.stack(_fill([run.state for run in runs]), like)
    most = max(1, int(_FLOPS_PER_CALL / (LANES * plan.step_flops(program))))
    while length:
        starts = np.array(_fill([run.record.step for run in runs]), np.int32)
        upcoming = np.searchsorted(plan.evaluations, starts, side="right")
        until_due = np.take(plan.evaluations, upcoming) - starts
        steps = min(length, most, int(until_due.min()))
        states = lanes.train(program, specs, states, tables.train, starts, steps)
        length -= steps
        runs = [ledger.amend(run, step=run.record.step + steps) for run in runs]
        if due := [lane for lane in range(len(runs)) if until_due[lane] == steps]:
            scores = _score(plan, tables, program, states.weights, specs, VALID_SPLITS)
            for lane in due:
                weights = functools.partial(_weights, states.weights, lane, runs[lane])
                runs[lane] = ledger.validated(
                    runs[lane], upcoming[lane], scores[lane], weights, tables
                )
        jax.block_until_ready(states)
        yield [Progress(run, states, lane) for lane, run in enumerate(runs)]


def _test(
    plan: Plan, tables: Tables, program: Program, runs: list[Snapshot]
) -> Iterator[list[Progress]]:
    """The only use of the test rows, after training and every choice among checkpoints."""
    like = lanes.state_shapes(program, runs[0].record.run, tables.train).weights
    chosen = [(index, evaluation) for index, run in enumerate(runs) for evaluation in run.weights]
    for first in range(0, len(chosen), LANES):
        group = _fill(chosen[first : first + LANES])
        weights = lanes.stack(
            [runs[index].weights[evaluation] for index, evaluation in group], like
        )
        specs = lanes.stack_specs([runs[index].record.run for index, _ in group])
        scores = _score(plan, tables, program, weights, specs, TEST_SPLITS)
        for (index, evaluation), each in zip(group, scores, strict=True):
            runs[index] = ledger.tested(runs[index], evaluation, each)
        yield []
    yield [ledger.finished(run) for run in runs]


def _score(
    plan: Plan,
    tables: Tables,
    program: Program,
    weights: Params,
    specs: Spec,
    splits: Sequence[str],
) -> list[dict[str, Scores]]:
    # Without the objective's hyperparameters, every objective shares one scoring program.
    hparams = {name: specs.hparams[name] for name in plan.model_space}
    by_split = [tables.score(program.model, weights, hparams, split) for split in splits]
    return [dict(zip(splits, lane, strict=True)) for lane in zip(*by_split, strict=True)]


def _weights(stacked: Params, lane: int, run: Snapshot) -> Arrays:
    return lanes.unstack(lanes.to_arrays(stacked), lane, like=lanes.weights_in(run.state))


def _fill(items: Sequence[T]) -> list[T]:
    """Spare lanes repeat the last run."""
    return [*items, *[items[-1]] * (LANES - len(items))]
