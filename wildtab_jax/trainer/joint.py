"""One step for runs of many objectives and depths, on one device of an accelerator.

It does what `train_step` does, with the same functions. But each is vmapped over just the lanes
that need it: a stage of the model over those that have the stage, an objective over its own, and
all else over every lane at once.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from wildtab_jax.models.forward import SCORING_PRECISION, apply_model
from wildtab_jax.models.interface import Hparams
from wildtab_jax.objectives.interface import Batch, Objective, Outputs, Params, State
from wildtab_jax.penalties import Scalar
from wildtab_jax.trainer import step as one_run
from wildtab_jax.trainer.layout import Layout, divide, merge, take
from wildtab_jax.trainer.optimizer import Player, apply_move, count_update
from wildtab_jax.trainer.sampling import TrainTable
from wildtab_jax.trainer.scoring import HeldOutTable, Sums, add_errors
from wildtab_jax.trainer.step import Spec


class StageState(NamedTuple):
    """The fields of a `RunState` that belong to one stage of its model. It has no count."""

    model: Player
    constants: Params

    @property
    def weights(self) -> Params:
        return one_run.RunState(*self, adversary=None, objective=()).weights


class ObjectiveState(NamedTuple):
    """The fields of a `RunState` that belong to its objective."""

    adversary: Player | None
    objective: State


class CountState(NamedTuple):
    """The count of a model's updates, which its stages share. Its player has nothing else."""

    model: Player


# One for each of a layout's stages, one for each of its objectives, and the counts of all lanes.
States = tuple[Any, ...]


def train_lanes(
    layout: Layout,
    length: int,
    specs: Sequence[Spec],
    states: States,
    table: TrainTable,
    starts: jax.Array,
    steps: jax.Array,
) -> States:
    """Takes `[lane]` numbers of steps, from the `[lane]` step numbers in `starts`.

    Args:
        length: Of the loop, in which a lane idles after its own steps. With a length that the
            compiler did not know, the device would ask the host at every step whether to go on.
        specs: One for each objective's lanes.
    """
    shared = _shared_specs(layout, specs)
    keys = jax.vmap(one_run.run_keys)(shared.draw, shared.seed)
    draw = jax.vmap(functools.partial(one_run.draw_step, layout.programs[0]), (0, None, 0))
    sections = *layout.stages, *layout.objectives, layout.everything

    def body(taken: Scalar, states: States) -> States:
        batch, key = draw(keys, table, starts + taken)
        moved = _step(layout, specs, shared.hparams, states, batch, starts + taken, key)
        return tuple(
            jax.vmap(_either)(take(taken < steps, section), new, old)
            for section, new, old in zip(sections, moved, states, strict=True)
        )

    return jax.lax.fori_loop(0, length, body, states)


def score_lanes(
    layout: Layout,
    length: int,
    specs: Sequence[Spec],
    weights: Sequence[Params],
    sums: Sums,
    table: HeldOutTable,
    start: Scalar,
    count: Scalar,
) -> Sums:
    """Adds each lane's errors on `count` chunks from `start`, but on at most `length` of them."""
    hparams = _shared_specs(layout, specs).hparams

    def add_chunk(taken: Scalar, sums: Sums) -> Sums:
        rows = table.inputs[start + taken]
        inputs = jnp.broadcast_to(rows, (len(layout.programs), *rows.shape))
        _, outputs = _forward(layout, SCORING_PRECISION, weights, inputs, hparams, None)
        added = jax.vmap(add_errors, (0, 0, None, None))(sums, outputs, table, start + taken)
        return _either(taken < count, added, sums)

    return jax.lax.fori_loop(0, length, add_chunk, sums)


