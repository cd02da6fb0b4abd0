import ast
import os
import shutil
import subprocess
import sys
import zipfile

import pandas as pd

from tests.helpers import ROOT
from wildtab_jax.data.bundled import FLIGHTS

# From the bottom up. docs/development.md says what each module owns.
LAYERS = [
    {"spaces"},
    {"core"},
    {"penalties", "layers", "config"},
    {"objectives", "models", "baselines", "data"},
    {"store", "trainer"},
    {"members"},
    {"predict", "analysis", "planning"},
    {"sweep", "report", "onnx"},
    {"recipe"},
    {"commands"},
    {"api", "launch"},
    {"cli", "estimators"},
    {"main"},
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_a_module_imports_only_from_the_layers_below_it():
    height = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    height["__version__"] = -1
    for path in (ROOT / "wildtab_jax").rglob("*.py"):
        owner = path.relative_to(ROOT).with_suffix("").parts[1]
        for package, *inner in imports(path):
            if package == "wildtab_jax" and inner[0] != owner:
                assert height[inner[0]] < height[owner], f"{path} imports {inner[0]}"
            assert package != "orbax" or owner == "store"


def test_the_bundled_table_is_small():
    assert FLIGHTS.stat().st_size < 1_500_000


def test_a_built_wheel_runs_from_an_empty_folder(tmp_path):
    source, site, empty = (tmp_path / name for name in ("source", "site", "empty"))
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    (wheel,) = source.glob("dist/*.whl")
    zipfile.ZipFile(wheel).extractall(site)
    for folder, installed in (
        (ROOT / "wildtab_jax", site / "wildtab_jax"),
        (ROOT / "configs", site / "wildtab_jax/configs"),
    ):
        assert all((installed / path.relative_to(folder)).exists() for path in folder.rglob("*.py"))

    empty.mkdir()
    command = [sys.executable, "-m", "wildtab_jax.main", "--config=configs/flights.py"]
    command += [
        "--config.objectives=erm",
        "--config.baselines=()",
        "--config.search.draws=1",
        "--config.train.steps=20",
    ]
    subprocess.run(command, cwd=empty, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert len(pd.read_csv(empty / "runs/flights/runs.csv")) == 3
    assert str(site) in (empty / "runs/flights/study.json").read_text()
