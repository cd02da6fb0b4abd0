"""A search from end to end: plan it, train it, recommend a predictor, and report.

A search has one plan for each fold.
"""

import threading
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from wildtab_jax.config import Config, keep_settings
from wildtab_jax.data.load import load_folds
from wildtab_jax.data.reading.typed import Frame
from wildtab_jax.methods import find_methods
from wildtab_jax.plan import Plan, make_plan
from wildtab_jax.recommend.build import ensure_recommended
from wildtab_jax.report.preview import print_plans
from wildtab_jax.report.publish import publish
from wildtab_jax.report.results import Results
from wildtab_jax.store.study import any_study, fold_folders
from wildtab_jax.sweep.cost import describe_cost
from wildtab_jax.sweep.run import Sweep


def prepare(config: Config, frame: Frame | None = None, workdir: Path | None = None) -> list[Plan]:
    """Plans a search. If it has begun in `workdir`, it keeps the defaults that it began with."""
    if workdir and (begun := any_study(workdir)):
        config = keep_settings(config, begun.kept)
    find_methods(config)  # a misspelt name should not wait for a large table to load
    return [make_plan(config, dataset) for dataset in load_folds(config.data, frame)]


def preview(plans: Sequence[Plan], console: Console) -> None:
    print_plans(console, plans)
    console.print(describe_cost(plans[-1], folds=len(plans)))


def open_sweeps(plans: Sequence[Plan], workdir: Path) -> list[Sweep]:
    """Every fold is checked against the workdir before any trains."""
    return list(map(Sweep, plans, fold_folders(workdir, len(plans))))


def complete(plans: Sequence[Plan], workdir: Path, console: Console) -> Results:
    """Trains whatever the search is missing, and reports on it."""
    stop, sweeps = threading.Event(), open_sweeps(plans, workdir)
    _train(sweeps, console, (0, 1), stop)
    return _finish(sweeps, workdir, console, stop)


def train_slice(
    plans: Sequence[Plan],
    workdir: Path,
    console: Console,
    part: tuple[int, int],
    stop: threading.Event,
) -> None:
    """Trains what one slice is missing. Whichever finds the search complete reports on it."""
    sweeps = open_sweeps(plans, workdir)
    _train(sweeps, console, part, stop)
    if missing := sum(len(sweep.missing(sweep.plan.runs)) for sweep in sweeps):
        console.print(
            "Slice {}/{} is done. ".format(*part)
            + f"Other slices have {missing:,} runs to go, and the last will write the report."
        )
    else:
        _finish(sweeps, workdir, console, stop)


def _train(
    sweeps: Sequence[Sweep], console: Console, part: tuple[int, int], stop: threading.Event
) -> None:
    for note in dict.fromkeys(note for sweep in sweeps for note in sweep.plan.notes):
        console.print(note)
    for fold, sweep in enumerate(sweeps):
        if len(sweeps) > 1:
            console.print(f"Fold {fold}, with {len(sweeps) - fold - 1} more to follow:")
        sweep.train(sweep.plan.slices(part[1])[part[0]], console, stop)


def _finish(
    sweeps: Sequence[Sweep], workdir: Path, console: Console, stop: threading.Event
) -> Results:
    for sweep in sweeps:
        if sweep.plan.config.recommend and not ensure_recommended(sweep):
            sweep.train(sweep.plan.runs, console, stop)
            if not ensure_recommended(sweep):
                raise OSError(f"Checkpoints in {sweep.workdir} cannot be read back once written.")
    return publish(workdir, console)
