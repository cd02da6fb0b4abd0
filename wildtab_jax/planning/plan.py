"""From a config and its data to runs, and from runs to the cohorts that train together."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

from wildtab_jax.baselines.interface import Baseline
from wildtab_jax.config import Config
from wildtab_jax.core import devices
from wildtab_jax.core.metrics import METRICS, Metric
from wildtab_jax.core.records import VALID_SPLITS, Run, RunId
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.models import build_model
from wildtab_jax.planning.methods import Methods
from wildtab_jax.trainer.step import Program

# A core trains two small runs at once, which fit its cache. Above this much work a step, one does.
_PAIRED_STEP_FLOPS = 4e7


class Cohort(NamedTuple):
    """Runs that share a program, and train on one core. An accelerator joins many cohorts."""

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
        return self.dataset.width

    @property
    def wide(self) -> bool:
        return devices.is_wide()

    @property
    def metric(self) -> Metric:
        return METRICS[str(self.config.metric)]

    @property
    def loss(self) -> str:
        return self.config.loss

    def method(self, run: RunId) -> str:
        return run.method(self.config.model.name)

    def family(self, run: Run) -> Any:
        return self.methods.by_name[self.method(run.id)].family

    def baselines(self, runs: Iterable[Run]) -> list[Run]:
        """Those that their own library fits."""
        return [run for run in runs if isinstance(self.family(run), Baseline)]

    def networks(self, runs: Iterable[Run]) -> list[Run]:
        """Those that the trainer fits."""
        return [run for run in runs if not isinstance(self.family(run), Baseline)]

    def exact_program(self, run: Run) -> Program:
        """The program at the run's own shape."""
        model = build_model(
            self.config.model, self.dataset.target.outputs, run, self.methods.network.own
        )
        objective = self.methods.objectives[run.id.objective]
        batch_size, precision = self.config.train.batch_size, self.config.model.precision
        return Program(model, objective, self.loss, batch_size, precision)

    def program(self, run: Run) -> Program:
        """The program that trains the run. It never depends on which other runs there are."""
        exact = self.exact_program(run)
        padded = exact._replace(model=exact.model.bucket(self.methods.model_space))
        if self.wide:  # the joint step drops the layers that a run does not have
            return padded
        is_long = self.steps * self.model_flops(padded) > self.methods.network.padded_flops
        return exact if is_long else padded

    def working_part(self, cohort: Cohort) -> Program:
        """The cohort's program without the layers that its runs skip."""
        own = [self.exact_program(run).model for run in cohort.runs]
        return cohort.program._replace(model=cohort.program.model.trimmed(own, closely=False))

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
        values = self.dataset.splits["train"].inputs.size * self.dataset.target.outputs
        return self.family(run).cost * values

    def slices(self, count: int) -> list[list[Run]]:
        """Shares of about equal work. They are the same on every machine.

        Runs of one objective and shape stay together, so that few slices compile each program.
        """
        work = {run.id: self.baseline_flops(run) for run in self.baselines(self.runs)}
        work |= {
            run.id: self.run_flops(self.exact_program(run)) for run in self.networks(self.runs)
        }
        runs = sorted(self.runs, key=lambda run: (self.method(run.id), work[run.id], run.id))
        shares: list[list[Run]] = [[] for _ in range(count)]
        for run, share in zip(runs, equal_shares([work[r.id] for r in runs], count), strict=True):
            shares[share].append(run)
        return shares

    def cohorts(self, runs: Iterable[Run], started: Container[RunId] = ()) -> list[Cohort]:
        """Networks only. Those under way lead, then the longest, so that cores end together."""
        groups = defaultdict[tuple, list[Run]](list)
        for run in self.networks(runs):
            program = self.program(run)
            # A core skips a layer only for all of its runs at once.
            shared = () if self.wide else program.model.shared_hparams()
            fresh = run.id not in started and not self.wide
            groups[fresh, program, *(run.hparams[name] for name in shared)].append(run)
        if groups:
            devices.check_precision(self.config.model.precision, devices.local().device)
        cohorts = []
        for key in sorted(groups, key=lambda key: (key[0], -self.step_flops(key[1]))):
            # A run left over joins the first cohort and takes turns there, so that no lane idles.
            program, group = key[1], _like_beside_like(key[1], groups[key])
            group.sort(key=lambda run: run.id not in started)
            lanes = self.lanes(program)
            count = 1 if self.wide else max(1, len(group) // lanes)
            edges = [0, *range(len(group) - (count - 1) * lanes, len(group) + 1, lanes)]
            cohorts += [Cohort(program, tuple(group[a:b])) for a, b in itertools.pairwise(edges)]
        return cohorts


def _like_beside_like(program: Program, runs: list[Run]) -> list[Run]:
    """Runs whose players take turns at the same steps can skip the same work."""
    counts = [name for name, each in program.objective.space.items() if each.integer]
    return sorted(runs, key=lambda run: [run.hparams[name] for name in counts])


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
