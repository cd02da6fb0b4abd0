"""The compiled programs, which apply one run's functions to every lane of a core."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from wildtab_jax.core import devices, xla
from wildtab_jax.core.records import Run
from wildtab_jax.models.forward import SCORING_PRECISION, apply_model
from wildtab_jax.models.interface import Hparams, Network
from wildtab_jax.objectives.interface import Params
from wildtab_jax.trainer import lanes
from wildtab_jax.trainer.lanes import Block
from wildtab_jax.trainer.sampling import TrainTable
from wildtab_jax.trainer.scoring import HeldOutTable, Sums, Tally, error_sums
from wildtab_jax.trainer.step import (
    Program,
    RunState,
    Spec,
    model_hparams,
    train_run,
)

_PROGRAMS_KEPT = 100


class Trainer(NamedTuple):
    """Training and scoring, compiled for a number of lanes.

    Attributes:
        advance: Takes specs, states, the table, and `[lane]` starts and numbers of steps.
        score: Takes specs, weights, the held-out table, its first chunk and a number of chunks.
        most_steps: In one call, which can be neither interrupted nor saved.
        joint: Whether each lane is made for one run. Every call then loops for `most_steps`,
            with lanes idling once they are done.
        specs: The blocks that the specs come in.
        states: The blocks that the states come in.
        compiled: Those of its programs that are compiled ahead, with `advance` first.
    """

    lanes: int
    advance: Any
    score: Callable[..., Sums]
    most_steps: int
    joint: bool
    specs: tuple[Block, ...]
    states: tuple[Block, ...]
    compiled: tuple[Any, ...]

    @property
    def state_bytes(self) -> int:
        """Those of one copy of the states on each device."""
        return self.compiled[0].memory_analysis().output_size_in_bytes

    @property
    def bytes(self) -> int:
        """The memory that it needs on each device."""
        scratch = max(each.memory_analysis().temp_size_in_bytes for each in self.compiled)
        # Four states can be alive: a call's input and output, the last one, and one being saved.
        return scratch + 4 * self.state_bytes

    def in_step(self, steps: np.ndarray) -> np.ndarray:
        """What the lanes can take together, of the `[lane]` steps that they want."""
        return np.minimum(steps, steps if self.joint else steps.min()).astype(np.int32)


def compile_trainer(
    program: Program, example: Run, table: TrainTable, cells: Tally, count: int, most_steps: int
) -> Trainer:
    """Compiles for `count` lanes of runs like `example`, without allocating any of them."""
    machine, every = devices.local(), tuple(range(count))
    specs = (Block(lanes.spec_of(example), every),)
    states = (Block(lanes.state_shapes(program, example, table), every),)
    shapes = advance_shapes(machine, specs, states, table, count)
    # A run that is too large to share a core can make use of any idle ones.
    advance = compile_once(_train, (program,), shapes, one_core=count > 1)

    def score(specs: tuple[Spec, ...], weights: tuple[Params, ...], *rest: Any) -> Sums:
        hparams = model_hparams(program.objective, specs[0].hparams)
        return _score(program.model, cells, weights[0], hparams, *rest)

    return Trainer(count, advance, score, most_steps, False, specs, states, (advance,))


def advance_shapes(
    machine: devices.Machine,
    specs: tuple[Block, ...],
    states: tuple[Block, ...],
    table: TrainTable,
    count: int,
) -> tuple:
    """Those of the arguments of `Trainer.advance`."""
    (steps,) = shapes_by_lane(machine, [Block(np.int32(0), tuple(range(count)))])
    stacked = (shapes_by_lane(machine, blocks) for blocks in (specs, states))
    return *stacked, shapes_on_each(machine, table), steps, steps


def shapes_by_lane(machine: devices.Machine, blocks: Any) -> tuple:
    def stacked(count: int, leaf: Any) -> jax.ShapeDtypeStruct:
        one = jax.typeof(leaf)
        return jax.ShapeDtypeStruct((count, *one.shape), one.dtype, sharding=machine.by_lane)

    return tuple(jax.tree.map(functools.partial(stacked, len(own)), like) for like, own in blocks)


def shapes_on_each(machine: devices.Machine, tree: Any) -> Any:
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=machine.on_each), tree
    )


def compile_once(
    function: Callable, static: tuple[Hashable, ...], shapes: tuple, one_core: bool = False
) -> Any:
    """Compiles `function(*static, *arguments)` for arguments of these shapes, or recalls it."""
    leaves, tree = jax.tree.flatten(shapes)
    return _compile(function, static, tuple(leaves), tree, one_core)


# A search may have hundreds of programs, and JAX's own cache would keep them all in memory.
@functools.lru_cache(maxsize=_PROGRAMS_KEPT)
def _compile(function: Callable, static: tuple, shapes: tuple, tree: Any, one_core: bool) -> Any:
    return xla.compile_ahead(functools.partial(function, *static), tree.unflatten(shapes), one_core)


def _train(
    program: Program,
    specs: tuple[Spec],
    states: tuple[RunState],
    table: TrainTable,
    starts: jax.Array,
    steps: jax.Array,
) -> tuple[RunState]:
    shared = _shared(program.model, specs[0].hparams)

    def one_run(spec: Spec, state: RunState, start: jax.Array) -> RunState:
        spec = spec._replace(hparams={**spec.hparams, **shared})
        return train_run(program, spec, state, start, table, steps[0])

    moved = _over_lanes(one_run, *specs, *states, starts)
    return (jax.lax.with_sharding_constraint(moved, devices.local().by_lane),)


@xla.jit(xla.ONE_CORE, static_argnames=("model", "cells"))
def _score(
    model: Network,
    cells: Tally,
    weights: Params,
    hparams: Hparams,
    table: HeldOutTable,
    start: Any,
    count: Any,
) -> Sums:
    shared = _shared(model, hparams)

    def one_run(weights: Params, hparams: Hparams) -> Sums:
        def outputs(chunk: jax.Array) -> jax.Array:
            rows = table.inputs[chunk]
            return apply_model(SCORING_PRECISION, model, weights, rows, {**hparams, **shared})[1]

        return error_sums(outputs, cells, table, start, count)

    return _over_lanes(one_run, weights, hparams)


def _shared(model: Network, hparams: Hparams) -> Hparams:
    """One value for all the lanes, since a `cond` on a lane's own would run both branches."""
    return {name: hparams[name][0] for name in model.shared_hparams()}


def _over_lanes(function: Callable, *arguments: Any) -> Any:
    """Applies `vmap`, but for one lane, where XLA would answer the idle axis with slow copies."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    alone = function(*jax.tree.map(lambda leaf: leaf[0], arguments))
    return jax.tree.map(lambda leaf: leaf[None], alone)
