"""What a run is, and what is known about it. These values pass between the layers."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

VALID_SPLITS = ("valid_in", "valid_out")
TEST_SPLITS = ("test_in", "test_out")
HELD_OUT_SPLITS = VALID_SPLITS + TEST_SPLITS
SPLITS = ("train", *HELD_OUT_SPLITS)
# A backtest also scores the test sources in the training period, and the reverse.
BACKTEST_SPLITS = ("test_new_sources", "test_later")
ALL_SPLITS = SPLITS + BACKTEST_SPLITS

# Named here, so that a misspelt one is found before JAX has been imported.
PAPER_OBJECTIVES = (
    "erm",
    "coral",
    "dann",
    "eqrm",
    "group_dro",
    "ib_erm",
    "ib_irm",
    "irm",
    "mmd",
    "vrex",
)
OBJECTIVE_NAMES = (*PAPER_OBJECTIVES, "anchor", "c_mixup")
RECOMMENDED = "recommended"
# The kinds of row that the recipe holds out, as its scores name them and as a sentence does.
KINDS = {
    "new_sources": "on new sources",
    "known_sources": "on known sources",
    "held_out": "on held-out rows",
}
COVERAGE = 0.9  # of prediction intervals
RULES = ("average_out", "average_in", "worst_out", "worst_in")

# The columns of runs.csv that no hyperparameter may share a name with.
RUN_COLUMNS = ("model", "objective", "draw", "seed", "fold", "status", "selection", "step")

# Weights or optimiser state at their true, unpadded shapes, under names like "params/head/kernel".
Arrays = dict[str, np.ndarray]


class RunId(NamedTuple):
    model: str
    objective: str
    draw: int
    seed: int

    def method(self, network: str) -> str:
        """What it competes as, in a search of this network: its objective, or else its model."""
        return self.objective if self.model == network else self.model


# The recommended predictor is scored and listed as one run.
RECOMMENDED_RUN = RunId(RECOMMENDED, "erm", 0, 0)


class Run(NamedTuple):
    id: RunId
    hparams: Mapping[str, float]


@dataclasses.dataclass(frozen=True)
class Record:
    """A run's scores so far, in the target's units. NaN marks what is unscored or has diverged.

    Attributes:
        step: How many steps the run has taken.
        finished: Whether it has taken them all, and its test splits have been scored.
        errors: For each validation split, `[evaluation, domain]` errors in the study's metric.
        metrics: For each held-out split and metric, `[evaluation]` scores over all its rows. The
            test splits are scored only at evaluations that a selection rule chose.
        cells: For each test split, `[rule, domain, period]` sums of that metric's row errors, at
            the evaluation that each rule chose.
        curves: For test_out and classes, each rule's `metrics.probability_counts`.
        evaluations: The step of each evaluation. A baseline's steps are trees.
        radii: For valid_out, `[evaluation]` absolute errors that `COVERAGE` of its rows are within.
        fold: In a backtest, the one whose workdir holds the run.
    """

    run: Run
    step: int
    finished: bool
    errors: Mapping[str, np.ndarray]
    metrics: Mapping[str, Mapping[str, np.ndarray]]
    cells: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    evaluations: tuple[int, ...] = ()
    radii: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    curves: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    fold: int = 0

    @property
    def id(self) -> RunId:
        return self.run.id

    @property
    def status(self) -> str:
        if not self.finished:
            return "unfinished"
        healthy = all(np.isfinite(errors[-1]).all() for errors in self.errors.values())
        return "done" if healthy else "diverged"


class Snapshot(NamedTuple):
    """All that is stored of a run.

    Attributes:
        weights: The model at each evaluation that some selection rule prefers so far.
        state: What training needs to go on; empty once the run has finished.
    """

    record: Record
    weights: Mapping[int, Arrays]
    state: Arrays

    @property
    def run(self) -> Run:
        return self.record.run

    @property
    def id(self) -> RunId:
        return self.record.id
