"""The way of a run into and out of its lane.

Outside this module a run is NumPy arrays at their true shapes. Inside, it is one index along the
leading axis of a padded pytree.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wildtab_jax.core import devices, xla
from wildtab_jax.core.records import Arrays, Run
from wildtab_jax.models.interface import Hparams, Network
from wildtab_jax.objectives.interface import Params, State
from wildtab_jax.trainer.optimizer import Player, new_player
from wildtab_jax.trainer.sampling import TrainTable
from wildtab_jax.trainer.step import Program, RunState, Spec, model_hparams, run_keys


class Block(NamedTuple):
    """One pytree of a program's arguments, which holds some of the arrays of some of its lanes.

    Attributes:
        like: Has the shapes of one lane's arrays.
    """

    like: Any
    lanes: tuple[int, ...]


class Stacked:
    """Lanes on the device, as a pytree for each block. They are copied once, if at all."""

    def __init__(self, blocks: Sequence[Block], trees: Sequence[Any]) -> None:
        self.blocks, self.trees = tuple(blocks), tuple(trees)

    def weights(self) -> "Stacked":
        trees = [tree.weights for tree in self.trees if hasattr(tree, "weights")]
        return Stacked(weight_blocks(self.blocks), trees)

    def unstack(self, lane: int, like: Arrays) -> Arrays:
        """Copies one run out of its lane, leaving behind the padding that `like` does not have."""
        own = {
            name: array[rows[lane], ...]
            for rows, arrays in self._on_host
            if lane in rows
            for name, array in arrays.items()
        }
        return {name: np.array(own[name][_corner(like[name])]) for name in like}

    @functools.cached_property
    def _on_host(self) -> list[tuple[dict[int, int], Arrays]]:
        return [
            ({lane: row for row, lane in enumerate(block.lanes)}, to_arrays(tree))
            for block, tree in zip(self.blocks, jax.device_get(self.trees), strict=True)
        ]


def initial_state(program: Program, run: Run, table: TrainTable) -> RunState:
    """A run before its first step, on the host."""
    with devices.on_host():
        variables = _initial_variables(*_init_arguments(program, run, table.inputs.shape[1]))
    return jax.device_get(_state(program, run, variables, table))


def state_shapes(program: Program, run: Run, table: TrainTable) -> RunState:
    """A state of the program's shapes, whose values mean nothing. It compiles no model."""
    return _state(program, run, variable_shapes(program, run, table.inputs.shape[1]), table)


def variable_shapes(program: Program, run: Run, inputs: int) -> Params:
    with devices.on_host():
        return _initial_variables.eval_shape(*_init_arguments(program, run, inputs))


def objective_state(program: Program, run: Run, table: TrainTable) -> tuple[Player | None, State]:
    """The objective's adversary, and what it carries, before the first step."""
    objective, domains, adversary = program.objective.bind(run.hparams), len(table.sizes), None
    with devices.on_host():
        if objective.adversary:
            key = _run_keys(run.id.draw, run.id.seed).adversary
            adversary = new_player(objective.adversary.init(key, program.model.width, domains))
        return adversary, jax.tree.map(jnp.asarray, objective.init(domains))


def _init_arguments(program: Program, run: Run, inputs: int) -> tuple:
    hparams = model_hparams(program.objective, run.hparams)
    return program.model, inputs, _run_keys(run.id.draw, run.id.seed).model, hparams


def _state(program: Program, run: Run, variables: Params, table: TrainTable) -> RunState:
    model, constants = new_player(variables["params"]), variables.get("constants", {})
    return RunState(model, constants, *objective_state(program, run, table))


_run_keys = jax.jit(run_keys)


# Every shape is compiled and then run a few times, so compiling quickly is what counts.
@xla.jit(xla.FAST_COMPILE, static_argnames=("model", "inputs"))
def _initial_variables(model: Network, inputs: int, key: jax.Array, hparams: Hparams) -> Params:
    return model.init(key, jnp.zeros((1, inputs)), hparams, train=False)


def spec_of(run: Run) -> Spec:
    return jax.tree.map(np.asarray, Spec(run.id.draw, run.id.seed, dict(run.hparams)))


def stack_specs(runs: Sequence[Run], blocks: Sequence[Block]) -> tuple[Spec, ...]:
    return stack([to_arrays(spec_of(run)) for run in runs], blocks).trees


def weight_blocks(blocks: Sequence[Block]) -> list[Block]:
    """From the blocks of whole states to those of just the weights."""
    return [Block(like.weights, lanes) for like, lanes in blocks if hasattr(like, "weights")]


def to_arrays(tree: Any) -> Arrays:
    """Names each leaf by its path."""
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def stack(runs: Sequence[Arrays], blocks: Sequence[Block]) -> Stacked:
    """Puts each run in its lane, with zeros where it has less than a block has room for."""

    def stack_leaf(lanes: Sequence[int], path: tuple, leaf: np.ndarray) -> np.ndarray:
        name = _name(path)
        stacked = np.zeros((len(lanes), *leaf.shape), leaf.dtype)
        for row, lane in enumerate(lanes):
            if (array := runs[lane].get(name)) is not None:
                stacked[row, *_corner(array)] = array
        return stacked

    trees = [jax.tree.map_with_path(functools.partial(stack_leaf, b.lanes), b.like) for b in blocks]
    return Stacked(blocks, devices.put_by_lane(trees))


def weights_in(state: Arrays) -> Arrays:
    """`RunState.weights`, from named arrays."""
    kept = ("model/params/", "constants/")
    return {name.removeprefix("model/"): state[name] for name in state if name.startswith(kept)}


def _corner(array: np.ndarray) -> tuple:
    return tuple(map(slice, array.shape))


@functools.cache
def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
