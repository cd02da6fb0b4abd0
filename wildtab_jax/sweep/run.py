"""Trains what a workdir is missing, saving as it goes."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
from rich.console import Console

from wildtab_jax.core import devices
from wildtab_jax.core.files import check_writable
from wildtab_jax.core.records import Run, RunId
from wildtab_jax.planning.plan import Plan
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.store.study import check_study, write_study
from wildtab_jax.sweep import sizing
from wildtab_jax.sweep.cost import describe_time, run_work
from wildtab_jax.sweep.describe import describe_study, write_splits
from wildtab_jax.sweep.device_data import DeviceData
from wildtab_jax.sweep.ledger import Progress
from wildtab_jax.sweep.pool import train_runs
from wildtab_jax.sweep.progress import Tracker

SAVE_SECONDS = 15.0
# Wide cohorts of large models are slow to save, and are saved less often.
MAX_SAVING_SHARE = 0.2


class Sweep:
    """A plan, and the workdir that it is carried out in."""

    def __init__(self, plan: Plan, workdir: Path) -> None:
        self.plan, self.workdir = plan, workdir
        self.study = describe_study(plan)
        check_study(workdir, self.study)
        check_writable(workdir)
        self.checkpoints = Checkpoints(workdir)
        self._unsaved: dict[RunId, Progress] = {}
        self._has_saved = False

    def missing(self, runs: Sequence[Run]) -> list[Run]:
        """Those of `runs` that no process has finished."""
        records = self.checkpoints.records()
        return [run for run in runs if run.id not in records or not records[run.id].finished]

    def train(self, runs: Sequence[Run], console: Console, stop: threading.Event) -> None:
        """Raises `KeyboardInterrupt`, after saving, at Ctrl-C, SIGTERM or `stop`."""
        plan, missing = self.plan, self.missing(runs)
        if not missing:
            console.print(f"All {len(runs):,} runs are already in {self.workdir}.")
            self._save()
            return

        saved = self.checkpoints.snapshots({run.id for run in missing})
        cohorts = plan.cohorts(missing, started=saved)
        baselines = plan.baselines(missing)
        work = run_work(plan, cohorts, baselines)
        tracker = Tracker(console, work, [snapshot.record for snapshot in saved.values()])
        console.print(
            f"Training {len(missing):,} of {len(runs):,} runs, "
            f"with {plan.steps:,} steps for each network."
        )
        console.print(describe_time(plan, tracker.estimate))
        if note := devices.idle_gpu_note():
            console.print(note)
        with _stop_on_signal(stop), tracker:
            try:
                feed = train_runs(plan, DeviceData(plan), cohorts, baselines, saved, stop)
                with contextlib.closing(feed):
                    self._follow(feed, tracker, stop)
            except jax.errors.JaxRuntimeError as error:
                if sizing.is_out_of_memory(error):
                    raise sizing.too_large() from error
                raise
            finally:  # whatever went wrong, the other runs' work is good
                if self._unsaved:
                    self._save()
        if tracker.finished < len(missing):
            raise KeyboardInterrupt

    def _follow(
        self, feed: Iterator[dict[RunId, Progress]], tracker: Tracker, stop: threading.Event
    ) -> None:
        next_save = time.monotonic() + SAVE_SECONDS
        for news in feed:
            self._unsaved |= news
            tracker.update(progress.latest.record for progress in news.values())
            start = time.monotonic()
            if self._unsaved and (start >= next_save or stop.is_set()):
                self._save()
                next_save = start + max(SAVE_SECONDS, (time.monotonic() - start) / MAX_SAVING_SHARE)

    def _save(self) -> None:
        # The workdir is bound to its settings only now, so a false start leaves it free.
        write_study(self.workdir, self.study, set(map(self.plan.method, self._unsaved)))
        self.checkpoints.save([progress.snapshot() for progress in self._unsaved.values()])
        self._unsaved.clear()
        if not self._has_saved:  # the same rows may lie elsewhere in the files than last time
            write_splits(self.workdir, self.plan.dataset)
            self._has_saved = True


@contextlib.contextmanager
def _stop_on_signal(stop: threading.Event) -> Iterator[None]:
    """Turns the first Ctrl-C or SIGTERM into an event, so that none lands inside a save."""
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
        yield
    finally:
        restore()
