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
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from experiments.benchmark import torch_baselines
from experiments.benchmark.torch_baselines import Hparams, Problem
from experiments.random_data import Shape, random_dataset
from wildtab_jax.config import default_config, override
from wildtab_jax.core import devices
from wildtab_jax.core.records import OBJECTIVE_NAMES, PAPER_OBJECTIVES, Run
from wildtab_jax.models.bins import BinFitter
from wildtab_jax.planning.plan import Plan
from wildtab_jax.planning.search import make_search
from wildtab_jax.sweep.cost import matmul_rate
from wildtab_jax.sweep.device_data import DeviceData
from wildtab_jax.sweep.pool import train_runs
from wildtab_jax.trainer.step import Program

os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.5")  # PyTorch needs the rest of a GPU

Section = Iterator[tuple[str, pd.DataFrame]]
Contender = tuple[str, Callable[[], float]]  # the second measures its seconds for one step
# PyTorch is timed for this share of the steps, which is ample to reach its steady state.
TORCH_SHARE = 0.1
PAPER_STEPS = 400_000
_WEATHER_ROWS, _PAPER_EPOCHS, _BIN_DRAWS = 3_100_000, 100, 3
OURS, FLOOR = "wildtab_jax", "matrix product"


class Options(NamedTuple):
    rounds: int
    precision: str
    compile: bool
    folder: Path = Path()  # for the made-up files
    against: Path | None = None  # a checkout of another commit


WEATHER = Shape(123, 512, 1024, 3, 100_000, steps=20, draws=10, seeds=1)


class Excerpt(Plan):
    """A few steps of a search, in the programs that it would have at the paper's length."""

    def program(self, run: Run) -> Program:
        return Plan.program(dataclasses.replace(self, evaluations=(PAPER_STEPS,)), run)


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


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
    plan = make_search(
        override(default_config(), settings), [random_dataset(shape, held_out)]
    ).latest
    return plan if more.get("short") else Excerpt(**vars(plan))


def ours(plan: Plan) -> Callable[[], float]:
    """Times a whole search, from initialising its runs to their last scores: seconds a step."""
    data = DeviceData(plan)
    # This compiles. Only a joint program depends on the number of steps.
    _seconds(plan if plan.wide else dataclasses.replace(plan, evaluations=(1,)), data)
    return lambda: _seconds(plan, data) / plan.steps


def steady(plan: Plan) -> Callable[[], float]:
    """Times what further periods of training and scoring add to a search: seconds a step.

    On a GPU, a search that is short enough to time spends much of that in starting and ending.
    """
    data = DeviceData(plan)
    longer = dataclasses.replace(plan, evaluations=tuple(plan.steps * n for n in range(1, 5)))
    _seconds(plan, data)
    return lambda: (_seconds(longer, data) - _seconds(plan, data)) / (longer.steps - plan.steps)


def _seconds(plan: Plan, data: DeviceData) -> float:
    start = time.perf_counter()
    for _ in train_runs(plan, data, plan.cohorts(plan.runs), [], {}, threading.Event()):
        pass
    return time.perf_counter() - start


def peak_rate(precision: str = "float32") -> float:
    sizes = (8192,) if on_gpu() else (1024, 2048)
    return max(matmul_rate(size, "high" if precision == "tf32" else "highest") for size in sizes)


def floor(plan: Plan) -> Callable[[], float]:
    weights = sum(plan.exact_program(run).model.multiplications(plan.inputs) for run in plan.runs)
    flops = 6 * plan.config.train.batch_size * weights
    return lambda: flops / peak_rate(plan.config.model.precision)


def best_of(contenders: Sequence[Contender], rounds: int) -> dict[str, float]:
    best: dict[str, float] = {}
    for name, measure in list(contenders) * rounds:
        best[name] = min(best.get(name, np.inf), measure())
    return best


def erm(options: Options) -> Section:
    if on_gpu():
        return  # there `search` times what users run
    for title, shape, sizes in (("vessel", Shape(), (4, 8, 16)), ("Weather's", WEATHER, (2,))):
        plan = plan_for(shape, options)
        table = _against_torch(plan, options, [(OURS, ours(plan))], sizes, TORCH_SHARE * plan.steps)
        yield f"{len(plan.runs)} ERM runs at {title} size", table


def precision(options: Options) -> Section:
    rows = []
    for title, shape in (("vessel", Shape(steps=1000)), ("Weather's", WEATHER)):
        plans = {
            name: plan_for(shape, options._replace(precision=name))
            for name in ("float32", "bfloat16")
        }
        best = best_of([(name, ours(plan)) for name, plan in plans.items()], options.rounds)
        runs = len(plans["float32"].runs)
        rows.append(
            {"": f"{title} size"}
            | {f"{name}, µs a run-step": f"{each / runs * 1e6:.1f}" for name, each in best.items()}
            | {"gain": f"{best['float32'] / best['bfloat16']:.2f}x"}
        )
    yield "ERM in bfloat16", pd.DataFrame(rows)


def search(options: Options) -> Section:
    """The paper's ten objectives, on a GPU. PyTorch trains as many runs, but all of them by ERM."""
    if not on_gpu():
        return
    # The vessel search is whole. At Weather's size this is a quarter.
    weather = WEATHER._replace(steps=100, draws=15)
    for title, shape, steps in (("vessel", Shape(), 30), ("Weather's", weather, 10)):
        plan = plan_for(shape, options, objective=PAPER_OBJECTIVES)
        own = [(f"{OURS}, ten objectives", steady(plan))]
        table = _against_torch(plan, options, own, (256,), steps)
        yield f"A search of {len(plan.runs)} runs at {title} size, in {options.precision}", table
    plan = _all_by_erm(plan_for(Shape(), options, objective=PAPER_OBJECTIVES))
    best = best_of([(FLOOR, floor(plan)), (OURS, steady(plan))], options.rounds)
    yield "The vessel search, all by ERM", pd.DataFrame([_row(OURS, best[OURS], plan, best[FLOOR])])


