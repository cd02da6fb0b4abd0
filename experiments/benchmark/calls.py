"""Single calls from Python: penalties, scoring and saving, each beside its floor."""

import functools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from experiments.benchmark import training
from experiments.benchmark.training import Options, Section
from experiments.random_data import Shape
from wildtab_jax import penalties
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.sweep.pool import train_to_end

Case = tuple[str, Callable[[], object], float]  # with the seconds that its floor takes


def seconds_for(call: Callable[[], object], least: float = 0.2) -> float:
    jax.block_until_ready(call())  # it may compile
    count, start = 0, time.perf_counter()
    while (taken := time.perf_counter() - start) < least:
        jax.block_until_ready(call())
        count += 1
    return taken / count


def calls(options: Options) -> Section:
    rate, rows = training.peak_rate(), []
    with tempfile.TemporaryDirectory() as folder:
        for name, call, least in (
            *_penalties(rate),
            *_scoring_and_saving(options, rate, Path(folder)),
        ):
            taken = min(seconds_for(call) for _ in range(options.rounds))
            rows.append(
                {"": name, "ms": f"{1e3 * taken:.3g}", "over its floor": f"{taken / least:.1f}x"}
            )
    yield "Calls from Python", pd.DataFrame(rows)


def _penalties(rate: float) -> Iterator[Case]:
    """With their gradients. The floor is their products, or a pass over their input if longer."""
    random = np.random.default_rng(0)
    for rows, width, domains in ((128, 32, 2), (1024, 512, 4), (1000, 64, 200)):
        features = jax.device_put(random.standard_normal((rows, width), np.float32))
        ids = jax.device_put(random.integers(domains, size=rows))
        one_pass = seconds_for(functools.partial(jax.jit(lambda x: 2 * x), features))
        products = {"coral": rows * width**2, "mmd": rows**2 * width, "bottleneck": 0}
        for name, multiplications in products.items():
            least, size = (
                max(one_pass, 4 * multiplications / rate),
                f"{rows} x {width}, {domains} domains",
            )
            both = jax.jit(jax.value_and_grad(getattr(penalties, name)), static_argnums=2)
            blocks = features.reshape(domains, -1, width)
            yield f"{name}, blocks, {size}", functools.partial(both, blocks, None, None), least
            yield f"{name}, flat, {size}", functools.partial(both, features, ids, domains), least


def _scoring_and_saving(options: Options, rate: float, folder: Path) -> Iterator[Case]:
    held_out = 25_000
    plan = training.plan_for(Shape(rows=1000, steps=1, seeds=1, width=256), options, held_out)
    snapshots = {}

    def search() -> None:
        snapshots.update(train_to_end(plan, plan.runs))

    weights = sum(plan.exact_program(run).model.multiplications(plan.inputs) for run in plan.runs)
    yield "scoring 20 runs of width 256 on 100,000 rows", search, 8 * held_out * weights / rate

    search()
    content, names = np.random.default_rng(0).bytes(4 * weights), map(str, range(10**6))
    write = seconds_for(lambda: (folder / "plain").write_bytes(content))
    read = seconds_for((folder / "plain").read_bytes)
    size = f"{len(content) / 1e6:.0f} MB of checkpoints"
    yield (
        f"saving {size}",
        lambda: Checkpoints(folder / next(names)).save([*snapshots.values()]),
        write,
    )
    yield f"loading {size}", lambda: Checkpoints(folder / "0").snapshots(snapshots), read
