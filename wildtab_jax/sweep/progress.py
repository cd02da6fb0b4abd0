"""How long a search will take, and the bar that shows it."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from wildtab_jax.plan import LANES, Batch, Plan
from wildtab_jax.records import Record, RunId
from wildtab_jax.sweep.pool import cores

# Measured: the share of the matrix-product rate that a whole search reaches, and the work that
# a core could have done in the time that it takes to compile one program.
_EFFICIENCY = 0.5
_COMPILE_FLOPS = 1.5e11
_LOG_SECONDS = 30


def matmul_rate(size: int = 1024, repeats: int = 5) -> float:
    """FLOPs a second in a large float32 matrix product, at best."""
    matrix, product = jnp.ones((size, size), jnp.float32), jax.jit(jnp.matmul)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        product(matrix, matrix).block_until_ready()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


def step_work(plan: Plan, batches: Sequence[Batch]) -> dict[RunId, float]:
    """The FLOPs in a step of each run, with its share of compiling."""
    sharing = Counter(batch.program for batch in batches for _ in batch.runs)
    return {
        run.id: plan.step_flops(batch.program) * max(1, LANES / len(batch.runs))
        + _COMPILE_FLOPS / sharing[batch.program] / plan.steps
        for batch in batches
        for run in batch.runs
    }


def estimate_seconds(work: Collection[float]) -> float:
    """For runs with these FLOPs left."""
    return max(sum(work), cores() * max(work)) / (_EFFICIENCY * matmul_rate())


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


class Tracker:
    """Shows a live bar in a terminal, and prints a line now and then in a log."""

    def __init__(
        self, console: Console, plan: Plan, batches: Sequence[Batch], saved: Mapping[RunId, Record]
    ) -> None:
        self._console, self._plan, self._step_work = console, plan, step_work(plan, batches)
        self._left = {
            run: work * (plan.steps - (saved[run].step if run in saved else 0) + 1)
            for run, work in self._step_work.items()
        }
        self._work = sum(self._left.values())
        self._statuses = Counter(saved[run.id].status for run in plan.runs if run.id in saved)
        self.estimate = estimate_seconds(self._left.values())

        self._started = self._logged = time.monotonic()
        self._live = console.is_terminal or console.is_jupyter
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=console, transient=True)
        self._task = self._bar.add_task("compiling", total=1)

    @property
    def finished(self) -> int:
        return self._statuses["done"] + self._statuses["diverged"]

    def __enter__(self) -> None:
        if self._live:
            self._bar.start()

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def update(self, records: Iterable[Record]) -> None:
        for record in records:
            steps_left = self._plan.steps - record.step
            self._left[record.run.id] = self._step_work[record.run.id] * steps_left
            self._statuses[record.status] += 1
        share, now = 1 - sum(self._left.values()) / self._work, time.monotonic()
        # The estimate counts as a twentieth of the search, so the measured pace soon takes over.
        total = (now - self._started + self.estimate / 20) / (share + 1 / 20)
        text = f"{self.finished}/{len(self._plan.runs)} runs, "
        if self._statuses["diverged"]:
            text += f"{self._statuses['diverged']} diverged, "
        text += f"about {duration(total * (1 - share))} left"
        self._bar.update(self._task, completed=share, description=text)
        if not self._live and now - self._logged >= _LOG_SECONDS:
            self._logged = now
            self._console.print(f"{share:4.0%} {text}")
