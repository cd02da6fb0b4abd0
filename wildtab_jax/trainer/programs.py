"""The compiled programs, which apply one run's functions to every lane."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wildtab_jax import devices
from wildtab_jax.models.interface import Hparams, Model
from wildtab_jax.objectives.interface import Params
from wildtab_jax.records import Run
from wildtab_jax.trainer import lanes
from wildtab_jax.trainer.sampling import TrainTable
from wildtab_jax.trainer.scoring import HeldOutTable, Sums, error_sums
from wildtab_jax.trainer.step import Program, RunState, Spec, train_run

_PROGRAMS_KEPT = 100
_COMPILER_OPTIONS: dict[str, Any] = {
    # XLA otherwise stops at 256 bits, even on processors with AVX-512.
    "xla_cpu_prefer_vector_width": 512,
    # Lets it see that the weights can be updated in place.
    "xla_cpu_copy_insertion_use_region_analysis": True,
}
if jax.__version_info__ < (0, 13):  # an experimental option, in the versions known to have it
    # The kernel library is the quicker at products, but far slower than XLA at fused reductions.
    _COMPILER_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"


class Trainer(NamedTuple):
    """A program, compiled for a number of lanes.

    Attributes:
        advance: Takes specs, states, the table, and `[lane]` starts and numbers of steps.
        block: The most steps in one call, which can be neither interrupted nor saved.
        fixed: Whether every call loops for the whole block, with lanes idling once they are done.
        like: Has the shapes of one lane's state.
        lane_bytes: The memory that each lane needs.
    """

    program: Program
    lanes: int
    advance: Callable[[Spec, RunState, TrainTable, np.ndarray, np.ndarray], RunState]
    block: int
    fixed: bool
    like: RunState
    lane_bytes: int

    def in_step(self, steps: np.ndarray) -> np.ndarray:
        """What the lanes can take together, of the `[lane]` steps that they want."""
        return np.minimum(steps, steps if self.fixed else steps.min()).astype(np.int32)


def compile_trainer(
    program: Program, example: Run, table: TrainTable, count: int, block: int, fixed: bool
) -> Trainer:
    """Compiles for `count` lanes of runs like `example`, without allocating any of them."""
    like = lanes.state_shapes(program, example, table)

    def in_lanes(leaf: Any) -> jax.ShapeDtypeStruct:
        one = jax.typeof(leaf)
        return jax.ShapeDtypeStruct((count, *one.shape), one.dtype, sharding=devices.by_lane())

    def on_each(leaf: jax.Array) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=leaf.sharding)

    specs, states, steps = jax.tree.map(in_lanes, (lanes.spec_of(example), like, np.int32(0)))
    shapes, tree = jax.tree.flatten((specs, states, jax.tree.map(on_each, table), steps, steps))
    compiled = _compile(program, block if fixed else None, tuple(shapes), tree)
    # Four states can be alive: a call's input and output, the last one, and one being saved.
    state_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(like))
    scratch = compiled.memory_analysis().temp_size_in_bytes * devices.count() // count
    return Trainer(program, count, compiled, block, fixed, like, scratch + 4 * state_bytes)


# A search may have hundreds of programs, and JAX's own cache would keep them all in memory.
@functools.lru_cache(maxsize=_PROGRAMS_KEPT)
def _compile(program: Program, length: int | None, shapes: tuple, tree: Any) -> Any:
    train = jax.jit(functools.partial(_train, program, length), compiler_options=_COMPILER_OPTIONS)
    return train.lower(*tree.unflatten(shapes)).compile()


def _train(
    program: Program,
    length: int | None,
    specs: Spec,
    states: RunState,
    table: TrainTable,
    starts: jax.Array,
    steps: jax.Array,
) -> RunState:
    one_run = functools.partial(train_run, program, length=length)
    every_run = _over_lanes(one_run, len(starts), (0, 0, 0, None, 0 if length else None))
    states = every_run(specs, states, starts, table, steps if length else steps[0])
    return jax.lax.with_sharding_constraint(states, devices.by_lane())


@jax.jit(static_argnames=("model", "cells"), compiler_options=_COMPILER_OPTIONS)
def score(
    model: Model,
    cells: int,
    weights: Params,
    hparams: Hparams,
    table: HeldOutTable,
    start: Any,
    stop: Any,
) -> Sums:
    """Every lane's `error_sums`."""

    def one_run(weights: Params, hparams: Hparams) -> Sums:
        def outputs(chunk: jax.Array) -> jax.Array:
            return _outputs(model, weights, hparams, table.inputs[chunk])

        return error_sums(outputs, cells, table, start, stop)

    return _over_lanes(one_run, len(hparams["lr"]), (0, 0))(weights, hparams)


@jax.jit(static_argnames="model", compiler_options=_COMPILER_OPTIONS)
def predict(
    model: Model, weights: Params, hparams: Hparams, chunks: jax.Array, count: Any
) -> jax.Array:
    """One run's `[chunk, row, output]` values, for the first `count` chunks of inputs."""

    def fill(chunk: jax.Array, outputs: jax.Array) -> jax.Array:
        return outputs.at[chunk].set(_outputs(model, weights, hparams, chunks[chunk]))

    return jax.lax.fori_loop(0, count, fill, jnp.zeros((*chunks.shape[:2], model.outputs)))


def _over_lanes(function: Callable, count: int, in_axes: tuple) -> Callable:
    """`vmap`, but for one lane, where XLA would answer the idle axis with slow copies."""
    if count > 1:
        return jax.vmap(function, in_axes)

    def alone(*arguments: Any) -> Any:
        own = [
            each if axis is None else jax.tree.map(lambda leaf: leaf[0], each)
            for each, axis in zip(arguments, in_axes, strict=True)
        ]
        return jax.tree.map(lambda leaf: leaf[None], function(*own))

    return alone


def _outputs(model: Model, weights: Params, hparams: Hparams, inputs: jax.Array) -> jax.Array:
    # In full precision however it was trained, so that its scores hold on any device.
    with jax.default_matmul_precision("highest"):
        return model.apply(weights, inputs, hparams, train=False)[1]
