"""The joint step and its scoring, compiled for every device of a machine.

Each device runs the same program on lanes of its own, so none ever hears from another.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from wildtab_jax.core import rng
from wildtab_jax.core.devices import Machine
from wildtab_jax.core.records import Run
from wildtab_jax.models.interface import Hparams
from wildtab_jax.objectives.interface import Params
from wildtab_jax.trainer import joint, lanes, programs
from wildtab_jax.trainer.joint import CountState, ObjectiveState, StageState
from wildtab_jax.trainer.lanes import Block
from wildtab_jax.trainer.layout import Layout, Section
from wildtab_jax.trainer.optimizer import new_player
from wildtab_jax.trainer.programs import Trainer
from wildtab_jax.trainer.sampling import TrainTable
from wildtab_jax.trainer.scoring import HeldOutTable, Sums, Tally, no_errors
from wildtab_jax.trainer.step import model_hparams


class Joint(NamedTuple):
    """All that is fixed when a joint program is compiled. Of the tables, only shapes count.

    Attributes:
        examples: For each lane of the layout, a run like those that it will hold.
        cells: What the scores are summed in.
        steps: How many a call of training loops for.
        chunks: How many a call of scoring loops for.
    """

    layout: Layout
    examples: Sequence[Run]
    machine: Machine
    table: TrainTable
    held_out: HeldOutTable
    cells: Tally
    steps: int
    chunks: int


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Scores any number of chunks with one program, which loops over `chunks` of them."""

    program: Any
    chunks: int
    sums: Block

    def __call__(
        self, specs: tuple, weights: tuple, table: HeldOutTable, start: int, count: int
    ) -> Sums:
        (sums,) = lanes.stack([{}] * len(self.sums.lanes), [self.sums]).trees
        for done in range(0, count, self.chunks):
            first, left = np.int32(start + done), np.int32(count - done)
            sums = self.program(specs, weights, sums, table, first, left)
        return sums


def compile_joint(wanted: Joint, build: Callable | None = None) -> Trainer:
    """Compiles training and scoring, without allocating any lanes.

    Args:
        build: Makes each program in place of `compile_once`, from the same arguments.
    """
    layout, machine, build = wanted.layout, wanted.machine, build or programs.compile_once
    specs, states = blocks(layout, wanted.examples, machine, wanted.table)
    count = machine.size * len(layout.programs)
    shapes = programs.advance_shapes(machine, specs, states, wanted.table, count)
    advance = build(train_on_each, (machine, layout, wanted.steps), shapes)

    zeros = jax.eval_shape(lambda: no_errors(wanted.cells, wanted.held_out))
    sums = Block(zeros, tuple(range(count)))
    shapes = (
        programs.shapes_by_lane(machine, specs),
        programs.shapes_by_lane(machine, lanes.weight_blocks(states)),
        *programs.shapes_by_lane(machine, [sums]),
        *programs.shapes_on_each(machine, (wanted.held_out, np.int32(0), np.int32(0))),
    )
    scoring = build(_score_on_each, (machine, layout, wanted.chunks), shapes)
    scorer = Scorer(scoring, wanted.chunks, sums)
    return Trainer(count, advance, scorer, wanted.steps, True, specs, states, (advance, scoring))


def blocks(
    layout: Layout, examples: Sequence[Run], machine: Machine, table: TrainTable
) -> tuple[tuple[Block, ...], tuple[Block, ...]]:
    """Those of a joint program's specs, and those of its states."""

    def block(like: Any, section: Section) -> Block:
        firsts = range(0, machine.size * len(examples), len(examples))
        return Block(like, tuple(first + lane for first in firsts for lane in section.lanes))

    first = layout.programs[0]
    hparams = model_hparams(first.objective, examples[0].hparams)
    specs, states = [], []
    for depth, level in enumerate(layout.levels):
        inputs = first.model.width if depth else table.inputs.shape[1]
        states += [block(_stage_shapes(each.part, inputs, hparams), each) for each in level]
    for each in layout.objectives:
        program, run = layout.programs[each.lanes[0]], examples[each.lanes[0]]
        specs.append(block(lanes.spec_of(run), each))
        states.append(block(ObjectiveState(*lanes.objective_state(program, run, table)), each))
    return tuple(specs), (*states, block(CountState(new_player(None)), layout.everything))


def train_on_each(machine: Machine, layout: Layout, steps: int, *arguments: Any) -> joint.States:
    train = functools.partial(joint.train_lanes, layout, steps)
    return _on_each(machine, train, by_lane=(True, True, False, True, True))(*arguments)


def _score_on_each(machine: Machine, layout: Layout, chunks: int, *arguments: Any) -> Sums:
    score = functools.partial(joint.score_lanes, layout, chunks)
    return _on_each(machine, score, by_lane=(True, True, True, False, False, False))(*arguments)


def _on_each(machine: Machine, function: Callable, by_lane: Sequence[bool]) -> Callable:
    """Gives each device its own lanes of the arguments that are `by_lane`, and all of the rest."""
    own, whole = machine.by_lane.spec, machine.on_each.spec
    in_specs = tuple(own if each else whole for each in by_lane)
    # The check would refuse the loops in a user's objective that start from a constant.
    return jax.shard_map(
        function, mesh=machine.mesh, in_specs=in_specs, out_specs=own, check_vma=False
    )


def _stage_shapes(stage: nn.Module, inputs: int, hparams: Hparams) -> StageState:
    def init(hparams: Hparams) -> Params:
        return stage.init(rng.key(0), jnp.zeros((1, inputs)), hparams, train=False)

    variables = jax.eval_shape(init, hparams)
    player = new_player(variables["params"])._replace(updates=None)
    return StageState(player, variables.get("constants", {}))
