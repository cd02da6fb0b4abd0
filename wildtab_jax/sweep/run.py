"""Trains what a workdir is missing, saving as it goes."""

import contextlib
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from wildtab_jax.errors import UserError
from wildtab_jax.plan import Plan
from wildtab_jax.records import RunId
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.store.study import check_study, write_study
from wildtab_jax.sweep.cost import describe_time, run_work
from wildtab_jax.sweep.describe import describe_study, write_splits
from wildtab_jax.sweep.ledger import Progress
from wildtab_jax.sweep.pool import train_runs
from wildtab_jax.sweep.progress import Tracker
from wildtab_jax.sweep.tables import Tables

SAVE_SECONDS = 15.0


def run_sweep(plan: Plan, workdir: Path, console: Console) -> None:
    """Raises `KeyboardInterrupt`, after saving, if it is interrupted or told to terminate."""
    study = describe_study(plan)
    check_study(workdir, study)
    _check_writable(workdir)
    checkpoints = Checkpoints(workdir)
    finished = {run: record for run, record in checkpoints.records().items() if record.finished}
    missing = [run for run in plan.runs if run.id not in finished]
    unsaved: dict[RunId, Progress] = {}
    first_save = True

    def save() -> None:
        nonlocal first_save
        # The workdir is bound to its settings only now, so a false start leaves it free.
        write_study(workdir, study, {run.method for run in unsaved})
        checkpoints.save([progress.snapshot() for progress in unsaved.values()])
        unsaved.clear()
        if first_save:  # the same rows may lie elsewhere in the files than they did last time
            write_splits(workdir, plan.dataset)
            first_save = False

    if not missing:
        console.print(f"All {len(plan.runs):,} runs are already in {workdir}.")
        save()
        return

    saved = checkpoints.snapshots({run.id for run in missing})
    batches = plan.batches(missing, started=saved)
    baselines = [run for run in missing if run.id.is_baseline]
    records = finished | {run: snapshot.record for run, snapshot in saved.items()}
    tracker = Tracker(console, plan, run_work(plan, batches, baselines), records)
    console.print(
        f"Training {len(missing):,} of {len(plan.runs):,} runs, "
        f"with {plan.steps:,} steps for each network."
    )
    console.print(describe_time(plan, tracker.estimate))
    with _stop_on_signal() as stop, tracker:
        last_save = time.monotonic()
        feed = train_runs(plan, Tables(plan.dataset), batches, baselines, saved, stop)
        with contextlib.closing(feed):
            for news in feed:
                unsaved |= news
                tracker.update(progress.run.record for progress in news.values())
                if unsaved and time.monotonic() - last_save >= SAVE_SECONDS:
                    save()
                    last_save = time.monotonic()
        if unsaved:
            save()
    if tracker.finished < len(plan.runs):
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
