"""The way of a run into and out of its lane.

Outside this module a run is NumPy arrays at their true shapes. Inside, it is one index along the
leading axis of a padded pytree.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wildtab_jax import devices
from wildtab_jax.models.interface import Hparams, Model
from wildtab_jax.objectives.interface import Params
from wildtab_jax.records import Arrays, Run
from wildtab_jax.trainer.optimizer import new_player
from wildtab_jax.trainer.sampling import TrainTable
from wildtab_jax.trainer.step import (
    Program,
    RunState,
    Spec,
    run_keys,
)


def initial_state(program: Program, run: Run, table: TrainTable) -> RunState:
    """A run before its first step, on the host."""
    variables = _initial_variables(*_init_arguments(program, run, table.inputs.shape[1]))
    return jax.device_get(_state(program, run, variables, len(table.sizes)))


def state_shapes(program: Program, run: Run, table: TrainTable) -> RunState:
    """A state of the program's shapes, whose values mean nothing. It compiles no model."""
    variables = variable_shapes(program, run, table.inputs.shape[1])
    return _state(program, run, variables, len(table.sizes))


def variable_shapes(program: Program, run: Run, inputs: int) -> Params:
    return _initial_variables.eval_shape(*_init_arguments(program, run, inputs))


def _init_arguments(program: Program, run: Run, inputs: int) -> tuple:
    # Without the objective's hyperparameters, every objective shares one program.
    hparams = {
        name: run.hparams[name] for name in run.hparams if name not in program.objective.space
    }
    return program.model, inputs, _run_keys(run.id.draw, run.id.seed).model, hparams


def _state(program: Program, run: Run, variables: Params, domains: int) -> RunState:
    objective = program.objective.bind(run.hparams)
    adversary = None
    if objective.adversary:
        key = _run_keys(run.id.draw, run.id.seed).adversary
        adversary = new_player(objective.adversary.init(key, program.model.width, domains))
    carried = jax.tree.map(jnp.asarray, objective.init(domains))
    model = new_player(variables["params"])
    return RunState(model, variables.get("constants", {}), adversary, carried)


_run_keys = jax.jit(run_keys)


# Every shape is compiled and then run a few times, so compiling quickly is what counts.
@jax.jit(
    static_argnames=("model", "inputs"), compiler_options={"xla_backend_optimization_level": 0}
)
def _initial_variables(model: Model, inputs: int, key: jax.Array, hparams: Hparams) -> Params:
    return model.init(key, jnp.zeros((1, inputs)), hparams, train=False)


def spec_of(run: Run) -> Spec:
    return jax.tree.map(np.asarray, Spec(run.id.draw, run.id.seed, dict(run.hparams)))


def stack_specs(runs: Sequence[Run]) -> Spec:
    return devices.put_by_lane(jax.tree.map(lambda *each: np.stack(each), *map(spec_of, runs)))


def to_arrays(tree: Any) -> Arrays:
    """Names each leaf by its path."""
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def stack(runs: Sequence[Arrays], like: Any) -> Any:
    """Puts each run in a lane of a pytree shaped `like` one run, with zeros where it has less."""

    def stack_leaf(path: tuple, leaf: np.ndarray) -> np.ndarray:
        name = _name(path)
        lanes = np.zeros((len(runs), *leaf.shape), leaf.dtype)
        for lane, arrays in enumerate(runs):
            if name in arrays:
                lanes[_corner(lane, arrays[name])] = arrays[name]
        return lanes

    return devices.put_by_lane(jax.tree.map_with_path(stack_leaf, like))


def unstack(stacked: Arrays, lane: int, like: Arrays) -> Arrays:
    """Copies one run out of its lane, leaving behind the padding that `like` does not have."""
    return {name: np.array(stacked[name][_corner(lane, like[name])]) for name in like}


def weights_in(state: Arrays) -> Arrays:
    """`RunState.weights`, from named arrays."""
    kept = ("model/params/", "constants/")
    return {name.removeprefix("model/"): state[name] for name in state if name.startswith(kept)}


def _corner(lane: int, array: np.ndarray) -> tuple:
    return lane, *map(slice, array.shape)


@functools.cache
def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
