"""One run, as pure functions. Nothing here knows that there are other runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from wildtab_jax import rng
from wildtab_jax.models.interface import Hparams, Model
from wildtab_jax.objectives.interface import (
    Batch,
    Definition,
    Outputs,
    Params,
    State,
    Update,
)
from wildtab_jax.penalties import Scalar, domain_risks
from wildtab_jax.trainer.optimizer import Player, adamw
from wildtab_jax.trainer.sampling import TrainTable, sample_batch

_MATMUL_PRECISIONS = {"float32": "highest", "tf32": "high", "bfloat16": "BF16_BF16_F32"}


class Program(NamedTuple):
    """What is fixed at compile time. Runs with equal programs can train together."""

    model: Model
    objective: Definition
    loss: str
    batch_size: int
    precision: str = "float32"


class Spec(NamedTuple):
    """What is traced, and so may differ between runs that train together."""

    draw: ArrayLike
    seed: ArrayLike
    hparams: Mapping[str, Any]


class RunState(NamedTuple):
    """All that changes as a run trains. These field names are part of the stored format."""

    model: Player
    constants: Params  # the model's untrained variables
    adversary: Player | None
    objective: State

    @property
    def weights(self) -> Params:
        """All that prediction needs, as Flax takes it."""
        return {"params": self.model.params, "constants": self.constants}


class Keys(NamedTuple):
    model: jax.Array
    adversary: jax.Array
    batches: jax.Array
    dropout: jax.Array


def run_keys(draw: ArrayLike, seed: ArrayLike) -> Keys:
    """The objective plays no part, so that its runs are paired with ERM's."""
    return Keys(*jax.random.split(jax.random.fold_in(rng.key(seed), draw), len(Keys._fields)))


def train_step(
    program: Program, hparams: Hparams, state: RunState, batch: Batch, step: Scalar, key: jax.Array
) -> tuple[RunState, tuple[Scalar, Outputs]]:
    """One update. Also returns the loss and the forward pass from before it."""
    objective = program.objective.bind(hparams)
    if objective.augment:  # the key for dropout stays as it is under ERM
        batch = objective.augment(jax.random.fold_in(key, 0), batch)
    domains, rows = batch.targets.shape

    def loss_of(params: Params, adversary: Params) -> tuple[Scalar, tuple[State, Outputs]]:
        with jax.default_matmul_precision(_MATMUL_PRECISIONS[program.precision]):
            features, predictions = program.model.apply(
                {**state.weights, "params": params},
                batch.inputs.reshape(domains * rows, -1),
                hparams,
                train=True,
                rngs={"dropout": key},
            )
        class_axis = (-1,) if program.loss == "cross_entropy" else ()
        predictions = predictions.reshape(domains, rows, *class_axis)
        outputs = Outputs(
            features=features.reshape(domains, rows, -1),
            predictions=predictions,
            targets=batch.targets,
            risks=domain_risks(predictions, batch.targets, loss=program.loss)[0],
            domains=batch.domains,
            step=step,
            loss=program.loss,
            adversary=adversary,
        )
        # Penalties subtract nearly equal numbers, so they never share the model's precision.
        with jax.default_matmul_precision("highest"):
            loss, carried = objective.loss(state.objective, outputs)
        return loss, (carried, outputs)

    adversary = state.adversary
    (loss, (carried, outputs)), (gradients, adversary_gradients) = jax.value_and_grad(
        loss_of, argnums=(0, 1), has_aux=True
    )(state.model.params, adversary.params if adversary else None)

    update = Update(hparams["lr"], hparams["weight_decay"])
    model = adamw(state.model, gradients, objective.schedule(step, update))
    if adversary and objective.adversary:
        update = objective.adversary.schedule(step, update)
        adversary = adamw(adversary, adversary_gradients, update)
    return RunState(model, state.constants, adversary, carried), (loss, outputs)


def train_run(
    program: Program,
    spec: Spec,
    state: RunState,
    start: Scalar,
    table: TrainTable,
    steps: Scalar,
    length: int | None = None,
) -> RunState:
    """Takes `steps` steps, the first of which is number `start`.

    Randomness hangs on the step number, so a run can pause anywhere without changing its result.

    Args:
        length: Fixes the loop's length, and idles after `steps`. An accelerator would otherwise
            ask the host at every step whether to go on.
    """
    keys = run_keys(spec.draw, spec.seed)

    def body(taken: Scalar, state: RunState) -> RunState:
        step = start + taken
        batch = sample_batch(jax.random.fold_in(keys.batches, step), table, program.batch_size)
        key = jax.random.fold_in(keys.dropout, step)
        moved, _ = train_step(program, spec.hparams, state, batch, step, key)
        if length is None:
            return moved
        return jax.tree.map(lambda new, old: jnp.where(taken < steps, new, old), moved, state)

    return jax.lax.fori_loop(0, length or steps, body, state)
