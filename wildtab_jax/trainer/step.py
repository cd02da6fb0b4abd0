"""One run, as pure functions. Nothing here knows that there are other runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from wildtab_jax.core import rng
from wildtab_jax.models.forward import apply_model
from wildtab_jax.models.interface import Hparams, Network
from wildtab_jax.objectives.interface import (
    Batch,
    Definition,
    Objective,
    Outputs,
    Params,
    State,
    Update,
)
from wildtab_jax.penalties import Scalar, domain_risks
from wildtab_jax.trainer.optimizer import Player, adamw
from wildtab_jax.trainer.sampling import TrainTable, sample_batch


class Program(NamedTuple):
    """What is fixed at compile time for one run."""

    model: Network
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


def model_hparams(objective: Definition, hparams: Mapping[str, Any]) -> dict[str, Any]:
    """A run's hyperparameters without its objective's, so that all objectives can share code."""
    return {name: hparams[name] for name in hparams if name not in objective.space}


def draw_step(
    program: Program, keys: Keys, table: TrainTable, step: Scalar
) -> tuple[Batch, jax.Array]:
    """A step's batch and its key for dropout.

    Both hang on the step's number, so a run can pause anywhere without changing its result.
    """
    batch = sample_batch(jax.random.fold_in(keys.batches, step), table, program.batch_size)
    return batch, jax.random.fold_in(keys.dropout, step)


def augmented(objective: Objective, batch: Batch, key: jax.Array) -> Batch:
    """The batch that the model sees. The `key` for dropout stays as it is under ERM."""
    return objective.augment(jax.random.fold_in(key, 0), batch) if objective.augment else batch


def by_domain(
    program: Program, features: jax.Array, predictions: jax.Array, batch: Batch
) -> dict[str, jax.Array]:
    """The fields of `Outputs` that every objective shares, from a model's `[row, ...]` results."""
    domains, rows = batch.targets.shape
    class_axis = (-1,) if program.loss == "cross_entropy" else ()
    predictions = predictions.reshape(domains, rows, *class_axis)
    return {
        "features": features.reshape(domains, rows, -1),
        "predictions": predictions,
        "targets": batch.targets,
        "risks": domain_risks(predictions, batch.targets, loss=program.loss)[0],
        "domains": batch.domains,
    }


def objective_loss(objective: Objective, state: State, outputs: Outputs) -> tuple[Scalar, State]:
    # Penalties subtract nearly equal numbers, so they never share the model's precision.
    with jax.default_matmul_precision("highest"):
        return objective.loss(state, outputs)


def model_update(objective: Objective, hparams: Hparams, step: Scalar) -> Update:
    return objective.schedule(step, _plain_update(hparams))


def move_adversary(
    objective: Objective, hparams: Hparams, step: Scalar, player: Player | None, gradients: Params
) -> Player | None:
    if not (player and objective.adversary):
        return player
    return adamw(player, gradients, objective.adversary.schedule(step, _plain_update(hparams)))


def train_step(
    program: Program, hparams: Hparams, state: RunState, batch: Batch, step: Scalar, key: jax.Array
) -> tuple[RunState, tuple[Scalar, Outputs]]:
    """One update. Also returns the loss and the forward pass from before it."""
    objective = program.objective.bind(hparams)
    batch = augmented(objective, batch, key)

    def loss_of(params: Params, adversary: Params) -> tuple[Scalar, tuple[State, Outputs]]:
        weights = {**state.weights, "params": params}
        rows = batch.inputs.reshape(batch.targets.size, -1)
        features, predictions = apply_model(
            program.precision, program.model, weights, rows, hparams, key
        )
        shared = by_domain(program, features, predictions, batch)
        outputs = Outputs(**shared, step=step, loss=program.loss, adversary=adversary)
        loss, carried = objective_loss(objective, state.objective, outputs)
        return loss, (carried, outputs)

    both = state.model.params, state.adversary and state.adversary.params
    loss, pull_back, aux = jax.vjp(loss_of, *both, has_aux=True)
    carried, outputs = aux
    update = model_update(objective, hparams, step)

    def moved_model() -> Player:
        gradients, _ = pull_back(jnp.ones_like(loss))
        return adamw(state.model, gradients, update, program.model.optional_modules(hparams))

    def moved_adversary() -> Player | None:
        _, gradients = pull_back(jnp.ones_like(loss))
        return move_adversary(objective, hparams, step, state.adversary, gradients)

    if objective.adversary:
        # Players that take turns need only one of the two backward passes at each step.
        its_turn = objective.adversary.schedule(step, _plain_update(hparams)).active
        model = jax.lax.cond(_in_any_run(update.active), moved_model, lambda: state.model)
        adversary = jax.lax.cond(_in_any_run(its_turn), moved_adversary, lambda: state.adversary)
    else:
        model, adversary = moved_model(), state.adversary
    return RunState(model, state.constants, adversary, carried), (loss, outputs)


def train_run(
    program: Program, spec: Spec, state: RunState, start: Scalar, table: TrainTable, steps: Scalar
) -> RunState:
    """Takes `steps` steps, the first of which is number `start`."""
    keys = run_keys(spec.draw, spec.seed)

    def body(taken: Scalar, state: RunState) -> RunState:
        step = start + taken
        batch, key = draw_step(program, keys, table, step)
        return train_step(program, spec.hparams, state, batch, step, key)[0]

    return jax.lax.fori_loop(0, steps, body, state)


def _plain_update(hparams: Hparams) -> Update:
    return Update(hparams["lr"], hparams["weight_decay"])


@jax.custom_batching.custom_vmap
def _in_any_run(condition: ArrayLike) -> jax.Array:
    """One answer for all the vmapped runs, so that a `cond` on it runs just one branch."""
    return jnp.asarray(condition, bool)


_in_any_run.def_vmap(lambda runs, batched, conditions: (_in_any_run(conditions.any()), False))
