"""What a search will cost in time, memory and disk. These are estimates."""

import time
from collections import Counter
from collections.abc import Collection, Sequence

import jax
import jax.numpy as jnp

from wildtab_jax.baselines import BASELINES
from wildtab_jax.plan import LANES, Batch, Plan
from wildtab_jax.records import RULES, TEST_SPLITS, VALID_SPLITS, Run, RunId
from wildtab_jax.sweep.pool import cores
from wildtab_jax.trainer import lanes

# Measured: the share of the matrix-product rate that a whole search reaches; the work that a core
# could have done in the time that it takes to compile a program; and the libraries' own memory.
_EFFICIENCY = 0.55
_COMPILE_FLOPS = 2e11
_BASE_BYTES = 1.3e9
_CHECKPOINTS_KEPT = 2  # on average, of one for each rule
_LONG_SECONDS = 1800


def describe_cost(plan: Plan) -> str:
    batches = plan.batches(plan.runs)
    work = run_work(plan, batches, [run for run in plan.runs if run.id.is_baseline])
    weights = [
        sum(
            leaf.size * 4
            for leaf in jax.tree.leaves(lanes.variable_shapes(program, runs[0], plan.inputs))
        )
        for program, runs in batches
        for _ in runs
    ]
    data = sum(split.inputs.nbytes for split in plan.dataset.splits.values())
    # Each lane holds weights, gradients and two moments, twice over, beside its checkpoints.
    memory = _BASE_BYTES + 2 * data + cores() * LANES * (8 + len(RULES)) * max(weights)
    return (
        f"They need about {memory / 1e9:.1f} GB of memory and "
        f"{_CHECKPOINTS_KEPT * sum(weights) / 1e6:,.0f} MB of disk. "
        + describe_time(plan, estimate_seconds(work.values()))
    )


def describe_time(plan: Plan, seconds: float) -> str:
    device = f"{cores()} CPU cores" if jax.default_backend() == "cpu" else jax.devices()[0]
    text = f"Estimated time on {device}: {duration(seconds)}."
    if seconds > _LONG_SECONDS:
        shorter = (
            "add :quick to the config's name"
            if plan.config.data.name
            else "lower search.draws or train.steps"
        )
        text += f"\nFor a trial of minutes, {shorter}."
    return text


def matmul_rate(size: int = 1024, repeats: int = 5) -> float:
    """FLOPs a second in a large float32 matrix product, at best."""
    matrix, product = jnp.ones((size, size), jnp.float32), jax.jit(jnp.matmul)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        product(matrix, matrix).block_until_ready()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


def run_work(plan: Plan, batches: Sequence[Batch], baselines: Sequence[Run]) -> dict[RunId, float]:
    """The FLOPs in each run, with its share of scoring and compiling."""
    rows = {name: len(split.rows) for name, split in plan.dataset.splits.items()}
    scored = len(plan.evaluations) * sum(rows[name] for name in VALID_SPLITS)
    scored += _CHECKPOINTS_KEPT * sum(rows[name] for name in TEST_SPLITS)
    sharing = Counter(batch.program for batch in batches for _ in batch.runs)
    values = rows["train"] * plan.inputs * (len(plan.dataset.classes) or 1)
    work = {run.id: BASELINES[run.id.model].cost * values for run in baselines}
    for program, runs in batches:
        scoring = 2 * scored * program.model.multiplications(plan.inputs)
        each = (plan.steps * plan.step_flops(program) + scoring) * max(1, LANES / len(runs))
        work |= {run.id: each + _COMPILE_FLOPS / sharing[program] for run in runs}
    return work


def estimate_seconds(work: Collection[float]) -> float:
    """For runs with these FLOPs left."""
    return max(sum(work), cores() * max(work)) / (_EFFICIENCY * matmul_rate())


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
