"""What a released version stored, every later one opens."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tests.helpers import ROOT
from wildtab_jax import api
from wildtab_jax.config import default_config, flatten
from wildtab_jax.predict import folder
from wildtab_jax.store import study

FORMATS = ROOT / "tests" / "formats"
TABLE = pd.read_parquet(FORMATS / "table.parquet")


def test_the_current_formats_have_their_examples():
    assert (FORMATS / f"workdir_{study.FORMAT}").is_dir()
    assert (FORMATS / f"export_{folder.FORMAT}").is_dir()


@pytest.mark.parametrize("name", ["workdir_2", "backtest_2"])
def test_a_workdir_gives_the_tables_that_it_gave(tmp_path, name):
    workdir = shutil.copytree(FORMATS / name, tmp_path / name)
    api.report(workdir)
    for table in ("results.csv", "runs.csv"):
        pd.testing.assert_frame_equal(
            *(pd.read_csv(each / table) for each in (workdir, FORMATS / name))
        )


@pytest.mark.parametrize("method", ["recommended", "erm", "ridge", "xgboost"])
def test_a_workdirs_weights_give_its_scores(method):
    report = api.load(FORMATS / "workdir_2")
    rows = TABLE.iloc[report.splits.query("split == 'test_out'")["row"]]
    errors = [
        api.load_predictor(report.workdir, method=method, seed=seed)
        .predict(rows)
        .eval("prediction - y")
        for seed in ([None] if method == "recommended" else [0, 1])
    ]
    assert np.abs(errors).mean() == pytest.approx(report.scores["test_out"][method], rel=1e-4)


def test_a_workdirs_unfinished_runs_resume(tmp_path):
    workdir = shutil.copytree(FORMATS / "workdir_2", tmp_path / "old")
    settings = flatten(study.read_study(workdir).config) | {"objectives": "erm,dann,group_dro"}
    assert (api.load(workdir).runs["status"] == "unfinished").sum() == 4
    resumed, fresh = (
        api.run(default_config(), each, data=TABLE, settings=settings, quiet=True).runs
        for each in (workdir, tmp_path / "fresh")
    )
    # Another version of XGBoost may grow other trees.
    networks = resumed["model"] == "mlp"
    pd.testing.assert_frame_equal(resumed[networks], fresh[networks], rtol=1e-3)


@pytest.mark.parametrize(
    "expected", sorted(FORMATS.glob("export_*/*.csv")), ids=lambda path: path.stem
)
def test_an_export_predicts_what_it_predicted(expected):
    added = (
        api.load_predictor(expected.with_suffix(""))
        .predict(TABLE.head(8))
        .drop(columns=list(TABLE))
    )
    pd.testing.assert_frame_equal(added, pd.read_csv(expected), rtol=1e-4)
