"""Fits members on folds, one on each core, and keeps what they predict for the held-out rows."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from wildtab_jax.config import Model
from wildtab_jax.core import devices
from wildtab_jax.core.families import find_family
from wildtab_jax.core.records import Run, RunId
from wildtab_jax.core.target import Target
from wildtab_jax.members.family import MemberFamily, OutOfTimeError, Size
from wildtab_jax.members.problem import MOST_INPUTS, Problem, make_problem
from wildtab_jax.members.view import Layout
from wildtab_jax.models.forward import blocks
from wildtab_jax.predict.calibration import novelties
from wildtab_jax.predict.members import Member
from wildtab_jax.recipe.blend import Evidence
from wildtab_jax.recipe.budget import Budget
from wildtab_jax.recipe.folds import Examples, Fold

Job = tuple[Run, int]  # a member and a fold
_WILD = 1e6  # standard deviations


class Fit(NamedTuple):
    member: Member
    predictions: np.ndarray  # [held-out row, output]


def family_of(run: Run) -> MemberFamily:
    return find_family(run.id.model, Model(), {})


@dataclasses.dataclass
class Workshop:
    """The last of its `folds` trains on every row.

    Attributes:
        expected: The work that the progress bar counts towards.
    """

    table: Examples
    folds: Sequence[Fold]
    layout: Layout
    target: Target
    loss: str
    budget: Budget
    effort: float = 1.0
    expected: float = 1.0
    fits: dict[tuple[RunId, int], Fit] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self._problems: dict[tuple[int, bool], Problem] = {}
        self._locks, self._done = [threading.Lock() for _ in self.folds], 0.0

    def cost(self, jobs: Iterable[Job], effort: float | None = None) -> float:
        outputs = self.target.outputs - (self.target.outputs == 2)
        widths = (min(each, MOST_INPUTS) for each in (self.layout.width, len(self.layout.numbers)))
        features, measures = widths
        sizes = [Size(len(each.training), features, measures, outputs) for each in self.folds]
        return sum(
            family_of(run).cost(run.hparams, sizes[fold], effort or self.effort)
            for run, fold in jobs
        )

    def run(self, jobs: Sequence[Job], go_on: Callable[[], None]) -> None:
        """A job that runs out of time, or whose member diverges, leaves no fit."""

        def attempt(job: Job) -> None:
            with contextlib.suppress(OutOfTimeError), devices.on_host():
                go_on()
                fit = self._fit(*job, go_on)
                is_sound = all(np.isfinite(each).all() for each in fit.member.weights.values())
                if is_sound and (abs(fit.predictions) < _WILD).all():
                    self.fits[job[0].id, job[1]] = fit

        missing = [(run, fold) for run, fold in jobs if (run.id, fold) not in self.fits]
        # One thread for each fit, so that no result hangs on the number of cores.
        with threadpool_limits(1), ThreadPoolExecutor(devices.cores()) as pool:
            try:
                for job, _ in zip(missing, pool.map(attempt, missing), strict=True):
                    self._done += self.cost([job])
                    self.budget.show(min(self._done / self.expected, 1))
            except BaseException:
                self.budget.stop.set()
                raise

    def fitted(self, runs: Iterable[Run], folds: Iterable[int]) -> list[Run]:
        """Those of the runs that have a fit on all these folds."""
        wanted = list(folds)
        return [run for run in runs if all((run.id, fold) in self.fits for fold in wanted)]

    def forget(self, folds: Iterable[int]) -> None:
        """Frees the copies of these folds' training rows."""
        for key in set(self._problems) & {(fold, bend) for fold in folds for bend in (False, True)}:
            del self._problems[key]

    def evidence(self, runs: Sequence[Run], folds: Iterable[int]) -> Evidence:
        parts = [self._evidence(runs, fold) for fold in folds]
        predictions, *rest = zip(*parts, strict=True)
        return Evidence(np.concatenate(predictions, axis=1), *map(np.concatenate, rest))

    def _evidence(self, runs: Sequence[Run], fold: int) -> Evidence:
        (training, held_out), layout = self.folds[fold], self.layout
        inputs, count = held_out.inputs, len(held_out.rows)
        numbers, horizons = self.table.inputs[np.ix_(training, layout.numbers)], np.zeros(count)
        if layout.time:
            first, last = self.table.inputs[training[[0, -1]], layout.time]
            horizons = (inputs[:, layout.time] - last) / ((last - first) or 1)
        return Evidence(
            np.array([self.fits[run.id, fold].predictions for run in runs]),
            self.target.standardise(held_out.targets),
            np.ones(count, np.bool_) if layout.source is None else inputs[:, layout.source] > 0,
            held_out.sources,
            np.full(count, fold),
            horizons,
            novelties(inputs[:, layout.numbers], numbers.min(axis=0), numbers.max(axis=0)),
        )

    def _fit(self, run: Run, fold: int, go_on: Callable[[], None]) -> Fit:
        problem = self._problem(fold, bool(run.hparams["bend"]))
        weights = problem.stored | family_of(run).fit(problem, run, self.effort, go_on)
        member = Member(run, 1, 0.0, weights, Model())
        predictions = [np.zeros((0, self.target.outputs))]
        if len(inputs := self.folds[fold].held_out.inputs):
            predictions += map(member.load(self.target, {}), blocks(inputs))
        return Fit(member, np.concatenate(predictions, dtype=np.float32))

    def _problem(self, fold: int, may_bend: bool) -> Problem:
        with self._locks[fold]:
            if (fold, may_bend) not in self._problems:
                inputs, targets, *_ = self.table.take(self.folds[fold].training)
                problem = make_problem(
                    inputs, targets, self.layout, self.target, self.loss, may_bend
                )
                self._problems[fold, may_bend] = dataclasses.replace(
                    problem, capacity=len(self.table.rows)
                )
        return self._problems[fold, may_bend]