def _step(
    layout: Layout,
    specs: Sequence[Spec],
    hparams: Hparams,
    states: States,
    batch: Batch,
    step: jax.Array,
    key: jax.Array,
) -> States:
    program, objectives = layout.programs[0], layout.objectives
    stages, own = states[: len(layout.stages)], states[len(layout.stages) : -1]
    counts = states[-1].model
    each_objective = functools.partial(_each_objective, layout, specs)
    steps, keys = ([take(each, section) for section in objectives] for each in (step, key))
    own_hparams = [spec.hparams for spec in specs]

    if any(_augments(section.part, spec) for section, spec in zip(objectives, specs, strict=True)):
        batch = merge(
            each_objective(one_run.augmented, divide(batch, objectives), keys), objectives
        )

    def own_loss(
        objective: Objective, state: State, shared: dict, step: Scalar, adversary: Params
    ) -> tuple:
        outputs = Outputs(**shared, step=step, loss=program.loss, adversary=adversary)
        return one_run.objective_loss(objective, state, outputs)

    def loss_of(params: list[Params], adversaries: list[Params]) -> tuple[Scalar, Sequence[State]]:
        weights = [
            {**each.weights, "params": new} for each, new in zip(stages, params, strict=True)
        ]
        rows = batch.inputs.reshape(len(step), -1, batch.inputs.shape[-1])
        features, predictions = _forward(layout, program.precision, weights, rows, hparams, key)
        shared = jax.vmap(functools.partial(one_run.by_domain, program))(
            features, predictions, batch
        )
        found = each_objective(
            own_loss,
            [each.objective for each in own],
            divide(shared, objectives),
            steps,
            adversaries,
        )
        # Each run's weights reach only its own loss, so the sum has the gradient of every one.
        losses, carried = zip(*found, strict=True)
        return jnp.concatenate(losses).sum(), carried

    players = [each.adversary for each in own]
    (gradients, adversary_gradients), carried = jax.grad(loss_of, (0, 1), has_aux=True)(
        [each.model.params for each in stages], [each and each.params for each in players]
    )

    update = merge(each_objective(one_run.model_update, own_hparams, steps), objectives)
    updates, move = jax.vmap(count_update)(counts.updates, update)
    moved = [
        each._replace(model=jax.vmap(apply_move)(each.model, gradient, take(move, section)))
        for section, each, gradient in zip(layout.stages, stages, gradients, strict=True)
    ]
    players = each_objective(
        one_run.move_adversary, own_hparams, steps, players, adversary_gradients
    )
    return (
        *moved,
        *map(ObjectiveState, players, carried),
        CountState(counts._replace(updates=updates)),
    )


def _forward(
    layout: Layout,
    precision: str,
    weights: Sequence[Params],
    x: jax.Array,
    hparams: Hparams,
    key: jax.Array | None,
) -> Any:
    """From `[lane, row, input]` to every lane's features and predictions."""
    remaining, waiting = iter(weights), list[jax.Array]()
    for level in layout.levels:
        if level is layout.levels[-1]:
            x = jnp.concatenate([x, *waiting])
        elif (count := sum(len(section.lanes) for section in level)) < len(x):
            # The shallower models at the end wait for the last level.
            x, done = jax.lax.split(x, (count, len(x) - count))
            waiting.insert(0, done)
        results = [
            jax.vmap(functools.partial(apply_model, precision, section.part))(
                next(remaining), own, *take((hparams, key), section)
            )
            for section, own in zip(level, divide(x, level), strict=True)
        ]
        x = merge(results, level)
    return x


def _each_objective(
    layout: Layout, specs: Sequence[Spec], function: Callable, *arguments: Sequence[Any]
) -> list[Any]:
    """Applies `function(objective, ...)` to each lane. Arguments hold an entry a section."""

    def in_lane(definition: Any, hparams: Hparams, *own: Any) -> Any:
        return function(definition.bind(hparams), *own)

    return [
        jax.vmap(functools.partial(in_lane, section.part))(spec.hparams, *own)
        for section, spec, *own in zip(layout.objectives, specs, *arguments, strict=True)
    ]


def _augments(definition: Any, spec: Spec) -> bool:
    first_lane = jax.tree.map(lambda values: values[0], spec.hparams)
    return definition.bind(first_lane).augment is not None


def _shared_specs(layout: Layout, specs: Sequence[Spec]) -> Spec:
    """Every lane's, with just the hyperparameters of the model and its optimiser."""
    return merge(
        [
            spec._replace(hparams=one_run.model_hparams(section.part, spec.hparams))
            for section, spec in zip(layout.objectives, specs, strict=True)
        ],
        layout.objectives,
    )


def _either(condition: Scalar, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
