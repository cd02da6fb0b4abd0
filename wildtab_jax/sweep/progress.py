"""Progress and time left."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping

from rich.console import Console
from tqdm import tqdm

from wildtab_jax.core.console import is_live
from wildtab_jax.core.records import Record, RunId
from wildtab_jax.sweep.cost import duration, estimate_seconds

_LOG_SECONDS = 30


class Tracker:
    """Shows a live bar in a terminal or notebook, and prints a line now and then in a log."""

    def __init__(
        self, console: Console, work: Mapping[RunId, float], saved: Iterable[Record]
    ) -> None:
        """`work` has the whole cost of each run to be trained, of which `saved` has done some."""
        self._console, self._run_work = console, work
        self._left = dict(work) | {record.id: self._work_left(record) for record in saved}
        self._work = sum(self._left.values())
        self._statuses: Counter[str] = Counter()
        self.estimate = estimate_seconds(self._left.values())

        self._started = self._logged = time.monotonic()
        self._live = is_live(console)

    @property
    def finished(self) -> int:
        return self._statuses["done"] + self._statuses["diverged"]

    def __enter__(self) -> None:
        self._bar = tqdm(
            desc="compiling",
            total=1,
            file=self._console.file,
            leave=False,
            disable=self._console.quiet or not self._live,
            bar_format="{percentage:3.0f}% {bar:30} {desc}",
        )

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def update(self, records: Iterable[Record]) -> None:
        for record in records:
            self._left[record.id] = self._work_left(record)
            self._statuses[record.status] += 1
        share, now = 1 - sum(self._left.values()) / (self._work or 1), time.monotonic()
        # The estimate counts as a twentieth of the search, so the measured pace soon takes over.
        total = (now - self._started + self.estimate / 20) / (share + 1 / 20)
        text = f"{self.finished}/{len(self._run_work)} runs, "
        if self._statuses["diverged"]:
            text += f"{self._statuses['diverged']} diverged, "
        text += f"about {duration(total * (1 - share))} left"
        self._bar.n = min(max(share, 0), 1)
        self._bar.set_description_str(text)
        if not self._live and now - self._logged >= _LOG_SECONDS:
            self._logged = now
            self._console.print(f"{share:4.0%} {text}")

    def _work_left(self, record: Record) -> float:
        # Testing counts as one more step.
        steps = record.evaluations[-1] + 1
        return self._run_work[record.id] * (steps - record.step - record.finished) / steps
