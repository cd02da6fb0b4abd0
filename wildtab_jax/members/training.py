"""A member network's training, by the trainer that the objectives use."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jax.typing import ArrayLike

from wildtab_jax.core import xla
from wildtab_jax.core.records import Arrays, Run
from wildtab_jax.members.link import HUBER, LOGISTIC, POISSON, SOFTMAX, SQUARED
from wildtab_jax.members.network import BATCH_ROWS, Member, as_variables
from wildtab_jax.members.problem import Problem
from wildtab_jax.objectives.interface import Definition, Objective, Outputs, Update
from wildtab_jax.penalties.risks import row_losses
from wildtab_jax.spaces import Hyperparameter
from wildtab_jax.trainer.optimizer import new_player
from wildtab_jax.trainer.sampling import TrainTable
from wildtab_jax.trainer.step import Program, RunState, Spec, train_run

_STEPS_PER_CALL, _WARM_UP, _BETA2 = 250, 0.05, 0.99
_SMOOTHING = 0.05  # of the absolute error, in standard deviations of the target
_FOLD_SHARE = 0.55  # of all rows, which a fold usually trains on
_LEAST_CAPACITY, _NARROW = 2**16, 120
_TRACED = ("lr", "weight_decay", "dropout", "hiding")

_ROW_LOSSES: dict[str, Callable[[jax.Array, jax.Array], jax.Array]] = {
    HUBER: lambda outputs, targets: jnp.sqrt((outputs - targets) ** 2 + _SMOOTHING**2),
    SQUARED: lambda outputs, targets: (outputs - targets) ** 2,
    POISSON: lambda outputs, targets: jnp.exp(jnp.minimum(outputs, 15)) - targets * outputs,
    LOGISTIC: lambda outputs, targets: jax.nn.softplus(outputs) - targets * outputs,
    SOFTMAX: functools.partial(row_losses, loss="cross_entropy"),
}


def train(
    network: Member,
    weights: Arrays,
    problem: Problem,
    rows: np.ndarray,
    run: Run,
    steps: int,
    go_on: Callable[[], None],
) -> Arrays:
    """The trained parameters. The trainer's domains are the problem's periods, which overlap."""

    def on_device() -> list[jax.Array]:
        # Padded, so that all the folds of many tables share one program.
        least = _LEAST_CAPACITY if rows.shape[1] <= _NARROW else 1
        spare = max(least, 1 << (problem.capacity - 1).bit_length()) - len(rows)
        return jax.device_put(
            [np.pad(rows, [(0, spare), (0, 0)]), np.pad(problem.targets, (0, spare))]
        )

    sizes = problem.period_sizes(run.hparams["recency"]).astype(np.uint32)
    inputs, targets = problem.once("table", on_device)
    table = TrainTable(inputs, targets, *jax.device_put((len(rows) - sizes, sizes)))
    shape_of = "cross_entropy" if problem.loss == SOFTMAX else "mse"
    program = Program(network, _cosine_erm(problem.loss), shape_of, BATCH_ROWS)
    hparams = {name: np.float32(run.hparams[name]) for name in _TRACED}
    # Decay stands for a prior, which counts for less the more rows there are.
    hparams["weight_decay"] *= np.float32(_FOLD_SHARE * problem.capacity / len(rows))
    spec = Spec(run.id.draw, run.id.seed, hparams | {"steps": np.float32(steps)})
    variables = as_variables(weights)
    state = RunState(new_player(variables["params"]), variables["constants"], None, ())
    for start in range(0, steps, _STEPS_PER_CALL):
        go_on()
        state = _train(program, spec, state, start, table, min(_STEPS_PER_CALL, steps - start))
        jax.block_until_ready(state)
    return flatten_dict({"params": jax.device_get(state.model.params)}, sep="/")


_train = xla.jit(xla.ONE_CORE, static_argnums=0)(train_run)


@functools.cache
def _cosine_erm(loss: str) -> Definition:
    """The mean loss, at a rate that warms up and then falls to nothing."""

    def build(steps: ArrayLike) -> Objective:
        def mean_loss(state: tuple, outputs: Outputs) -> tuple[jax.Array, tuple]:
            return _ROW_LOSSES[loss](outputs.predictions, outputs.targets).mean(), state

        def schedule(step: jax.Array, update: Update) -> Update:
            share = (step + 1) / steps
            shape = jnp.minimum(share / _WARM_UP, 1) * (1 + jnp.cos(jnp.pi * share)) / 2
            return update._replace(lr=update.lr * shape, beta2=_BETA2)

        return Objective(mean_loss, schedule=schedule)

    return Definition("cosine_erm", build, {"steps": Hyperparameter(1)})
