"""Trains what a workdir is missing, saving as it goes."""

import contextlib
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import jax
from rich.console import Console

from wildtab_jax.errors import UserError
from wildtab_jax.plan import Plan
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.store.study import check_study, write_study
from wildtab_jax.sweep.batch import Progress
from wildtab_jax.sweep.describe import describe_study, write_splits
from wildtab_jax.sweep.pool import cores, train_batches
from wildtab_jax.sweep.progress import Bar, batch_work, duration, estimate_seconds
from wildtab_jax.sweep.tables import Tables

SAVE_SECONDS = 15.0


def run_sweep(plan: Plan, workdir: Path, console: Console) -> None:
    """Raises `KeyboardInterrupt`, after saving, if it is interrupted or told to terminate."""
    study = describe_study(plan)
    check_study(workdir, study)
    _check_writable(workdir)
    checkpoints = Checkpoints(workdir)
    finished = {run for run, record in checkpoints.records().items() if record.finished}
    missing = {run.id: run for run in plan.runs if run.id not in finished}
    saved = checkpoints.snapshots(missing)
    batches = plan.batches(missing.values(), {run: each.record.step for run, each in saved.items()})
    unsaved: dict[int, Progress] = {}

    def save() -> None:
        snapshots = [each for progress in unsaved.values() for each in progress.snapshots()]
        # The workdir is bound to its settings only now, so a false start leaves it free.
        write_study(workdir, study, {each.record.run.id.objective for each in snapshots})
        checkpoints.save(snapshots)
        unsaved.clear()
        if not (workdir / "splits.parquet").exists():
            write_splits(workdir, plan.dataset)

    if not batches:
        console.print(f"All {len(plan.runs):,} runs are already in {workdir}.")
        save()
        return

    estimate = estimate_seconds(plan, batches)
    device = f"{cores()} CPU cores" if jax.default_backend() == "cpu" else jax.devices()[0]
    console.print(
        f"Training {len(missing):,} of {len(plan.runs):,} runs, {plan.steps:,} steps each, "
        f"on {device}: about {duration(estimate)}."
    )
    work = batch_work(plan, batches)
    shares = [0.0] * len(batches)
    done, diverged = len(plan.runs) - len(missing), 0
    with _stop_on_signal() as stop, Bar(console, len(plan.runs), estimate) as bar:
        last_save = time.monotonic()
        for news in train_batches(plan, Tables(plan.dataset), batches, saved, stop):
            unsaved |= news
            for position, progress in news.items():
                start = batches[position].start
                shares[position] = (progress.step - start + 1) / (plan.steps - start + 1)
                if progress.states is None:
                    statuses = [each.record.status for each in progress.snapshots()]
                    done, diverged = done + len(statuses), diverged + statuses.count("diverged")
            bar.update(sum(map(float.__mul__, shares, work)) / sum(work), done, diverged)
            if unsaved and time.monotonic() - last_save >= SAVE_SECONDS:
                save()
                last_save = time.monotonic()
        if unsaved:
            save()
    if done < len(plan.runs):
        raise KeyboardInterrupt


def _check_writable(workdir: Path) -> None:
    try:
        workdir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=workdir).close()
    except OSError as error:
        raise UserError(
            f"Cannot write to {workdir}: {error.strerror}. Choose another --workdir."
        ) from error


@contextlib.contextmanager
def _stop_on_signal() -> Iterator[threading.Event]:
    """Turns the first Ctrl-C or SIGTERM into an event, so that none lands inside a save."""
    stop = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def on_signal(*_: object) -> None:
        stop.set()
        restore()

    for number in numbers:
        signal.signal(number, on_signal)
    try:
        yield stop
    finally:
        restore()
