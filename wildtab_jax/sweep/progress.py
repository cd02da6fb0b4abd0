"""How long a search will take, and the bar that shows it."""

import time
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from wildtab_jax.plan import Batch, Plan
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


def batch_work(plan: Plan, batches: Sequence[Batch]) -> list[float]:
    """Each batch's FLOPs. The first to use a program also pays for compiling it."""
    first_uses = {batch.program: batch for batch in reversed(batches)}
    return [
        plan.batch_flops(batch) + _COMPILE_FLOPS * (batch is first_uses[batch.program])
        for batch in batches
    ]


def estimate_seconds(plan: Plan, batches: Sequence[Batch]) -> float:
    work = batch_work(plan, batches)
    return max(sum(work), cores() * max(work)) / (_EFFICIENCY * matmul_rate())


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


class Bar:
    """A live bar in a terminal, and a line now and then in a log."""

    def __init__(self, console: Console, runs: int, estimate: float) -> None:
        self._console, self._runs, self._estimate = console, runs, estimate
        self._started = self._logged = time.monotonic()
        self._live = console.is_terminal or console.is_jupyter
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=console, transient=True, disable=not self._live)
        self._task = self._bar.add_task("compiling", total=1)

    def __enter__(self) -> "Bar":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def update(self, share: float, finished: int, diverged: int) -> None:
        now = time.monotonic()
        # The estimate counts as a twentieth of the search, so the measured pace soon takes over.
        total = (now - self._started + self._estimate / 20) / (share + 1 / 20)
        text = f"{finished}/{self._runs} runs, " + f"{diverged} diverged, " * (diverged > 0)
        text += f"about {duration(total * (1 - share))} left"
        self._bar.update(self._task, completed=share, description=text)
        if not self._live and now - self._logged >= _LOG_SECONDS:
            self._logged = now
            self._console.print(f"{share:4.0%} {text}")
