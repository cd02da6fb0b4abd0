"""Many runs at once: the vmapped programs, and the way of a run into and out of its lane.

Outside this module a run is NumPy arrays at their true shapes. Inside, it is one index along the
leading axis of a padded pytree.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wildtab_jax.models import MLP
from wildtab_jax.objectives.interface import Params
from wildtab_jax.records import Arrays, Run
from wildtab_jax.trainer.optimizer import new_player
from wildtab_jax.trainer.sampling import TrainTable
from wildtab_jax.trainer.scoring import HeldOutTable, error_sums
from wildtab_jax.trainer.step import (
    Hparams,
    Program,
    RunState,
    Spec,
    build_objective,
    run_keys,
    train_run,
)

_COMPILER_OPTIONS = {
    # XLA otherwise stops at 256 bits, even on processors with AVX-512.
    "xla_cpu_prefer_vector_width": 512,
    # Lets it see that the weights can be updated in place.
    "xla_cpu_copy_insertion_use_region_analysis": True,
}


@jax.jit(static_argnames="program", compiler_options=_COMPILER_OPTIONS)
def train(
    program: Program, specs: Spec, states: RunState, table: TrainTable, starts: Any, steps: Any
) -> RunState:
    """Takes every lane `steps` steps on from its own start."""
    one_run = functools.partial(train_run, program)
    return jax.vmap(one_run, in_axes=(0, 0, 0, None, None))(specs, states, starts, table, steps)


@jax.jit(static_argnames=("model", "domains"), compiler_options=_COMPILER_OPTIONS)
def score(
    model: MLP,
    domains: int,
    params: Params,
    hparams: Hparams,
    table: HeldOutTable,
    start: Any,
    stop: Any,
) -> jax.Array:
    """Every lane's `error_sums`: `[lane, domain, statistic]`."""
    one_run = functools.partial(error_sums, model, domains)
    return jax.vmap(one_run, in_axes=(0, 0, None, None, None))(params, hparams, table, start, stop)


def initial_state(program: Program, run: Run, table: TrainTable) -> RunState:
    """A run before its first step, on the host."""
    objective = build_objective(program.objective, run.hparams)
    inputs, domains = table.inputs.shape[1], len(table.sizes)
    params, adversary_key = _initial_params(program.model, inputs, run.id.draw, run.id.seed)
    adversary = None
    if objective.adversary:
        features = params["head"]["kernel"].shape[0]
        adversary = new_player(objective.adversary.init(adversary_key, features, domains))
    return jax.device_get(RunState(new_player(params), adversary, objective.init(domains)))


@jax.jit(static_argnames=("model", "inputs"))
def _initial_params(model: MLP, inputs: int, draw: Any, seed: Any) -> tuple[Params, jax.Array]:
    keys = run_keys(draw, seed)
    hparams = {"layers": model.layers}
    variables = model.init(keys.model, jnp.zeros((1, inputs)), hparams, train=False)
    return variables["params"], keys.adversary


def stack_specs(runs: Sequence[Run]) -> Spec:
    specs = [(run.id.draw, run.id.seed, dict(run.hparams)) for run in runs]
    return Spec(*jax.device_put(jax.tree.map(lambda *values: np.array(values), *specs)))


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

    return jax.device_put(jax.tree.map_with_path(stack_leaf, like))


def unstack(stacked: Arrays, lane: int, like: Arrays) -> Arrays:
    """Copies one run out of its lane, leaving behind the padding that `like` does not have."""
    return {name: np.array(stacked[name][_corner(lane, like[name])]) for name in like}


def weights_in(state: Arrays) -> Arrays:
    """The model's weights within a whole `RunState`."""
    prefix = "model/params/"
    return {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}


def _corner(lane: int, array: np.ndarray) -> tuple:
    return lane, *map(slice, array.shape)


@functools.cache
def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
