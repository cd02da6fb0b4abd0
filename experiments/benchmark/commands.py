"""Whole commands, each in a new process, as a user waits for them."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from experiments.benchmark import training
from experiments.benchmark.training import Options, Section, Shape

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


def made_up_table(rows: int, inputs: int = 10) -> pd.DataFrame:
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, inputs)).round(4)).add_prefix("x")
    sites = pd.Categorical.from_codes(random.integers(20, size=rows), [f"s{i}" for i in range(20)])
    return table.assign(
        y=np.sin(table.sum(axis=1)).round(4), site=sites, day=np.arange(rows) * 900 // rows
    )


def run(folder: Path, *command: object, code: int = 0, cache: str = "cache") -> Cost:
    def programs() -> int:
        return len(list(folder.glob(f"{cache}/compiled/*-cache")))

    before, start = programs(), time.perf_counter()
    environment = os.environ | {"WILDTAB_CACHE": str(folder / cache)}
    measured = [sys.executable, "-c", _MEASURE, *map(str, command)]
    done = subprocess.run(measured, env=environment, capture_output=True, text=True, check=True)
    seconds, (ended, kilobytes) = time.perf_counter() - start, map(int, done.stdout.split())
    if ended != code:
        raise RuntimeError(done.stderr)
    return Cost(seconds, kilobytes / 1e6, programs() - before)


def commands(options: Options) -> Section:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workdir, flights = f"--workdir={folder / 'flights'}", "--config=configs/flights.py"
        jax_alone = run(folder, sys.executable, "-c", "import flax.linen, pandas").seconds
        rows = [
            run(folder, *_WILDTAB, "--help").row("--help"),
            run(folder, *_WILDTAB, flights, "--config.objectives=irn", code=2).row(
                "a misspelt name"
            ),
            run(folder, *_WILDTAB, flights, workdir).row("flights.py, first run"),
        ]
        for title, *flags in (
            ("flights.py, with nothing left to train", flights, workdir),
            ("plan", "plan", flights),
            ("report", "report", workdir),
            ("export", "export", workdir, f"--output={folder / 'export'}"),
            ("export --refit", "export", workdir, f"--output={folder / 'refit'}", "--refit"),
        ):
            cost = run(folder, *_WILDTAB, *flags)
            rows.append(
                cost.row(title, f"{cost.seconds / jax_alone:.1f}x importing Flax and pandas")
            )

        shape = Shape(steps=40_000)
        steady = (
            training.ours(training.plan_for(shape._replace(steps=4000), options))() * shape.steps
        )
        lengths = f"--config.train.steps={shape.steps}", "--config.train.evaluations=10"
        cost = run(folder, *_WILDTAB, *_search(folder, 500_000), *_ONLY_ERM, *lengths, cache="cold")
        rows.append(cost.row("60 runs of 40,000 steps", f"{steady / cost.seconds:.0%} in steps"))
    yield "Commands", pd.DataFrame(rows)


def scaling(options: Options) -> Section:
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        short = *_ONLY_ERM, "--config.train.steps=2000"
        for size, draws in ((500_000, 20), (5_000_000, 20), (500_000, 200)):
            search = *_search(folder, size), *short, f"--config.search.draws={draws}"
            cost = run(
                folder,
                *_WILDTAB,
                *search,
                f"--workdir={folder / f'{size}_{draws}'}",
                cache=f"{size}_{draws}",
            )
            rows.append(cost.row(f"{3 * draws} runs on {size:,} rows of Parquet"))

        model = f"--workdir={folder / '500000_20'}"
        run(folder, *_WILDTAB, *_search(folder, 500_000), *short, "--config.recommend=true", model)
        for size in (1, 1_000_000, 10_000_000):
            for suffix in ("csv", "parquet"):
                source, output = _table(folder, size, suffix), folder / f"out.{suffix}"
                script = f"import pandas; pandas.read_{suffix}({str(source)!r})"
                peer = run(folder, sys.executable, "-c", script).seconds
                if size == 1_000_000:
                    cost = run(folder, *_WILDTAB, "plan", *_search(folder, size, suffix))
                    rows.append(
                        cost.row(
                            f"plan on {size:,} rows of {suffix}",
                            f"{cost.seconds / peer:.1f}x reading it in pandas",
                        )
                    )
                cost = run(
                    folder, *_WILDTAB, "predict", model, f"--input={source}", f"--output={output}"
                )
                rows.append(
                    cost.row(
                        f"predict on {size:,} rows of {suffix}",
                        f"{cost.seconds / peer:.1f}x reading it in pandas",
                    )
                )
    yield "Ten times the rows, or the runs", pd.DataFrame(rows)


def _table(folder: Path, rows: int, suffix: str) -> Path:
    if not (path := folder / f"{rows}.{suffix}").exists():
        table = made_up_table(rows).astype({"site": str})
        if suffix == "csv":
            pyarrow.csv.write_csv(pa.Table.from_pandas(table), path)
        else:
            table.to_parquet(path)
    return path


def _search(folder: Path, rows: int, suffix: str = "parquet") -> list[str]:
    fields = {"path": _table(folder, rows, suffix), "target": "y", "source": "site", "time": "day"}
    flags = [f"--config.data.{name}={value}" for name, value in fields.items()]
    return ["--config=configs/table.py", f"--workdir={folder / 'search'}", *flags]
