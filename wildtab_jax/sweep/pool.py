"""Batches on every core.

XLA's own threads gain nothing on layers this small. Python threads do, since a compiled call
releases the GIL, and they share one copy of the data and of each program. On an accelerator one
thread trains, while the others compile, initialise runs and fit baselines.
"""

import contextlib
import queue
import threading
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait

from wildtab_jax.core import devices
from wildtab_jax.core.records import Run, RunId, Snapshot
from wildtab_jax.planning.plan import Cohort, Plan
from wildtab_jax.sweep import sizing
from wildtab_jax.sweep.baseline import train_baseline
from wildtab_jax.sweep.cohort import train_cohort
from wildtab_jax.sweep.device_data import DeviceData
from wildtab_jax.sweep.ledger import Progress
from wildtab_jax.sweep.wide import train_wide
from wildtab_jax.trainer.programs import Trainer
from wildtab_jax.trainer.step import Program

Job = Iterator[list[Progress]]

_WAKE_SECONDS = 0.2


def train_runs(
    plan: Plan,
    data: DeviceData,
    cohorts: Sequence[Cohort],
    baselines: Sequence[Run],
    saved: Mapping[RunId, Snapshot],
    stop: threading.Event,
) -> Generator[dict[RunId, Progress], None, None]:
    """Yields a few times a second, with the latest news of each run that has any.

    It ends when all have finished, or soon after `stop` is set.
    """
    news: queue.SimpleQueue[list[Progress]] = queue.SimpleQueue()

    def work(job: Job) -> None:
        for progress in job:
            news.put(progress)
            if stop.is_set():
                return

    # The libraries change the warning filters, from threads, where they cannot be put back.
    filters = contextlib.ExitStack()
    filters.enter_context(warnings.catch_warnings())
    pool = ThreadPoolExecutor(devices.cores())
    # An accelerator must never wait behind the baselines.
    trainers, helpers = map(ThreadPoolExecutor, (1, devices.cores())) if plan.wide else (pool, pool)
    try:
        jobs = (
            [train_wide(plan, data, cohorts, saved, helpers)]
            if plan.wide
            else _on_cores(plan, data, cohorts, saved, pool)
        )
        pending = {
            pool.submit(work, train_baseline(plan, data, run, stop.is_set)) for run in baselines
        }
        pending |= {trainers.submit(work, job) for job in jobs}
        while pending and not stop.is_set():
            done, pending = wait(pending, _WAKE_SECONDS)
            yield _drain(news)
            for future in done:
                future.result()
        yield _drain(news)  # so that a save need not wait for the compilers
    except BaseException:
        stop.set()
        raise
    finally:
        for each in (trainers, helpers, pool):
            each.shutdown(wait=False, cancel_futures=True)
        for each in (trainers, helpers, pool):
            each.shutdown()
        filters.close()
    yield _drain(news)


def _on_cores(
    plan: Plan,
    data: DeviceData,
    cohorts: Sequence[Cohort],
    saved: Mapping[RunId, Snapshot],
    pool: Executor,
) -> Iterator[Job]:
    """A job for each cohort, to be queued in `pool` as it comes.

    Compiling keeps a few programs ahead of training there, so that no core waits for another.
    A program lives only as long as its jobs.
    """
    compiled: dict[Program, Future[Trainer]] = {}
    first_uses = {cohort.program: cohort for cohort in reversed(cohorts)}
    upcoming = iter(dict.fromkeys(cohort.program for cohort in cohorts))

    def compile_next() -> None:
        if program := next(upcoming, None):
            compiled[program] = pool.submit(sizing.prepare, plan, data, first_uses[program])

    def train(cohort: Cohort, compiling: Future[Trainer]) -> Job:
        yield from train_cohort(plan, data, compiling.result(), cohort.runs, saved)

    def jobs() -> Iterator[Job]:
        for cohort in cohorts:
            yield train(cohort, compiled[cohort.program])
            if cohort is first_uses[cohort.program]:
                compile_next()
        compiled.clear()

    for _ in range(devices.cores()):
        compile_next()
    return jobs()


def _drain(news: queue.SimpleQueue[list[Progress]]) -> dict[RunId, Progress]:
    return {each.id: each for _ in range(news.qsize()) for each in news.get()}


def train_to_end(plan: Plan, runs: Sequence[Run]) -> dict[RunId, Snapshot]:
    """Each run's last snapshot, without a workdir."""
    latest: dict[RunId, Progress] = {}
    work = plan.cohorts(runs), plan.baselines(runs)
    for news in train_runs(plan, DeviceData(plan), *work, {}, threading.Event()):
        latest |= news
    return {run: progress.snapshot() for run, progress in sorted(latest.items())}
