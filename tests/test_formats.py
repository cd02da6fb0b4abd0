"""What a released version stored, every later one opens."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tests.helpers import ROLES, ROOT, SMALL
from wildtab_jax import api
from wildtab_jax.config import default_config, flatten
from wildtab_jax.predict import folder
from wildtab_jax.store import study

FORMATS = ROOT / "tests" / "formats"
TABLE = pd.read_parquet(FORMATS / "table.parquet")


def test_the_current_formats_have_their_examples():
    assert (FORMATS / f"workdir_{study.FORMAT}").is_dir()
    assert (FORMATS / f"export_{folder.FORMAT}").is_dir()


@pytest.mark.parametrize("name", ["workdir_2", "backtest_2", "classes_2", "workdir_3"])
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
    settings = flatten(study.read_study(workdir).config.as_settings()) | {
        "objectives": "erm,dann,group_dro"
    }
    assert (api.load(workdir).runs["status"] == "unfinished").sum() == 4
    resumed, fresh = (
        api.run(default_config(), each, data=TABLE, settings=settings, quiet=True).runs
        for each in (workdir, tmp_path / "fresh")
    )
    # Another version of XGBoost may grow other trees.
    networks = (each.query("model == 'mlp'") for each in (resumed, fresh))
    pd.testing.assert_frame_equal(*networks, rtol=1e-3)


def test_a_workdir_is_extended_under_the_reading_that_it_began_with(tmp_path):
    """Its table has twins, a pile at -200 and labels that would be read otherwise today."""
    workdir = shutil.copytree(FORMATS / "classes_2", tmp_path / "old")
    before = api.load(workdir).runs
    for draws in (2, 3):
        settings = SMALL | {"data.task": "classification", "search.draws": draws}
        table = pd.read_parquet(FORMATS / "untidy.parquet")
        after = api.compare(table, **ROLES, workdir=workdir, settings=settings, quiet=True).runs
        old = after.query("objective == 'erm' and model == 'mlp' and draw == 0")
        pd.testing.assert_frame_equal(old[list(before)], before.loc[old.index])
    with pytest.raises(api.UserError, match=r"data\.spellings"):
        api.compare(table, **ROLES, workdir=tmp_path / "new", settings=settings, quiet=True)


def test_an_old_export_with_anothers_weights_is_damaged(tmp_path):
    export = shutil.copytree(FORMATS / "export_1" / "mlp", tmp_path / "export")
    for other in ("mlp_plr", "xgboost"):
        shutil.copy(FORMATS / "export_1" / other / "weights.npz", export)
        with pytest.raises(api.UserError, match="is damaged"):
            api.load_predictor(export)


@pytest.mark.parametrize(
    "expected", sorted(FORMATS.glob("export_*/*.csv")), ids=lambda path: path.stem
)
def test_an_export_predicts_what_it_predicted(expected):
    rows = pd.read_parquet(FORMATS / "untidy.parquet") if expected.stem == "untidy" else TABLE
    added = (
        api.load_predictor(expected.with_suffix("")).predict(rows.head(8)).drop(columns=list(rows))
    )
    earlier = pd.read_csv(expected)
    pd.testing.assert_frame_equal(added[list(earlier)], earlier, rtol=1e-4)


def test_an_earlier_recommended_predictor_is_refitted_by_the_present_recipe(tmp_path):
    refitted = api.export(
        FORMATS / "workdir_2", tmp_path / "new", refit=True, data=TABLE, quiet=True
    )
    assert (api.load_predictor(FORMATS / "workdir_2").recipe, refitted.recipe) == (1, 2)
    assert refitted.predict(TABLE).eval("prediction - y").abs().mean() < 1.3
