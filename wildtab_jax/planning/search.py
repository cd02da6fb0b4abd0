"""A whole search: what its folds share is settled once, and then each gets its plan."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence

from wildtab_jax.config import Config, Train
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.records import HELD_OUT_SPLITS, Run, RunId
from wildtab_jax.data.dataset import Dataset, settled_metric
from wildtab_jax.planning.draws import sample
from wildtab_jax.planning.methods import Methods, find_methods, vet
from wildtab_jax.planning.plan import Plan, evenly_spaced
from wildtab_jax.trainer.sampling import batch_shape

# With no length given, training takes this many epochs, kept within this range of steps.
_DEFAULT_EPOCHS, _DEFAULT_STEPS = 5, (2000, 10_000)
_MAX_BASELINE_DRAWS = 8


@dataclasses.dataclass(frozen=True)
class Search:
    """One plan for each fold, all with the same metric, methods and draws."""

    plans: tuple[Plan, ...]

    @property
    def latest(self) -> Plan:
        return self.plans[-1]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for plan in self.plans for note in plan.notes))


def make_search(config: Config, datasets: Sequence[Dataset]) -> Search:
    config = _settled(config, datasets)
    methods, notes = _trainable(find_methods(config), min(map(_domains, datasets)))
    used = set(
        itertools.chain(methods.model_space, *(each.space for each in methods.by_name.values()))
    )
    idle = [f"search.space.{name}" for name in config.search.space if name not in used]
    if config.search.baseline_draws and not config.baselines:
        idle.append("search.baseline_draws")
    if idle:
        notes.append(f"No objective or baseline in this search uses {', '.join(idle)}.")

    # A draw for each epoch that the networks get keeps the baselines a small share of the time.
    per_epoch = _steps_per_epoch(config.train, datasets[-1])
    epochs = max(1, int(_length(config.train, per_epoch) / per_epoch))
    affordable = config.search.baseline_draws or min(
        config.search.draws, _MAX_BASELINE_DRAWS, epochs
    )
    draws = {
        name: (affordable if method.space else 1)
        if name in config.baselines
        else config.search.draws
        for name, method in methods.by_name.items()
    }
    return Search(tuple(_plan(config, each, methods, draws, notes) for each in datasets))


def check_schedules(planned: Search) -> None:
    """Refuses a pinned step that never comes, since the objective would then never start."""
    steps = min(plan.steps for plan in planned.plans)
    for name, method in planned.latest.methods.by_name.items():
        for field, declared in method.space.items():
            if declared.is_step and not declared.in_steps and float(declared.default) >= steps:
                raise UserError(
                    f"search.space.{field} is {declared.default:g}, but a run has only {steps:,} "
                    f"steps, so {name} would never begin to act. Lower it, or raise train.steps."
                )


def _settled(config: Config, datasets: Sequence[Dataset]) -> Config:
    """With the task and metric that the data gives, if the user has not."""
    first = datasets[0]
    metric = settled_metric(config, first)
    for dataset, name in (
        itertools.product(datasets, HELD_OUT_SPLITS) if not metric.row_error else ()
    ):
        if len(set(dataset.splits[name].targets.tolist()) - {-1}) < 2:
            raise UserError(
                f"metric={metric.name} needs two classes in every split, and {name} has one."
            )
    data = dataclasses.replace(config.data, task=first.target.task)
    return dataclasses.replace(config, data=data, metric=metric.name)


def _trainable(methods: Methods, domains: int) -> tuple[Methods, list[str]]:
    """Without the objectives that cannot train on so few domains, and a note that says so."""
    lacking = [name for name, each in methods.objectives.items() if each.min_domains > domains]
    reason = (
        f"Not trained: {', '.join(lacking)}. They compare training domains, and this split has "
        f"only {domains}. Set data.time, so that blocks of time can serve."
    )
    if len(lacking) == len(methods.objectives):
        raise UserError(reason)
    kept = {name: each for name, each in methods.by_name.items() if name not in lacking}
    return dataclasses.replace(methods, by_name=kept), [reason] if lacking else []


def _plan(
    config: Config, dataset: Dataset, methods: Methods, draws: Mapping[str, int], notes: list[str]
) -> Plan:
    steps = _length(config.train, _steps_per_epoch(config.train, dataset))
    present, rows_each = batch_shape(config.train.batch_size, _domains(dataset))
    if present * rows_each != config.train.batch_size:
        notes = [
            *notes,
            f"Each step takes {rows_each} rows from each of {present} domains, which makes "
            f"{present * rows_each} of the {config.train.batch_size} in train.batch_size.",
        ]
    runs = [
        Run(
            RunId(method.family.name, method.objective, draw, seed),
            sample(method.whole_space, draw, seed, steps),
        )
        for name, method in methods.by_name.items()
        for draw in range(draws[name])
        for seed in range(config.search.seeds)
    ]
    methods = vet(methods, config, runs, _domains(dataset), dataset)
    evaluations = evenly_spaced(steps, config.train.evaluations)
    return Plan(config, dataset, evaluations, methods, draws, tuple(runs), (*dataset.notes, *notes))


def _domains(dataset: Dataset) -> int:
    return len(dataset.splits["train"].domains.categories)


def _steps_per_epoch(train: Train, dataset: Dataset) -> float:
    present, rows_each = batch_shape(train.batch_size, _domains(dataset))
    if rows_each < 2:
        raise UserError(
            f"train.batch_size must be at least {2 * present}, to give two rows to each of a "
            f"step's {present} domains; got {train.batch_size}."
        )
    return len(dataset.splits["train"].targets) / (present * rows_each)


def _length(train: Train, steps_per_epoch: float) -> int:
    if train.steps:
        return train.steps
    if train.epochs:
        return train.epochs * math.ceil(steps_per_epoch)
    least, most = _DEFAULT_STEPS
    return min(max(least, math.ceil(_DEFAULT_EPOCHS * steps_per_epoch / 100) * 100), most)
