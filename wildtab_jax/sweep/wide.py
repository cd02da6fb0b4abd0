"""A search on an accelerator: one joint program after another, with the next ones made ready."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future

import jax

from wildtab_jax.core import devices
from wildtab_jax.core.records import Run, RunId, Snapshot
from wildtab_jax.planning.plan import Cohort, Plan
from wildtab_jax.sweep import sizing
from wildtab_jax.sweep.cohort import train_cohort, untrained
from wildtab_jax.sweep.device_data import DeviceData
from wildtab_jax.sweep.ledger import Progress
from wildtab_jax.sweep.sizing import Group
from wildtab_jax.trainer.programs import Trainer

_GROUPS_AHEAD = 4  # each holds its runs' weights on the host


@dataclasses.dataclass
class _Waiting:
    """A group, and its parts with their programs once it has been sent to be compiled."""

    group: Group
    parts: Future[list[tuple[Group, Trainer]]] | None = None


def train_wide(
    plan: Plan,
    data: DeviceData,
    cohorts: Sequence[Cohort],
    saved: Mapping[RunId, Snapshot],
    helpers: Executor,
) -> Iterator[list[Progress]]:
    """Trains on this thread, while `helpers` compile, initialise runs and fit their bins.

    If memory runs out in any of these, the group goes on from where it was, in two halves.
    """
    machine, saved = devices.local(), dict(saved)
    queue = collections.deque(map(_Waiting, sizing.join(plan, cohorts, machine)))
    starting: dict[RunId, Future[Snapshot]] = {}

    def start(run: Run) -> None:
        if run.id not in saved and run.id not in starting:
            starting[run.id] = helpers.submit(untrained, plan, data, run)

    def make_ready(waiting: _Waiting) -> Future[list[tuple[Group, Trainer]]]:
        if not waiting.parts:
            waiting.parts = helpers.submit(sizing.fit, plan, data, waiting.group, machine)
            for run in sizing.lane_runs(waiting.group):
                start(run)
        return waiting.parts

    while queue:
        was_ahead = queue[0].parts is not None
        compiling, *_ = map(make_ready, itertools.islice(queue, _GROUPS_AHEAD))
        group = queue.popleft().group
        latest: dict[RunId, Progress] = {}
        try:
            (group, trainer), *rest = compiling.result()
            queue.extendleft(_Waiting(part, _done([(part, own)])) for part, own in reversed(rest))
            runs = sizing.lane_runs(group)
            for run in runs:
                if run.id not in saved:
                    start(run)
                    saved[run.id] = starting[run.id].result()
                    del starting[run.id]
            for news in train_cohort(plan, data, trainer, runs, saved):
                latest |= {each.id: each for each in news}
                yield news
            for run in runs:
                saved.pop(run.id, None)
            continue
        except jax.errors.JaxRuntimeError as error:
            # Making ready can take memory on the device, which an earlier group may have held.
            may_fit_now = was_ahead and not latest
            if not sizing.is_out_of_memory(error) or not (may_fit_now or len(group) > 1):
                raise
        for failed in [run for run, each in starting.items() if each.done() and each.exception()]:
            del starting[failed]
        # Copies on the host replace the lanes everywhere, which frees the device.
        news = [Progress(latest.pop(run).snapshot()) for run in list(latest)]
        saved |= {each.id: each.latest for each in news}
        yield news
        parts = sizing.split(plan, group, 1 if may_fit_now else 2)
        queue.extendleft(map(_Waiting, reversed(parts)))
        count = len(parts[0]) * machine.size
        logging.getLogger(__name__).warning("Out of memory. Going on with %d runs at once.", count)


def _done(parts: list[tuple[Group, Trainer]]) -> Future[list[tuple[Group, Trainer]]]:
    future = Future[list[tuple[Group, Trainer]]]()
    future.set_result(parts)
    return future
