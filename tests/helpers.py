"""Small made-up tables, and short ways to run a search on them."""

import json
import threading
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa

from wildtab_jax.config import freeze
from wildtab_jax.config.schema import overlay
from wildtab_jax.core import devices
from wildtab_jax.data.load import load_folds
from wildtab_jax.data.reading.column import Column, Part
from wildtab_jax.data.reading.typed import simplified
from wildtab_jax.main import main
from wildtab_jax.planning.plan import Cohort
from wildtab_jax.planning.search import make_search
from wildtab_jax.sweep.device_data import DeviceData
from wildtab_jax.sweep.pool import train_runs

ROOT = Path(__file__).parents[1]
ROLES = {"target": "y", "source": "site", "time": "day"}
# One depth and one width, so that most tests share a few compiled programs.
SMALL = {
    "objectives": "erm",
    "baselines": "",
    "recommend": False,
    "model.width": 8,
    "train.steps": 40,
    "train.evaluations": 4,
    "train.batch_size": 32,
    "search.draws": 2,
    "search.seeds": 2,
    "search.space.layers": 2,
}


def reference(name):
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())


def assert_matches(got, expected, tolerance=1e-4):
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def as_layer(layer):
    return {"kernel": jnp.array(layer["W"], float), "bias": jnp.array(layer["b"], float)}


def as_params(layers):
    names = [f"hidden_{index}" for index in range(len(layers) - 1)] + ["head"]
    return dict(zip(names, map(as_layer, layers), strict=True))


def make_table(rows=3000, sites=10, seed=0):
    random = np.random.default_rng(seed)
    site = random.integers(sites, size=rows)
    a, b = random.normal(size=(2, rows)).round(3)
    kind = random.choice(["red", "green", "blue"], rows)
    y = 50 + 4 * a - 3 * b + 2 * (kind == "red") + 3 * site / sites + random.normal(size=rows)
    return pd.DataFrame(
        {
            "site": [f"site {each}" for each in site],
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(400, size=rows), "D"),
            "a": a,
            "b": b,
            "kind": kind,
            "y": y.round(2),
        }
    )


def column_of(values, name="x"):
    cells = pd.Series(values, dtype=None if len(values) else float)
    return Column(name, [Part(simplified(pa.chunked_array([pa.array(cells)])))])


def make_config(settings=()):
    given = SMALL | dict(settings)
    given = {name: each for name, each in given.items() if each is not None or "space" not in name}
    return freeze(overlay({"data": {"path": "in memory", **ROLES}}, given))


def plan_for(settings=(), table=None):
    config = make_config(settings)
    return make_search(
        config, [load_folds(config.data, make_table() if table is None else table)[0]]
    ).latest


def train(plan, cohorts=None, saved=None):
    """Each run's last snapshot, from the production pool, without a workdir."""
    cohorts = plan.cohorts(plan.runs) if cohorts is None else cohorts
    baselines = plan.baselines(plan.runs)
    latest = {}
    for news in train_runs(
        plan, DeviceData(plan), cohorts, baselines, saved or {}, threading.Event()
    ):
        latest |= news
    return {run: progress.snapshot() for run, progress in sorted(latest.items())}


def assert_same_run(got, expected):
    """To the last bit."""
    np.testing.assert_equal(vars(got.record), vars(expected.record))
    np.testing.assert_equal(got.weights, expected.weights)


def train_alone(plan):
    """Each run at its own shape, with the step for one run, whatever the device."""
    with mock.patch.object(devices, "is_wide", lambda: False):
        return train(plan, [Cohort(plan.exact_program(run), (run,)) for run in plan.runs])


def assert_close(got, expected):
    """Compares finished searches, which may have been rounded differently."""
    assert got.keys() == expected.keys()
    for run in got:
        assert got[run].record.finished
        ours, theirs = (
            {"weights": each.weights, "metrics": each.record.metrics, "errors": each.record.errors}
            for each in (got[run], expected[run])
        )

        def check(path, *both, run=run):
            # ROC AUC moves in steps, when rounding swaps two rows.
            slack = 2e-3 if "roc_auc" in str(path) else 1e-5
            np.testing.assert_allclose(*both, rtol=1e-4, atol=slack, err_msg=f"{run} {path}")

        jax.tree.map_with_path(check, ours, theirs)


def flags(path, workdir, settings=()):
    roles = {f"data.{role}": column for role, column in ROLES.items()}
    fields = {"data.path": path, **roles, **SMALL, **dict(settings)}
    overrides = [f"--config.{name}={value}" for name, value in fields.items() if value is not None]
    return ["--config=configs/table.py", f"--workdir={workdir}", *overrides]


class Project:
    """A table on disk and a workdir, driven through the command line."""

    def __init__(self, folder, capsys):
        self.table, self.workdir, self._capsys = folder / "table.parquet", folder / "work", capsys
        make_table().to_parquet(self.table)

    def command(self, *argv, code=0):
        assert main(argv) == code, self._capsys.readouterr().err
        captured = self._capsys.readouterr()
        return captured.err if code else captured.out

    def search(self, settings=(), *more, code=0):
        return self.command(*flags(self.table, self.workdir, settings), *more, code=code)

    def printed(self):
        return self._capsys.readouterr().out

    def read(self, name):
        return pd.read_csv(self.workdir / name)
