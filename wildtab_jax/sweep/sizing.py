"""How many lanes a program gets, and what happens if they do not fit after all."""

import logging
import math
from collections.abc import Iterator, Mapping

import jax
import numpy as np

from wildtab_jax import devices
from wildtab_jax.errors import UserError
from wildtab_jax.plan import Batch, Plan
from wildtab_jax.records import RunId, Snapshot
from wildtab_jax.sweep.batch import train_batch
from wildtab_jax.sweep.ledger import Progress
from wildtab_jax.sweep.tables import Tables
from wildtab_jax.trainer.programs import Trainer, compile_trainer

# Each call is kept to about a second, of one core or of one accelerator.
_FLOPS_PER_CALL, _WIDE_FLOPS_PER_CALL = 1e11, 2e13
_WIDE_STEPS_PER_CALL = 2000
_USABLE_MEMORY = 0.8  # the allocator's fragments take the rest
_MAX_LANES_PER_DEVICE = 1024


def prepare(plan: Plan, tables: Tables, batch: Batch) -> Trainer:
    """Compiles the batch's program. A wide one gets as many lanes as its runs and memory allow."""
    narrow = compile_narrow(plan, tables, batch)
    if not plan.wide:
        return narrow
    count = lanes_that_fit(tables, narrow, len(batch.runs))
    return narrow if count == narrow.lanes else compile_lanes(plan, tables, batch, count)


def compile_narrow(plan: Plan, tables: Tables, batch: Batch) -> Trainer:
    return compile_lanes(plan, tables, batch, plan.lanes(batch.program) * devices.count())


def lanes_that_fit(tables: Tables, narrow: Trainer, runs: int) -> int:
    """Enough for the runs to train in equal groups, on every device."""
    room = (_USABLE_MEMORY * devices.memory() - tables.bytes) // narrow.lane_bytes
    most = int(np.clip(room, 1, _MAX_LANES_PER_DEVICE))
    groups = math.ceil(runs / (most * devices.count()))
    return math.ceil(runs / (groups * devices.count())) * devices.count()


def compile_lanes(plan: Plan, tables: Tables, batch: Batch, count: int) -> Trainer:
    flops = plan.step_flops(batch.program) * count / devices.count()
    block = math.ceil(_FLOPS_PER_CALL / flops)
    if plan.wide:
        # Equal blocks that fill an evaluation period leave almost no step idle.
        period = math.ceil(plan.steps / len(plan.evaluations))
        most = min(_WIDE_STEPS_PER_CALL, _WIDE_FLOPS_PER_CALL / flops)
        block = math.ceil(period / math.ceil(period / most))
    return compile_trainer(batch.program, batch.runs[0], tables.train, count, block, plan.wide)


def train_wide(
    plan: Plan, tables: Tables, trainer: Trainer, batch: Batch, saved: Mapping[RunId, Snapshot]
) -> Iterator[list[Progress]]:
    """Trains the batch a group at a time. If memory runs out, goes on with half the lanes."""
    waiting, saved = list(batch.runs), dict(saved)
    while group := waiting[: trainer.lanes]:
        latest: dict[RunId, Progress] = {}
        try:
            for news in train_batch(plan, tables, trainer, group, saved):
                latest |= {each.run.record.run.id: each for each in news}
                yield news
            del waiting[: trainer.lanes]
            continue
        except jax.errors.JaxRuntimeError as error:
            if not is_out_of_memory(error) or trainer.lanes == devices.count():
                raise
        # Copies on the host replace the lanes everywhere, which frees the device.
        saved |= {run: latest.pop(run).snapshot() for run in list(latest)}
        news = [Progress(saved[run.id]) for run in group if run.id in saved]
        yield news
        count = trainer.lanes // devices.count() // 2 * devices.count()
        logging.getLogger(__name__).warning("Out of memory. Going on with %d runs at once.", count)
        trainer = compile_lanes(plan, tables, batch, count)


def is_out_of_memory(error: BaseException) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)


def too_large() -> UserError:
    return UserError(
        f"The table and the fewest runs possible do not fit in the memory of {devices.describe()}. "
        "Lower train.batch_size, model.width or data.train_fraction."
    )
