"""From a config and its data to runs, and from runs to the batches that train together."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from wildtab_jax import devices, models, search
from wildtab_jax.baselines import BASELINES
from wildtab_jax.config import Config, Train
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.errors import UserError
from wildtab_jax.methods import Methods, find_methods, vet
from wildtab_jax.objectives import OBJECTIVES, Definition
from wildtab_jax.records import RESIDUAL, VALID_SPLITS, Run, RunId
from wildtab_jax.trainer.sampling import batch_shape
from wildtab_jax.trainer.step import Program

# A core trains two small runs at once, which fit its cache. Above this much work a step, one does.
_PAIRED_STEP_FLOPS = 4e7
# With no length given, training takes this many epochs, kept within this range of steps.
_DEFAULT_EPOCHS, _DEFAULT_STEPS = 5, (2000, 10_000)
# Up to this much work in a padded run, padding costs less than compiling for each shape. A plain
# MLP's runs share a few shapes, while every draw of an embedding has its own.
_PADDED_FLOPS, _PADDED_EMBEDDING_FLOPS = 2e10, 1e12
_MAX_BASELINE_DRAWS = 8


class Batch(NamedTuple):
    """Runs that share a program, and train on one core. An accelerator joins many batches."""

    program: Program
    runs: tuple[Run, ...]


@dataclasses.dataclass(frozen=True)
class Plan:
    """A search, worked out for one data set.

    Attributes:
        evaluations: The steps after which validation is scored. The last is the run's length.
        draws: How many each objective and baseline gets.
    """

    config: Config
    dataset: Dataset
    evaluations: tuple[int, ...]
    methods: Methods
    draws: Mapping[str, int]
    runs: tuple[Run, ...]
    notes: tuple[str, ...]

    @property
    def steps(self) -> int:
        return self.evaluations[-1]

    @property
    def inputs(self) -> int:
        return self.dataset.splits["train"].inputs.shape[1]

    @property
    def wide(self) -> bool:
        return devices.is_wide()

    @property
    def loss(self) -> str:
        return "cross_entropy" if self.dataset.classes else self.config.train.loss

    def exact_program(self, run: Run) -> Program:
        """The program at the run's own shape."""
        model = models.build_model(
            self.config.model, len(self.dataset.classes) or 1, run, self.methods.extractor
        )
        # The residual networks use ERM, whether or not the search compares it.
        objective = self.methods.objectives.get(run.id.objective, OBJECTIVES["erm"])
        batch_size, precision = self.config.train.batch_size, self.config.model.precision
        return Program(model, objective, self.loss, batch_size, precision)

    def program(self, run: Run) -> Program:
        """The program that trains the run. It never depends on which other runs there are."""
        exact = self.exact_program(run)
        padded = exact._replace(model=exact.model.bucket(self.methods.model_space))
        flops, is_plain = self.model_flops(padded), self.config.model.name == "mlp"
        if self.wide:  # the joint step drops the layers that a run does not have
            return padded
        is_long = self.steps * flops > (_PADDED_FLOPS if is_plain else _PADDED_EMBEDDING_FLOPS)
        return exact if is_long else padded

    def lanes(self, program: Program) -> int:
        """On one core, however many runs there are.

        XLA rounds differently at other widths, and training amplifies that.
        """
        return 2 if self.model_flops(program) <= _PAIRED_STEP_FLOPS else 1

    def model_flops(self, program: Program) -> int:
        """The model's share of one step of one run."""
        return 6 * program.batch_size * program.model.multiplications(self.inputs)

    def step_flops(self, program: Program) -> float:
        """Roughly the work in one step of one run."""
        layer = 6 * program.batch_size * program.model.width**2
        return self.model_flops(program) + program.objective.cost * layer

    def run_flops(self, program: Program) -> float:
        """Roughly the work in a whole run, with its scoring."""
        rows = {name: len(split.rows) for name, split in self.dataset.splits.items()}
        scored = len(self.evaluations) * sum(rows[name] for name in VALID_SPLITS)
        scored += sum(rows[name] for name in self.dataset.test_splits)
        scoring = 2 * scored * program.model.multiplications(self.inputs)
        return self.steps * self.step_flops(program) + scoring

    def baseline_flops(self, run: Run) -> float:
        values = self.dataset.splits["train"].inputs.size * (len(self.dataset.classes) or 1)
        return BASELINES[run.id.model].cost * values

    def slices(self, count: int) -> list[list[Run]]:
        """Shares of about equal work. They are the same on every machine.

        Runs of one objective and shape stay together, so that few slices compile each program.
        """
        work = {
            run.id: self.baseline_flops(run)
            if run.id.is_baseline
            else self.run_flops(self.exact_program(run))
            for run in self.runs
        }
        runs = sorted(self.runs, key=lambda run: (run.id.method, work[run.id], run.id))
        shares: list[list[Run]] = [[] for _ in range(count)]
        for run, share in zip(runs, equal_shares([work[r.id] for r in runs], count), strict=True):
            shares[share].append(run)
        return shares

    def batches(self, runs: Iterable[Run], started: Container[RunId] = ()) -> list[Batch]:
        """Networks only. Those under way lead, then the longest, so that cores end together."""
        groups = defaultdict(list)
        for run in runs:
            if not run.id.is_baseline:
                groups[run.id not in started and not self.wide, self.program(run)].append(run)
        if groups:
            devices.check_precision(self.config.model.precision, devices.local().device)
        batches = []
        for fresh, program in sorted(groups, key=lambda key: (key[0], -self.step_flops(key[1]))):
            # A run left over joins the first batch and takes turns there, so that no lane idles.
            group = sorted(groups[fresh, program], key=lambda run: run.id not in started)
            lanes = self.lanes(program)
            count = 1 if self.wide else max(1, len(group) // lanes)
            edges = [0, *range(len(group) - (count - 1) * lanes, len(group) + 1, lanes)]
            batches += [Batch(program, tuple(group[a:b])) for a, b in itertools.pairwise(edges)]
        return batches


def make_plan(config: Config, dataset: Dataset) -> Plan:
    methods = find_methods(config)
    model_space = methods.model_space
    training = dataset.splits["train"]
    domains = len(training.domains.categories)
    present, rows_each = batch_shape(config.train.batch_size, domains)
    if rows_each < 2:
        raise UserError(
            f"train.batch_size must be at least {2 * present}, to give two rows to each of a "
            f"step's {present} domains; got {config.train.batch_size}."
        )
    lacking, notes = _lacking_domains(methods.objectives, domains)
    spaces = {name: space for name, space in methods.spaces.items() if name not in lacking}

    used = set(itertools.chain(model_space, *spaces.values()))
    idle = [f"search.space.{name}" for name in config.search.space if name not in used]
    if config.search.baseline_draws and not config.baselines:
        idle.append("search.baseline_draws")
    if idle:
        notes.append(f"No objective or baseline in this search uses {', '.join(idle)}.")

    steps_per_epoch = len(training.targets) / (present * rows_each)
    steps = _length(config.train, steps_per_epoch)
    # A draw for each epoch that the networks get keeps the baselines a small share of the time.
    affordable = min(config.search.draws, _MAX_BASELINE_DRAWS, max(1, int(steps / steps_per_epoch)))
    baseline_draws = config.search.baseline_draws or affordable
    draws = {name: baseline_draws if name in BASELINES else config.search.draws for name in spaces}

    runs = []
    for name, space in spaces.items():
        model, objective = (
            (name, "erm") if name in (*BASELINES, RESIDUAL) else (config.model.name, name)
        )
        whole = space if name in BASELINES else {**model_space, **space}
        runs += [
            Run(RunId(model, objective, draw, seed), search.sample(whole, draw, seed, steps))
            for draw in range(draws[name])
            for seed in range(1 if name == RESIDUAL else config.search.seeds)
        ]
    methods = dataclasses.replace(methods, spaces=spaces)
    methods = vet(methods, config, runs, domains, training.inputs.shape[1], len(dataset.classes))
    evaluations = evenly_spaced(steps, config.train.evaluations)
    return Plan(
        config,
        dataset,
        evaluations,
        methods,
        draws,
        tuple(runs),
        (*dataset.notes, *notes),
    )


def equal_shares(work: Iterable[float], count: int) -> list[int]:
    """For each piece of work in a row, which of `count` equal stretches its middle lies in."""
    # Whole numbers, since sums of floats differ between versions of Python.
    costs = [math.ceil(each) for each in work]
    total = sum(costs)
    ends = itertools.accumulate(costs)
    return [(2 * end - cost) * count // (2 * total) for cost, end in zip(costs, ends, strict=True)]


def evenly_spaced(length: int, most: int) -> tuple[int, ...]:
    """Up to `most` distinct steps, of which the last is `length`."""
    count = min(most, length)
    return tuple(length * (index + 1) // count for index in range(count))


def _length(train: Train, steps_per_epoch: float) -> int:
    if train.steps:
        return train.steps
    if train.epochs:
        return train.epochs * math.ceil(steps_per_epoch)
    least, most = _DEFAULT_STEPS
    return min(max(least, math.ceil(_DEFAULT_EPOCHS * steps_per_epoch / 100) * 100), most)


def _lacking_domains(
    objectives: Mapping[str, Definition], domains: int
) -> tuple[list[str], list[str]]:
    """The objectives that cannot train on so few domains, and a note that says so."""
    lacking = [name for name in objectives if objectives[name].min_domains > domains]
    reason = (
        f"Not trained: {', '.join(lacking)}. They compare training domains, and this split has "
        f"only {domains}. Set data.time, so that blocks of time can serve."
    )
    if len(lacking) == len(objectives):
        raise UserError(reason)
    return lacking, [reason] if lacking else []
