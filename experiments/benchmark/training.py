"""Training in steady state: against PyTorch, against our own ERM, and against a matrix product.

Every trainer gets the same runs and all the cores, or the GPU. Compiling is left out. Work counts
as useful if the unpadded model needs it: 6 x rows x its multiplications for one row.
"""

import contextlib
import dataclasses
import functools
import itertools
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from experiments.benchmark import torch_baselines
from experiments.benchmark.torch_baselines import Hparams, Problem
from wildtab_jax import devices
from wildtab_jax.config import default_config, override
from wildtab_jax.data.dataset import Dataset, Split
from wildtab_jax.models import model_width
from wildtab_jax.plan import Plan, make_plan
from wildtab_jax.records import HELD_OUT_SPLITS, OBJECTIVE_NAMES, Run
from wildtab_jax.sweep.cost import matmul_rate
from wildtab_jax.sweep.pool import train_runs
from wildtab_jax.sweep.tables import Tables
from wildtab_jax.trainer.step import Program

os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.5")  # PyTorch needs the rest of a GPU

Section = Iterator[tuple[str, pd.DataFrame]]
# PyTorch is timed for this share of the steps, which is ample to reach its steady state.
TORCH_SHARE = 0.1
PAPER_STEPS = 400_000
OURS, FLOOR = "wildtab_jax", "matrix product"


class Options(NamedTuple):
    rounds: int
    precision: str
    compile: bool


class Shape(NamedTuple):
    """The vessel data's, by default."""

    inputs: int = 10
    width: int | None = 64
    batch_size: int = 128
    domains: int = 4
    rows: int = 500_000
    classes: int = 0
    steps: int = 2000
    draws: int = 20
    seeds: int = 3


WEATHER = Shape(123, 512, 1024, 3, 100_000, steps=100, draws=10, seeds=1)


