"""Whole commands, each in a new process, as a user waits for them."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from experiments import serving
from experiments.benchmark import training
from experiments.benchmark.tables import KINDS, MIXED, NUMBERS, WIDE, table_file
from experiments.benchmark.training import Options, Section, Shape
from wildtab_jax.core import devices
from wildtab_jax.data.bundled import FLIGHTS
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.sweep.pool import train_to_end

_WILDTAB = (sys.executable, "-m", "wildtab_jax.main")
_ONLY_ERM = ("--config.objectives=erm", "--config.baselines=", "--config.recommend=false")
# A child would inherit this process's peak memory, so a small one in between starts the command.
_MEASURE = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    compiled: int  # programs added to the cache

    def row(self, name: str, beside: str = "") -> dict[str, str]:
        return {
            "": name,
            "s": f"{self.seconds:.1f}",
            "GB": f"{self.gigabytes:.1f}",
            "compiled": str(self.compiled),
            "beside": beside,
        }


def run(cache: Path, *command: object, code: int = 0, checkout: Path | None = None) -> Cost:
    def programs() -> int:
        return len(list(cache.glob("compiled/*-cache")))

    before, start = programs(), time.perf_counter()
    environment = os.environ | {"WILDTAB_CACHE": str(cache)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    if checkout:
        paths = checkout, environment.get("PYTHONPATH", "")
        environment["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    done = subprocess.run(
        [sys.executable, "-c", _MEASURE, *map(str, command)],
        cwd=checkout,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    seconds, (ended, kilobytes) = time.perf_counter() - start, map(int, done.stdout.split())
    if ended != code:
        raise RuntimeError(done.stderr)
    return Cost(seconds, kilobytes / 1e6, programs() - before)


def commands(options: Options) -> Section:
    with _scratch(options) as folder:
        cache, flights = folder / "cache", "--config=configs/flights.py"
        workdir, output = f"--workdir={folder / 'flights'}", f"--output={folder}/"
        first = run(cache, *_WILDTAB, flights, workdir)
        rows = [first.row("flights.py, first run")]
        if options.against:
            elsewhere = f"--workdir={folder / 'other'}"
            other = run(folder / "cold", *_WILDTAB, flights, elsewhere, checkout=options.against)
            ratio = f"{other.seconds / first.seconds:.2f}x as long"
            rows.append(other.row(f"the same in {options.against}", ratio))
        misspelt = run(cache, *_WILDTAB, flights, "--config.objectives=irn", code=2)
        rows.append(misspelt.row("a misspelt name"))
        rows.append(run(cache, sys.executable, "-c", "import flax.linen, pandas").row("imports"))
        for title, *flags in (
            ("--help", "--help"),
            ("flights.py, with nothing left to train", flights, workdir),
            ("plan", "plan", flights),
            ("report", "report", workdir),
            ("export", "export", workdir, f"{output}export"),
            ("check", "check", workdir, f"--input={FLIGHTS}", f"{output}check"),
        ):
            rows.append(run(cache, *_WILDTAB, *flags).row(title))
    yield "Commands", pd.DataFrame(rows)


def compiling(options: Options) -> Section:
    """A small table, on which compiling weighs most. It shares no program with any other."""
    with _scratch(options) as folder:
        search = _search(table_file(options.folder, 5000, "csv", MIXED), folder / "search")
        measured = sys.executable, "-m", "experiments.benchmark.compiling", folder / "seconds"
        cost = run(folder / "cache", *measured, *search)
        share = float((folder / "seconds").read_text()) / (devices.cores() * cost.seconds)
    row = cost.row(f"table.py on 5,000 rows, {MIXED}", f"{share:.1%} in tracing and compiling")
    yield "A second table", pd.DataFrame([row])


def reading(options: Options) -> Section:
    folder, rows = options.folder, []
    cache, model = folder / "cache", folder / "model"

    def beside_pandas(title: str, source: Path, *command: object) -> None:
        script = f"import pandas; pandas.read_{source.suffix[1:]}({str(source)!r})"
        peer, cost = min(
            (
                (run(cache, sys.executable, "-c", script), run(cache, *_WILDTAB, *command))
                for _ in range(options.rounds)
            ),
            key=lambda pair: pair[1].seconds,
        )
        beside = f"{cost.seconds / peer.seconds:.1f}x pandas' {peer.seconds:.1f} s"
        rows.append(cost.row(f"{title} on {source.name}", beside))

    for size, kind in ((3_000_000, NUMBERS), (39_000, WIDE), (3_000_000, MIXED)):
        source = table_file(folder, size, "csv", kind)
        beside_pandas("plan", source, "plan", *_search(source, folder / "unused"))

    one_run = *_ONLY_ERM, "--config.search.draws=1", "--config.search.seeds=1"
    search = _search(table_file(folder, 50_000), model)
    run(cache, *_WILDTAB, *search, *one_run, "--config.recommend=true")
    for method, size, suffix in (
        ("erm", 1, "csv"),
        ("erm", 10_000_000, "csv"),
        ("erm", 10_000_000, "parquet"),
        ("recommended", 10_000_000, "csv"),
    ):
        source, output = table_file(folder, size, suffix), folder / f"out.{suffix}"
        flags = f"--workdir={model}", f"--method={method}", f"--input={source}"
        beside_pandas(f"predict by {method}", source, "predict", *flags, f"--output={output}")
        output.unlink()
    yield "Large files", pd.DataFrame(rows)


def fitting(options: Options) -> Section:
    """`fit`, and then what users do with its model, on the table that it was fitted on."""
    rows = []
    for size, kind in ((300, MIXED), (50_000, MIXED), (3_000_000, MIXED), (5000, WIDE)):
        table, row = table_file(options.folder, size, "csv", kind), {"": f"{size:,} rows, {kind}"}
        with _scratch(options) as folder:
            model, served = f"--workdir={folder / 'model'}", folder / "served"
            for title, *flags in (
                ("fit", "fit", *_describe(table), f"--output={folder / 'model'}"),
                ("predict", "predict", model, f"--input={table}", f"--output={folder / 'out.csv'}"),
                ("check", "check", model, f"--input={table}", f"--output={folder / 'check'}"),
                ("export --onnx", "export", model, "--onnx", f"--output={served}"),
            ):
                cost = run(folder / "cache", *_WILDTAB, *flags)
                row[title] = f"{cost.seconds:.1f} s, {cost.gigabytes:.1f} GB"
            batch = KINDS[kind](min(size, 50_000))
            for name, (milliseconds, rate) in serving.speeds(served, batch).items():
                row[name] = f"{milliseconds:.2f} ms, {rate:,.0f} rows/s"
        rows.append(row)
    yield "Fitting and serving", pd.DataFrame(rows)


def opening(options: Options) -> Section:
    """The runs of a search at the paper's length finish a pair at a time, each in its own shard."""
    plan = training.plan_for(Shape(rows=1000, steps=1, draws=200), options, short=True)
    snapshots, rows = list(train_to_end(plan, plan.runs).values()), []
    with _scratch(options) as folder:
        checkpoints = Checkpoints(folder)
        for first in range(0, len(snapshots), 2):
            checkpoints.save(snapshots[first : first + 2])
        for title, call in (
            ("opening them", Checkpoints(folder).records),
            ("merging them, as a search does at its end", checkpoints.compact),
            ("opening them after that", Checkpoints(folder).records),
        ):
            shards, start = len(list(folder.glob("checkpoints/*"))), time.perf_counter()
            call()
            rows.append({"": title, "shards": shards, "s": f"{time.perf_counter() - start:.2f}"})
    yield f"The checkpoints of {len(snapshots)} finished runs", pd.DataFrame(rows)


def scaling(options: Options) -> Section:
    rows = []
    for size, draws, steps in (
        (500_000, 20, 2000),
        (5_000_000, 20, 2000),
        (500_000, 200, 2000),
        (500_000, 20, 40_000),
    ):
        with _scratch(options) as folder:
            search = _search(table_file(options.folder, size), folder / "search")
            lengths = f"--config.search.draws={draws}", f"--config.train.steps={steps}"
            cost = run(folder / "cache", *_WILDTAB, *search, *_ONLY_ERM, *lengths)
        rows.append(cost.row(f"{3 * draws} runs of {steps:,} steps on {size:,} rows of Parquet"))
    yield "More rows, runs or steps", pd.DataFrame(rows)


@contextlib.contextmanager
def _scratch(options: Options) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        yield Path(name)


def _describe(table: Path) -> list[str]:
    fields = {"path": table, "target": "y", "source": "site", "time": "day"}
    flags = [f"--config.data.{name}={value}" for name, value in fields.items()]
    return ["--config=configs/table.py", *flags]


def _search(table: Path, workdir: Path) -> list[str]:
    return [*_describe(table), f"--workdir={workdir}"]
