"""`wildtab search`: train what a workdir is missing, recommend a predictor, and report."""

import threading
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from wildtab_jax.analysis.results import Results
from wildtab_jax.commands.diagnose import ensure_diagnosis
from wildtab_jax.commands.report import publish
from wildtab_jax.planning.search import Search
from wildtab_jax.recipe.recommended import ensure_recommended
from wildtab_jax.store.study import fold_folders
from wildtab_jax.sweep.run import Sweep


def open_sweeps(search: Search, workdir: Path) -> list[Sweep]:
    """Every fold is checked against the workdir before any trains."""
    return list(map(Sweep, search.plans, fold_folders(workdir, len(search.plans))))


def complete(search: Search, workdir: Path, console: Console) -> Results:
    """Trains whatever the search is missing, and reports on it."""
    stop, sweeps = threading.Event(), open_sweeps(search, workdir)
    _train(sweeps, console, (0, 1), stop)
    return _finish(sweeps, workdir, console)


def train_slice(
    search: Search,
    workdir: Path,
    console: Console,
    part: tuple[int, int],
    stop: threading.Event,
) -> None:
    """Trains what one slice is missing. Whichever finds the search complete reports on it."""
    sweeps = open_sweeps(search, workdir)
    _train(sweeps, console, part, stop)
    if missing := sum(len(sweep.missing(sweep.plan.runs)) for sweep in sweeps):
        console.print(
            "Slice {}/{} is done. ".format(*part)
            + f"Other slices have {missing:,} runs to go, and the last will write the report."
        )
    else:
        _finish(sweeps, workdir, console)


def _train(
    sweeps: Sequence[Sweep], console: Console, part: tuple[int, int], stop: threading.Event
) -> None:
    for note in dict.fromkeys(note for sweep in sweeps for note in sweep.plan.notes):
        console.print(note)
    for fold, sweep in enumerate(sweeps):
        if len(sweeps) > 1:
            console.print(f"Fold {fold}, with {len(sweeps) - fold - 1} more to follow:")
        sweep.train(sweep.plan.slices(part[1])[part[0]], console, stop)


def _finish(sweeps: Sequence[Sweep], workdir: Path, console: Console) -> Results:
    for sweep in sweeps:
        sweep.checkpoints.compact()
        if sweep.plan.config.recommend:
            ensure_recommended(sweep, console)
    latest = sweeps[-1]
    ensure_diagnosis(latest.workdir, latest.study, latest.plan.dataset, latest.plan.config.own)
    return publish(workdir, console)
