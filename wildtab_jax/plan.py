"""From a config and its data to runs, and from runs to the batches that train together."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from wildtab_jax import search
from wildtab_jax.config import Config, Train
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.errors import UserError, unknown
from wildtab_jax.models import MLP, SPACES
from wildtab_jax.objectives import OBJECTIVES
from wildtab_jax.records import Run, RunId
from wildtab_jax.spaces import Space
from wildtab_jax.trainer.sampling import batch_shape
from wildtab_jax.trainer.step import Program

# Every program has this many lanes, however many runs there are. XLA rounds differently at other
# widths, and training amplifies that. Two lanes fit a core's cache.
LANES = 2

_MAX_RUNS = 100_000
# With no length given, training takes this many epochs, kept within this range of steps.
_DEFAULT_EPOCHS, _DEFAULT_STEPS = 5, (2000, 10_000)
# Up to this much work in a run of the greatest depth, padding every run to that depth costs less
# than compiling a program for each depth.
_PADDED_FLOPS = 2e10


class Batch(NamedTuple):
    """Runs that share a program, and train together on one core."""

    program: Program
    runs: tuple[Run, ...]


@dataclasses.dataclass(frozen=True)
class Plan:
    """A search, worked out for one data set.

    Attributes:
        evaluations: The steps after which validation is scored. The last is the run's length.
        model_space: Shared by every objective.
        spaces: Each objective's own.
    """

    config: Config
    dataset: Dataset
    evaluations: tuple[int, ...]
    model_space: Space
    spaces: Mapping[str, Space]
    runs: tuple[Run, ...]
    notes: tuple[str, ...]

    @property
    def steps(self) -> int:
        return self.evaluations[-1]

    @property
    def inputs(self) -> int:
        return self.dataset.splits["train"].inputs.shape[1]

    def exact_program(self, run: Run) -> Program:
        """The program at the run's true shape."""
        outputs = len(self.dataset.classes) or 1
        model = MLP(self.config.model.width, int(run.hparams["layers"]), outputs)
        loss = "cross_entropy" if self.dataset.classes else self.config.train.loss
        return Program(model, OBJECTIVES[run.id.objective], loss, self.config.train.batch_size)

    def program(self, run: Run) -> Program:
        """The program that trains the run. It never depends on which other runs there are."""
        exact = self.exact_program(run)
        depths = self.model_space["layers"].range
        if depths is None:
            return exact
        padded = exact._replace(model=exact.model.clone(layers=int(depths[1]), padded=True))
        return padded if self.steps * self._model_flops(padded) <= _PADDED_FLOPS else exact

    def step_flops(self, program: Program) -> float:
        """Roughly the work in one step of one run."""
        layer = 6 * program.batch_size * program.model.width**2
        return self._model_flops(program) + program.objective.cost * layer

    def batches(self, runs: Iterable[Run], started: Container[RunId] = ()) -> list[Batch]:
        """Those under way come first, then the longest, so that the cores finish together."""
        groups = defaultdict(list)
        for run in runs:
            groups[run.id not in started, self.program(run)].append(run)
        batches = []
        for fresh, program in sorted(groups, key=lambda key: (key[0], -self.step_flops(key[1]))):
            # A run left over joins the first batch and takes turns there, so that no lane idles.
            group = groups[fresh, program]
            count = max(1, len(group) // LANES)
            edges = [0, *range(len(group) - (count - 1) * LANES, len(group) + 1, LANES)]
            batches += [Batch(program, tuple(group[a:b])) for a, b in itertools.pairwise(edges)]
        return batches

    def _model_flops(self, program: Program) -> int:
        return 6 * program.batch_size * program.model.multiplications(self.inputs)


def search_spaces(config: Config) -> tuple[Space, dict[str, Space]]:
    """The model's space and each objective's, as the config edits them. Needs no data."""
    for name in config.objectives:
        if name not in OBJECTIVES:
            raise unknown("objective", name, OBJECTIVES)
    runs = len(config.objectives) * config.search.draws * config.search.seeds
    if runs > _MAX_RUNS:
        raise UserError(
            f"objectives, search.draws and search.seeds make {runs:,} runs; "
            f"the limit is {_MAX_RUNS:,}."
        )
    edits = config.search.space
    model_space = search.edit(SPACES[config.model.name], edits)
    spaces = {name: search.edit(each.space, edits) for name, each in OBJECTIVES.items()}
    known = dict.fromkeys(itertools.chain(model_space, *spaces.values()))
    for name in edits:
        if name not in known:
            raise unknown("hyperparameter in search.space", name, known)
    return model_space, {name: spaces[name] for name in config.objectives}


def make_plan(config: Config, dataset: Dataset) -> Plan:
    model_space, spaces = search_spaces(config)
    training = dataset.splits["train"]
    domains = len(training.domains.categories)
    present, rows_each = batch_shape(config.train.batch_size, domains)
    if rows_each < 2:
        raise UserError(
            f"train.batch_size must be at least {2 * present}, to give two rows to each of a "
            f"step's {present} domains; got {config.train.batch_size}."
        )
    lacking, notes = _lacking_domains(config.objectives, domains)
    spaces = {name: space for name, space in spaces.items() if name not in lacking}

    steps = _length(config.train, len(training.targets) / (present * rows_each))
    count = min(config.train.evaluations, steps)
    runs = tuple(
        Run(
            RunId(config.model.name, objective, draw, seed),
            search.sample({**model_space, **space}, draw, seed, steps),
        )
        for objective, space in spaces.items()
        for draw in range(config.search.draws)
        for seed in range(config.search.seeds)
    )
    evaluations = tuple(steps * (index + 1) // count for index in range(count))
    return Plan(config, dataset, evaluations, model_space, spaces, runs, (*dataset.notes, *notes))


def _length(train: Train, steps_per_epoch: float) -> int:
    if train.steps:
        return train.steps
    if train.epochs:
        return train.epochs * math.ceil(steps_per_epoch)
    least, most = _DEFAULT_STEPS
    return min(max(least, math.ceil(_DEFAULT_EPOCHS * steps_per_epoch / 100) * 100), most)


def _lacking_domains(objectives: Sequence[str], domains: int) -> tuple[list[str], list[str]]:
    """The objectives that cannot train on so few domains, and a note that says so."""
    lacking = [name for name in objectives if OBJECTIVES[name].min_domains > domains]
    reason = (
        f"Not trained: {', '.join(lacking)}. They compare training domains, and this split has "
        f"only {domains}. Set data.time, so that blocks of time can serve."
    )
    if len(lacking) == len(objectives):
        raise UserError(reason)
    return lacking, [reason] if lacking else []