class Excerpt(Plan):
    """A few steps of a search, in the programs that it would have at the paper's length."""

    def program(self, run: Run) -> Program:
        return Plan.program(dataclasses.replace(self, evaluations=(PAPER_STEPS,)), run)


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def random_dataset(shape: Shape, held_out: int = 0) -> Dataset:
    random = np.random.default_rng(0)

    def split(size: int) -> Split:
        x = random.standard_normal((size, shape.inputs), np.float32)
        y = np.sin(x.sum(axis=1), dtype=np.float64)
        labels = pd.Categorical(np.arange(size) * shape.domains // size)
        targets = random.integers(shape.classes, size=size) if shape.classes else y
        return Split(x, targets, labels, np.arange(size))

    splits = {"train": split(shape.rows)}
    splits |= {name: split(held_out or shape.domains) for name in HELD_OUT_SPLITS}
    return Dataset(splits, (), 0.0, 1.0, "", classes=list(map(str, range(shape.classes))))


def plan_for(shape: Shape, options: Options, held_out: int = 0, **more: Any) -> Plan:
    settings = {
        "data.path": "random",
        "data.target": "y",
        "data.source": "domain",
        "data.task": "classification" if shape.classes else "regression",
        "objectives": more.get("objective", "erm"),
        "model.name": more.get("model", "mlp"),
        "model.width": shape.width,
        "model.precision": options.precision,
        "train.steps": shape.steps,
        "train.batch_size": shape.batch_size,
        "train.evaluations": 1,
        "search.draws": shape.draws,
        "search.seeds": shape.seeds,
    }
    plan = make_plan(override(default_config(), settings), random_dataset(shape, held_out))
    return plan if more.get("short") else Excerpt(**vars(plan))


def ours(plan: Plan) -> Callable[[], float]:
    """Times a whole search, from initialising its runs to their last scores: seconds a step."""
    tables = Tables(plan.dataset)

    def measure() -> float:
        start = time.perf_counter()
        for _ in train_runs(plan, tables, plan.batches(plan.runs), [], {}, threading.Event()):
            pass
        return (time.perf_counter() - start) / plan.steps

    measure()
    return measure


def peak_rate(precision: str = "float32") -> float:
    sizes = (8192,) if on_gpu() else (1024, 2048)
    return max(matmul_rate(size, "high" if precision == "tf32" else "highest") for size in sizes)


def floor(plan: Plan) -> Callable[[], float]:
    weights = sum(plan.exact_program(run).model.multiplications(plan.inputs) for run in plan.runs)
    flops = 6 * plan.config.train.batch_size * weights
    return lambda: flops / peak_rate(plan.config.model.precision)


def best_of(contenders: Sequence[tuple[str, Callable[[], float]]], rounds: int) -> dict[str, float]:
    best: dict[str, float] = {}
    for name, measure in list(contenders) * rounds:
        best[name] = min(best.get(name, np.inf), measure())
    return best


def erm(options: Options) -> Section:
    vessel = Shape(draws=200, steps=4000) if on_gpu() else Shape()
    weather = WEATHER._replace(steps=500, seeds=3) if on_gpu() else WEATHER
    for title, shape in (("vessel", vessel), ("Weather's", weather)):
        plan = plan_for(shape, options)
        sizes = (32, 128) if on_gpu() else (4, 8, 16) if shape is vessel else (2,)
        modes = [
            "eager",
            *(["graph"] if on_gpu() else []),
            *(["compile"] if options.compile else []),
        ]
        with _torch_workers() as pool:
            in_torch = functools.partial(_time_torch, plan, pool)
            contenders = [(FLOOR, floor(plan)), (OURS, ours(plan))]
            for mode in modes:
                contenders += [
                    (f"PyTorch, packed, {mode}", functools.partial(in_torch, "packed", size, mode))
                    for size in sizes
                ]
                contenders.append(
                    (f"PyTorch loop, {mode}", functools.partial(in_torch, "lean", 1, mode))
                )
            best = best_of(contenders, options.rounds)
        rows = [_row(name, seconds, plan, best[FLOOR]) for name, seconds in best.items()]
        ratios = [f"{seconds / best[OURS]:.2f}x" for seconds in best.values()]
        table = pd.DataFrame(rows).assign(**{"time over ours": ratios})
        yield f"{len(plan.runs)} ERM runs at {title} size", table


def objectives(options: Options) -> Section:
    shape = Shape(steps=1000)
    plans = {name: plan_for(shape, options, objective=name) for name in OBJECTIVE_NAMES}
    best = best_of([(name, ours(plan)) for name, plan in plans.items()], options.rounds)
    rows = [
        {"objective": name, "time over ERM's": f"{each / best['erm']:.2f}x"}
        for name, each in best.items()
    ]
    yield "Each objective at vessel size", pd.DataFrame(rows)


def shapes(options: Options) -> Section:
    few = Shape(rows=50_000, steps=1500)
    cases = {
        "7 inputs, width 32": few._replace(inputs=7, width=32, steps=4000),
        "300 inputs, width 96": few._replace(inputs=300, width=96, steps=500),
        "width 256, 256 rows": few._replace(width=256, batch_size=256, steps=300, seeds=1),
        "2 domains": few._replace(domains=2),
        "200 domains": few._replace(domains=200),
        "300 rows in the table": few._replace(rows=300),
        "5 million rows in the table": few._replace(rows=5_000_000),
        "9 classes": few._replace(classes=9),
    }
    rows = []
    for name, shape in cases.items():
        plan = plan_for(shape, options)
        best = best_of([(FLOOR, floor(plan)), (OURS, ours(plan))], options.rounds)
        rows.append(_row(name, best[OURS], plan, best[FLOOR]))
    yield "ERM at other shapes", pd.DataFrame(rows)


def models(options: Options) -> Section:
    embedded = Shape(rows=50_000, steps=1000, draws=12, seeds=1)
    cases = [(name, embedded, short) for name in ("mlp_plr", "mlp_t_lr") for short in (False, True)]
    cases.append(("ft_transformer", embedded._replace(width=None, steps=30, draws=4), False))
    rows = []
    for model, shape, short in cases:
        plan = plan_for(shape, options, model=model, short=short)
        name = f"{model}, padded as in a short search" if short else model
        with _torch_workers() as pool:
            loop = functools.partial(_time_torch, plan, pool, "lean", 1, "eager")
            best = best_of(
                [(FLOOR, floor(plan)), (OURS, ours(plan)), ("loop", loop)], options.rounds
            )
        ratio = {"PyTorch loop over ours": f"{best['loop'] / best[OURS]:.2f}x"}
        rows.append(_row(name, best[OURS], plan, best[FLOOR]) | ratio)
    yield "The other models at vessel size, as drawn", pd.DataFrame(rows)


def _row(name: str, seconds: float, plan: Plan, least: float) -> dict[str, str]:
    return {
        "": name,
        "µs a run-step": f"{seconds / len(plan.runs) * 1e6:.1f}",
        "of the matrix-product rate": f"{least / seconds:.0%}",
    }


def _workers() -> int:
    return 1 if on_gpu() else devices.cores()


@contextlib.contextmanager
def _torch_workers() -> Iterator[Executor]:
    with ProcessPoolExecutor(_workers(), multiprocessing.get_context("spawn")) as pool:
        yield pool


def _time_torch(plan: Plan, pool: Executor, trainer: str, pack_size: int, mode: str) -> float:
    """Seconds a step for the whole search, as if its work divided evenly among the workers."""
    training, config = plan.dataset.splits["train"], plan.config
    problem = Problem(
        training.inputs,
        training.targets.astype(np.float32),
        config.model.name,
        model_width(config.model),
        config.train.batch_size,
        "cuda" if on_gpu() else "cpu",
        config.model.precision,
        mode,
    )
    steps = max(1, round(TORCH_SHARE * plan.steps))
    packs = _make_packs([run.hparams for run in plan.runs], pack_size)
    shares = [
        pool.submit(torch_baselines.train_share, trainer, problem, packs[each :: _workers()], steps)
        for each in range(_workers())
    ]
    return sum(share.result() for share in shares) / _workers() / steps


def _make_packs(runs: Sequence[Hparams], size: int) -> list[list[Hparams]]:
    """Runs of one depth, in packs of about equal size. None is padded."""

    def depth(run: Mapping[str, float]) -> float:
        return run.get("layers", 0)

    packs = []
    for _, group in itertools.groupby(sorted(runs, key=depth), key=depth):
        members = list(group)
        count = -(-len(members) // size)
        packs += [members[first::count] for first in range(count)]
    return packs
