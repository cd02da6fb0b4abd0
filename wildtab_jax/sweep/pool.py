"""Batches on every core.

XLA's own threads gain nothing on layers this small. Python threads do, since a compiled call
releases the GIL, and they share one copy of the data and of each program.
"""

import queue
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

import joblib

from wildtab_jax.plan import Batch, Plan
from wildtab_jax.records import Run, RunId, Snapshot
from wildtab_jax.sweep.baseline import train_baseline
from wildtab_jax.sweep.batch import train_batch, warm_up
from wildtab_jax.sweep.ledger import Progress
from wildtab_jax.sweep.tables import Tables
from wildtab_jax.trainer.step import Program

_WAKE_SECONDS = 0.2


def cores() -> int:
    """Those this process may use, under its affinity mask and its container's quota."""
    return joblib.cpu_count()


def train_runs(
    plan: Plan,
    tables: Tables,
    batches: Sequence[Batch],
    baselines: Sequence[Run],
    saved: Mapping[RunId, Snapshot],
    stop: threading.Event,
) -> Generator[dict[RunId, Progress], None, None]:
    """Yields a few times a second, with the latest news of each run that has any.

    It ends when all have finished, or soon after `stop` is set.
    """
    news: queue.SimpleQueue[list[Progress]] = queue.SimpleQueue()
    compiled: dict[Program, Future] = {}

    def work(job: Iterator[list[Progress]], after: Future | None = None) -> None:
        if after:
            after.result()
        for progress in job:
            news.put(progress)
            if stop.is_set():
                return

    first_uses = {batch.program: batch for batch in reversed(batches)}
    upcoming = iter(dict.fromkeys(batch.program for batch in batches))
    pool = ThreadPoolExecutor(cores())

    def compile_next() -> None:
        if program := next(upcoming, None):
            compiled[program] = pool.submit(warm_up, tables, first_uses[program])

    try:
        # Compiling keeps a few programs ahead of training, so that no core waits for another.
        for _ in range(cores()):
            compile_next()
        pending = {
            pool.submit(work, train_baseline(plan, tables, run, stop.is_set)) for run in baselines
        }
        for batch in batches:
            job = train_batch(plan, tables, batch, saved)
            pending.add(pool.submit(work, job, compiled[batch.program]))
            if batch is first_uses[batch.program]:
                compile_next()
        while pending and not stop.is_set():
            done, pending = wait(pending, _WAKE_SECONDS)
            yield _drain(news)
            for future in done:
                future.result()
    except BaseException:
        stop.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
    yield _drain(news)


def _drain(news: queue.SimpleQueue[list[Progress]]) -> dict[RunId, Progress]:
    return {each.run.record.run.id: each for _ in range(news.qsize()) for each in news.get()}
