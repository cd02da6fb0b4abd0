"""What a search will cost in time, memory and disk. These are estimates."""

import time
from collections import Counter
from collections.abc import Collection, Sequence

import jax
import jax.numpy as jnp

from wildtab_jax.core import devices
from wildtab_jax.core.records import Run, RunId
from wildtab_jax.planning.plan import Cohort, Plan
from wildtab_jax.sweep import sizing
from wildtab_jax.sweep.device_data import DeviceData

# Measured: the share of the matrix-product rate that a whole search reaches; the work that a core
# could have done in the time that it takes to compile a program; and the libraries' own memory.
_EFFICIENCY = 0.55
_COMPILE_FLOPS = 2e11
BASE_BYTES = 1.3e9
_CHECKPOINTS_KEPT = 2  # on average, of one for each rule
_HOST_COPIES = 6  # of a joint program's state: as it is saved, as kept weights, and made ready
_WIDE_SIZE = 4096  # a smaller product would not fill an accelerator
_NEGLIGIBLE_STEP_FLOPS = 5e8  # programs this small add too little memory to show in the estimate
_LONG_SECONDS = 1800


def describe_cost(plan: Plan, folds: int) -> str:
    """Compiles the largest program, unless it is small, to learn what memory it needs."""
    cohorts, data = plan.cohorts(plan.runs), DeviceData(plan)
    work = run_work(plan, cohorts, plan.baselines(plan.runs))
    host = int(BASE_BYTES) + 2 * data.bytes
    if plan.wide:
        group = sizing.join(plan, cohorts, devices.local())[0]
        _, trainer = sizing.fit(plan, data, group, devices.local())[0]
        at_once, on_device = trainer.lanes, data.bytes + trainer.bytes
        host += _HOST_COPIES * devices.count() * trainer.state_bytes
        memory = f"{on_device / 1e9:.1f} GB on each device, {host / 1e9:.1f} GB of host memory"
    else:
        largest, busy = cohorts[0], min(devices.cores(), len(cohorts))
        at_once = plan.lanes(largest.program) * busy
        if busy * plan.step_flops(largest.program) > _NEGLIGIBLE_STEP_FLOPS:
            host += busy * sizing.prepare(plan, data, largest).bytes
        memory = f"{host / 1e9:.1f} GB of memory"
    networks = [plan.exact_program(run).model for cohort in cohorts for run in cohort.runs]
    weights = sum(4 * model.weights(plan.inputs) for model in networks)
    # Unfinished runs add their optimiser state, in the last save and in the one being written.
    disk = _CHECKPOINTS_KEPT * weights + 2 * 3 * at_once * weights / len(work)
    return (
        f"With up to {at_once} networks at once, they need about {memory} "
        f"and {folds * disk / 1e6:,.0f} MB of disk.\n"
        + describe_time(plan, folds * estimate_seconds(work.values()))
    )


def describe_time(plan: Plan, seconds: float) -> str:
    text = f"Estimated time on {devices.describe()}: {duration(seconds)}."
    if seconds > _LONG_SECONDS:
        shorter = (
            "add :quick to the config's name"
            if plan.config.data.name
            else "lower search.draws or train.steps"
        )
        text += f"\nFor a trial of minutes, {shorter}."
    return text


def matmul_rate(size: int = 1024, precision: str = "highest", repeats: int = 5) -> float:
    """FLOPs a second in a large float32 matrix product, at best."""
    matrix = jnp.ones((size, size), jnp.float32)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        jnp.matmul(matrix, matrix, precision=precision).block_until_ready()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


def run_work(plan: Plan, cohorts: Sequence[Cohort], baselines: Sequence[Run]) -> dict[RunId, float]:
    """The FLOPs in each run, with its share of scoring and compiling."""
    sharing = Counter(cohort.program for cohort in cohorts for _ in cohort.runs)
    work = {run.id: plan.baseline_flops(run) for run in baselines}
    for cohort in cohorts:
        program, runs = cohort
        if plan.wide:  # runs are barely padded, and few programs are compiled
            work |= {run.id: plan.run_flops(plan.exact_program(run)) for run in runs}
            continue
        each = plan.run_flops(plan.working_part(cohort)) * max(1, plan.lanes(program) / len(runs))
        work |= {run.id: each + _COMPILE_FLOPS / sharing[program] for run in runs}
    return work


def estimate_seconds(work: Collection[float]) -> float:
    """For runs with these FLOPs left."""
    rate = _EFFICIENCY * (
        matmul_rate() if jax.default_backend() == "cpu" else matmul_rate(_WIDE_SIZE)
    )
    if devices.is_wide():
        return sum(work) / (rate * devices.count())
    return max(sum(work), devices.cores() * max(work)) / rate


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
