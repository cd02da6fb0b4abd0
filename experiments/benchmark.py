"""Times an ERM search in our trainer and in PyTorch, beside the machine's matrix-product rate.

    pip install ".[benchmark]"
    python -m experiments.benchmark

The data are random numbers of the vessel data's shape, since values do not affect speed. Every
trainer gets the same runs and all the cores. Compiling is left out. The contenders take turns, and
each is credited with its best round.
"""

import argparse
import functools
import itertools
import multiprocessing
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor

import jax
import numpy as np
import pandas as pd
import torch
from rich.console import Console
from rich.table import Table

from experiments import torch_baselines
from experiments.torch_baselines import Hparams, Problem
from wildtab_jax.config import freeze
from wildtab_jax.data.dataset import Dataset, Split
from wildtab_jax.devices import cores
from wildtab_jax.models import model_width
from wildtab_jax.plan import Plan, make_plan
from wildtab_jax.records import HELD_OUT_SPLITS
from wildtab_jax.sweep.cost import matmul_rate
from wildtab_jax.sweep.pool import train_runs
from wildtab_jax.sweep.tables import Tables

PACK_SIZES = (4, 8, 16)
# PyTorch is timed for this share of the steps, which is ample to reach its steady state.
TORCH_SHARE = 0.1


def random_dataset(rows: int, inputs: int, domains: int) -> Dataset:
    random = np.random.default_rng(0)

    def split(size: int) -> Split:
        x = random.standard_normal((size, inputs), np.float32)
        labels = pd.Categorical(np.arange(size) * domains // size)
        return Split(x, np.sin(x.sum(axis=1), dtype=np.float64), labels, np.arange(size))

    splits = {"train": split(rows)} | {name: split(domains) for name in HELD_OUT_SPLITS}
    return Dataset(splits, (), target_mean=0.0, target_scale=1.0, fingerprint="")


def time_ours(plan: Plan, tables: Tables) -> float:
    """Seconds a step for the whole search, from initialising its runs to their last scores."""
    start = time.perf_counter()
    for _ in train_runs(plan, tables, plan.batches(plan.runs), [], {}, threading.Event()):
        pass
    return (time.perf_counter() - start) / plan.steps


def time_torch(plan: Plan, pool: Executor, trainer: Callable, pack_size: int) -> float:
    """Seconds a step for the whole search, as if its work divided evenly among the cores."""
    training, config = plan.dataset.splits["train"], plan.config
    targets = training.targets.astype(np.float32)
    problem = Problem(training.inputs, targets, model_width(config.model), config.train.batch_size)
    steps = max(1, round(TORCH_SHARE * plan.steps))
    packs = make_packs([run.hparams for run in plan.runs], pack_size)
    shares = [
        pool.submit(torch_baselines.train_share, trainer, problem, packs[core :: cores()], steps)
        for core in range(cores())
    ]
    return sum(share.result() for share in shares) / cores() / steps


def make_packs(runs: Sequence[Hparams], size: int) -> list[list[Hparams]]:
    """Runs of one depth, in packs of about equal size. None is padded."""
    packs = []
    by_depth = sorted(runs, key=lambda run: run["layers"])
    for _, group in itertools.groupby(by_depth, key=lambda run: run["layers"]):
        members = list(group)
        count = -(-len(members) // size)
        packs += [members[first::count] for first in range(count)]
    return packs


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    defaults = {"rows": 500_000, "inputs": 10, "domains": 4, "width": 64, "batch-size": 128}
    for name, default in (defaults | {"draws": 20, "steps": 2000, "rounds": 3}).items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    args = parser.parse_args(argv)

    settings = {
        "data": {"path": "random", "target": "y", "source": "domain"},
        "objectives": "erm",
        "model": {"width": args.width},
        "train": {"steps": args.steps, "batch_size": args.batch_size, "evaluations": 1},
        "search": {"draws": args.draws},
    }
    plan = make_plan(freeze(settings), random_dataset(args.rows, args.inputs, args.domains))
    weights = sum(plan.exact_program(run).model.multiplications(args.inputs) for run in plan.runs)
    useful_flops = 6 * args.batch_size * weights
    tables = Tables(plan.dataset)
    time_ours(plan, tables)

    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        in_torch = functools.partial(time_torch, plan, pool)
        contenders = [
            ("matrix product", lambda: useful_flops / max(map(matmul_rate, (1024, 2048)))),
            ("wildtab_jax", lambda: time_ours(plan, tables)),
            *[
                ("PyTorch, packed", functools.partial(in_torch, torch_baselines.packed, size))
                for size in PACK_SIZES
            ],
            ("PyTorch, lean loop", lambda: in_torch(torch_baselines.lean, 1)),
        ]
        best: dict[str, float] = {}
        for name, measure in contenders * args.rounds:
            best[name] = min(best.get(name, np.inf), measure())

    table = Table("", "µs a run-step", "GFLOP/s", "of matrix product", "time over ours")
    for name, seconds in best.items():
        table.add_row(
            name,
            f"{seconds / len(plan.runs) * 1e6:.1f}",
            f"{useful_flops / seconds / 1e9:.0f}",
            f"{best['matrix product'] / seconds:.0%}",
            f"{seconds / best['wildtab_jax']:.2f}x",
        )
    versions = f"jax {jax.__version__}, torch {torch.__version__}"
    print(f"{len(plan.runs)} ERM runs on {cores()} cores, with {versions}")
    Console().print(table)


if __name__ == "__main__":
    main()
