"""How many lanes a program gets, and how many steps it takes in a call."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from wildtab_jax.core import devices, rng
from wildtab_jax.core.devices import Machine
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.records import Run
from wildtab_jax.models.interface import Hparams
from wildtab_jax.objectives import interface
from wildtab_jax.planning.plan import Cohort, Plan, equal_shares
from wildtab_jax.sweep.device_data import DeviceData
from wildtab_jax.trainer.joint_programs import Joint, compile_joint
from wildtab_jax.trainer.layout import depth, lay_out
from wildtab_jax.trainer.programs import Trainer, compile_trainer
from wildtab_jax.trainer.sampling import batch_shape
from wildtab_jax.trainer.step import Program, augmented

# Each call is kept to about a second, of one core or of one accelerator.
_FLOPS_PER_CALL, _WIDE_FLOPS_PER_CALL = 1e11, 2e13
_STEPS_PER_CALL = 20_000  # a tiny model's step takes far longer than its work would
_WIDE_STEPS_PER_CALL, _WIDE_CHUNKS_PER_CALL = 2000, 16
_USABLE_MEMORY = 0.8  # the allocator's fragments take the rest
# A step of this much work fills a device. More would only make saves larger, and results later.
_MOST_STEP_FLOPS, _MOST_LANES = 1e12, 1024
_MOST_FIRST_STAGES = 12  # each is compiled apart, and a larger program compiles slowly
_CLOSE_FLOPS = 2e9  # in a larger step of one run, padding costs more than a stage of its own


class Slot(NamedTuple):
    """One lane of every device, with a run for each. Devices to spare repeat the last run."""

    program: Program
    runs: tuple[Run, ...]


# The slots of one joint program.
Group = tuple[Slot, ...]


def prepare(plan: Plan, data: DeviceData, cohort: Cohort) -> Trainer:
    """Compiles the cohort's program for one core."""
    count = plan.lanes(cohort.program)
    affordable = _FLOPS_PER_CALL / (count * plan.step_flops(cohort.program))
    steps = min(math.ceil(affordable), _STEPS_PER_CALL)
    return compile_trainer(cohort.program, cohort.runs[0], data.train, data.cells, count, steps)


def join(plan: Plan, cohorts: Sequence[Cohort], machine: Machine) -> list[Group]:
    """The cohorts in as few joint programs as fill the machine, whatever their objectives."""
    # Slots with one first stage lie side by side, so that each program has few such stages.
    kinds = defaultdict[tuple, dict](lambda: defaultdict(list))
    for cohort in cohorts:
        kind = type(cohort.program.model), _augmented_shapes(plan, cohort)
        for slot in _slots(plan, cohort, machine.size):
            kinds[kind][slot.program.model.stages()[0]].append(slot)
    groups = []
    for by_stage in kinds.values():
        slots = [slot for own in by_stage.values() for slot in sorted(own, key=_deepest_first)]
        shares = (
            sum(plan.step_flops(slot.program) for slot in slots) / _MOST_STEP_FLOPS,
            len(slots) / _MOST_LANES,
            len(by_stage) / _MOST_FIRST_STAGES,
        )
        groups += split(plan, slots, math.ceil(max(shares)))
    return groups


def split(plan: Plan, slots: Sequence[Slot], count: int) -> list[Group]:
    """Into at most `count` groups of about equal work. Several slots can always be split."""
    shares = equal_shares([plan.step_flops(slot.program) for slot in slots], count)
    pairs = itertools.groupby(zip(shares, slots, strict=True), key=lambda pair: pair[0])
    return [tuple(slot for _, slot in own) for _, own in pairs]


def fit(
    plan: Plan, data: DeviceData, group: Group, machine: Machine
) -> list[tuple[Group, Trainer]]:
    """Compiles the group, in as many parts as the compiler says that the memory calls for."""
    trainer = compile_group(plan, data, group, machine)
    room = max(_USABLE_MEMORY * machine.memory - data.bytes, 1)
    if trainer.bytes <= room or len(group) == 1:
        return [(group, trainer)]
    parts = split(plan, group, math.ceil(trainer.bytes / room))
    return [each for part in parts for each in fit(plan, data, part, machine)]


def compile_group(plan: Plan, data: DeviceData, group: Group, machine: Machine) -> Trainer:
    return compile_joint(describe_joint(plan, data, group, machine))


def describe_joint(plan: Plan, data: DeviceData, group: Group, machine: Machine) -> Joint:
    slots = sorted(group, key=_deepest_first)
    # Equal calls that fill an evaluation period leave almost no step idle.
    flops = sum(plan.step_flops(slot.program) for slot in slots)
    period = math.ceil(plan.steps / len(plan.evaluations))
    steps = _equal_part(period, min(_WIDE_STEPS_PER_CALL, _WIDE_FLOPS_PER_CALL / flops))
    chunks = _equal_part(min(count for _, count in data.chunks.values()), _WIDE_CHUNKS_PER_CALL)
    return Joint(
        lay_out([slot.program for slot in slots]),
        [slot.runs[0] for slot in slots],
        machine,
        data.train,
        data.held_out,
        cells=data.cells,
        steps=steps,
        chunks=chunks,
    )


def lane_runs(group: Group) -> list[Run]:
    """The run in each lane of the group's program, one device after another."""
    by_device = zip(*(slot.runs for slot in sorted(group, key=_deepest_first)), strict=True)
    return list(itertools.chain(*by_device))


def _slots(plan: Plan, cohort: Cohort, count: int) -> list[Slot]:
    """Runs of like size share a slot, since each is padded to the largest there."""
    closely = plan.model_flops(cohort.program) > _CLOSE_FLOPS

    def holding(runs: Sequence[Run]) -> Program:
        exact = [plan.exact_program(run).model for run in runs]
        return cohort.program._replace(model=cohort.program.model.trimmed(exact, closely))

    runs = sorted(cohort.runs, key=lambda run: -plan.model_flops(holding([run])))
    runs += runs[-1:] * (-len(runs) % count)
    shares = (tuple(runs[first : first + count]) for first in range(0, len(runs), count))
    return [Slot(holding(own), own) for own in shares]


def _augmented_shapes(plan: Plan, cohort: Cohort) -> tuple:
    """Those of a step's rows as the model gets them. An objective may add rows, or drop some."""
    domains = len(plan.dataset.splits["train"].domains.categories)
    rows = batch_shape(cohort.program.batch_size, domains)

    def draw(hparams: Hparams) -> interface.Batch:
        targets = jnp.zeros(rows, int if plan.dataset.target.classes else float)
        drawn = interface.Batch(jnp.zeros((*rows, plan.inputs)), targets, jnp.arange(rows[0]))
        return augmented(cohort.program.objective.bind(hparams), drawn, rng.key(0))

    found = jax.eval_shape(draw, dict(cohort.runs[0].hparams))
    return tuple((each.shape, each.dtype) for each in found)


def _deepest_first(slot: Slot) -> int:
    return -depth(slot.program)


def _equal_part(length: int, most: float) -> int:
    return math.ceil(length / math.ceil(length / most))


def is_out_of_memory(error: BaseException) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)


def too_large() -> UserError:
    return UserError(
        f"The table and the fewest runs possible do not fit in the memory of {devices.describe()}. "
        "Lower train.batch_size, model.width or data.train_fraction."
    )