def _all_by_erm(plan: Plan) -> Plan:
    """As many runs, of the same shapes."""
    runs = [
        Run(
            run.id._replace(objective="erm", draw=index),
            {name: run.hparams[name] for name in plan.methods.model_space},
        )
        for index, run in enumerate(plan.runs)
    ]
    return dataclasses.replace(plan, runs=tuple(runs))


def _against_torch(
    plan: Plan, options: Options, own: list[Contender], sizes: Sequence[int], steps: float
) -> pd.DataFrame:
    """PyTorch packs up to each of `sizes` runs, and is timed for `steps` steps."""
    modes = ["eager", *(["graph"] if on_gpu() else []), *(["compile"] if options.compile else [])]
    # A loop takes as long over each objective's runs, since they have the same shapes.
    one_objective = [run for run in plan.runs if run.id.objective == "erm"]
    with _torch_workers() as pool:
        in_torch = functools.partial(_time_torch, plan, pool, round(steps))
        contenders = [(FLOOR, floor(plan)), *own]
        for mode in modes:
            packed = functools.partial(in_torch, plan.runs, "packed", mode)
            contenders += [
                (f"PyTorch, packed, {mode}", functools.partial(packed, size)) for size in sizes
            ]
            loop = functools.partial(in_torch, one_objective, "lean", mode, 1)
            contenders.append((f"PyTorch loop, {mode}", loop))
        best = best_of(contenders, options.rounds)
    rows = [_row(name, seconds, plan, best[FLOOR]) for name, seconds in best.items()]
    ratios = [f"{seconds / best[own[0][0]]:.2f}x" for seconds in best.values()]
    return pd.DataFrame(rows).assign(**{"time over ours": ratios})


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
    cases.append(("ft_transformer", embedded._replace(width=None, steps=150, draws=4), False))
    rows = []
    for model, shape, short in cases:
        plan = plan_for(shape, options, model=model, short=short)
        name = f"{model}, padded as in a short search" if short else model
        steps = round(TORCH_SHARE * plan.steps)
        with _torch_workers() as pool:
            loop = functools.partial(_time_torch, plan, pool, steps, plan.runs, "lean", "eager", 1)
            best = best_of(
                [(FLOOR, floor(plan)), (OURS, ours(plan)), ("loop", loop)], options.rounds
            )
        ratio = {"PyTorch loop over ours": f"{best['loop'] / best[OURS]:.2f}x"}
        rows.append(_row(name, best[OURS], plan, best[FLOOR]) | ratio)
    yield "The other models at vessel size, as drawn", pd.DataFrame(rows)


def bins(options: Options) -> Section:
    """From one input whose values all differ, which is the slowest kind, and a few draws."""
    shape = WEATHER._replace(rows=1000, draws=20, seeds=3)
    plan, random = plan_for(shape, options, model="mlp_t_lr"), np.random.default_rng(0)
    x, noise = random.standard_normal((2, _WEATHER_ROWS), np.float32)
    fitter = BinFitter(x[:, None], np.sin(x) + noise, classifying=False)
    names = "max_leaves", "min_leaf", "min_gain"
    settings = list(dict.fromkeys(tuple(run.hparams[each] for each in names) for run in plan.runs))
    start = time.process_time()
    for leaves, least, gain in settings[:_BIN_DRAWS]:
        fitter.edges(int(leaves), int(least), gain)
    each = (time.process_time() - start) / _BIN_DRAWS
    hours = each * len(settings) * shape.inputs / 3600
    # At the full rate, which understates the training.
    steps = _PAPER_EPOCHS * _WEATHER_ROWS / shape.batch_size
    training = floor(plan)() * len(PAPER_OBJECTIVES) * steps * devices.cores() / 3600
    row = {
        "s for an input and a draw": f"{each:.1f}",
        "core-hours for all": f"{hours:.1f}",
        "of the 600 runs' training": f"{hours / training:.2%}",
    }
    yield "T-LR's bins at Weather's size", pd.DataFrame([row])


def _row(name: str, seconds: float, plan: Plan, least: float) -> dict[str, str]:
    return {
        "": name,
        "µs a run-step": f"{seconds / len(plan.runs) * 1e6:.{2 if on_gpu() else 1}f}",
        "of the matrix-product rate": f"{least / seconds:.0%}",
    }


def _workers() -> int:
    return 1 if on_gpu() else devices.cores()


@contextlib.contextmanager
def _torch_workers() -> Iterator[Executor]:
    with ProcessPoolExecutor(_workers(), multiprocessing.get_context("spawn")) as pool:
        yield pool


def _time_torch(
    plan: Plan,
    pool: Executor,
    steps: int,
    runs: Sequence[Run],
    trainer: str,
    mode: str,
    pack_size: int,
) -> float:
    """Seconds a step for the whole search, from its `runs`, as if the workers shared it evenly."""
    training, config = plan.dataset.splits["train"], plan.config
    problem = Problem(
        training.inputs,
        training.targets.astype(np.float32),
        config.model.name,
        plan.methods.network.width,
        config.train.batch_size,
        "cuda" if on_gpu() else "cpu",
        config.model.precision,
        mode,
    )
    packs = _make_packs([run.hparams for run in runs], pack_size)
    shares = [
        pool.submit(torch_baselines.train_share, trainer, problem, packs[each :: _workers()], steps)
        for each in range(_workers())
    ]
    return sum(share.result() for share in shares) / _workers() / steps * len(plan.runs) / len(runs)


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
