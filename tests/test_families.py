"""The registry of model families, and the user's own estimators."""

import dataclasses
import logging
import subprocess
import sys
import warnings

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

from tests.helpers import ROLES, ROOT, SMALL, make_table
from wildtab_jax import api
from wildtab_jax.baselines.constant import Constant
from wildtab_jax.core import families, xla
from wildtab_jax.predict.folder import write_predictor

TABLE = make_table()
SETTINGS = {name: value for name, value in SMALL.items() if name != "baselines"}


def compare(folder, baselines, table=TABLE, **settings):
    return api.compare(
        table,
        **ROLES,
        workdir=folder,
        baselines=baselines,
        settings=SETTINGS | settings,
        quiet=True,
    )


def part(report, name, table=TABLE):
    return table.iloc[report.splits.query("split == @name")["row"]]


@pytest.mark.parametrize("name", families.REGISTRY)
def test_every_registered_family_is_found(name):
    assert families.find_family(name, api.Config().model, {}).name == name


def test_a_new_family_takes_only_its_class_and_its_registration(tmp_path, monkeypatch):
    class Flat(Constant):
        pass

    monkeypatch.setattr("wildtab_jax.baselines.constant.Flat", Flat, raising=False)
    entry = families.Entry(families.Role.BASELINE, "baselines.constant:Flat")
    monkeypatch.setitem(families.REGISTRY, "flat", entry)
    report = compare(tmp_path / "work", ["flat"])
    assert "flat" in report.verdict.index
    exported = api.export(
        report.workdir, tmp_path / "export", method="flat", refit=True, data=TABLE, quiet=True
    )
    assert exported.predict(TABLE)["prediction"][0] == pytest.approx(TABLE["y"].median())


def test_one_predictor_may_hold_networks_of_different_architectures(tmp_path):
    plain, embedded = (
        compare(tmp_path / name, [], **{"model.name": name, "search.seeds": 1}).predictor
        for name in ("mlp", "mlp_plr")
    )
    members = [each.members[0]._replace(share=0.5) for each in (plain, embedded)]
    write_predictor(tmp_path / "both", dataclasses.replace(plain, members=members))
    both, *alone = (
        each.predict(TABLE)["prediction"]
        for each in (api.load_predictor(tmp_path / "both"), plain, embedded)
    )
    np.testing.assert_allclose(both, np.mean(alone, axis=0), rtol=1e-6)


def test_a_users_pipeline_is_fitted_on_the_same_rows_and_gets_a_verdict(tmp_path):
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), ("passthrough", ["a", "b"]))
    pipeline = make_pipeline(columns, LinearRegression())
    mine = [
        ("Mine", pipeline),
        ("forest", RandomForestRegressor(3)),
        ("counts", PoissonRegressor()),
    ]
    report = compare(tmp_path, ["ridge", *mine])
    training, test = part(report, "train"), part(report, "test_out")
    error = np.abs(pipeline.fit(training, training["y"]).predict(test) - test["y"]).mean()
    assert report.scores["test_out"]["mine"] == pytest.approx(error, rel=1e-4)
    assert {"mine", "forest", "counts"} <= set(report.verdict.index)
    assert (
        report.runs.query("model == 'forest'")["test_out_mae"].nunique() == 2
    )  # one for each seed
    assert api.load(tmp_path).scores.equals(compare(tmp_path, ["ridge", *mine]).scores)
    with pytest.raises(api.UserError, match="the baseline forest was"):
        compare(tmp_path, [("forest", RandomForestRegressor(4))])
    with pytest.raises(api.UserError, match="never stored"):
        api.load_predictor(tmp_path, method="mine")


def test_a_users_classifier_gets_the_labels_as_they_are(tmp_path):
    table = TABLE.assign(y=np.where(TABLE["a"] > 0, "up", "down"))
    mine = [
        ("weighted", LogisticRegression(class_weight={"up": 1, "down": 1})),
        ("svm", LinearSVC()),
    ]
    assert (
        compare(tmp_path, mine, table, metric="accuracy").scores["test_out"][["weighted", "svm"]]
        > 95
    ).all()


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        (("mine", LogisticRegression()), "not an estimator for regression"),
        (("mine", RandomForestRegressor(-1)), "mine failed.*n_estimators"),
        (("ridge", LinearRegression()), "is taken"),
        (LinearRegression(), "a name and an estimator in a pair"),
    ],
)
def test_an_estimator_that_cannot_work_is_named(tmp_path, baseline, message):
    with pytest.raises(api.UserError, match=message):
        compare(tmp_path, [baseline])


def test_fitting_leaves_the_processs_filters_as_they_were(tmp_path):
    def filters():
        return [
            list(warnings.filters),
            *(list(logging.getLogger(each).filters) for each in ("asyncio", "absl")),
        ]

    before = filters()
    compare(tmp_path, ["ridge", "xgboost"], TABLE.assign(y=TABLE["a"] > 0), recommend=True)
    assert filters() == before and not before[1]


def test_importing_leaves_the_processs_filters_as_they_were():
    # The libraries add warning filters of their own, which are theirs to add.
    script = """
import logging, warnings, flax, matplotlib.figure, pandas, requests, scipy.special, sklearn
def filters():
    loggers = map(logging.getLogger, ("asyncio", "absl"))
    return [list(warnings.filters), *((each.level, list(each.filters)) for each in loggers)]
before = filters()
import wildtab_jax.api
assert filters() == before
wildtab_jax.api.load("tests/formats/workdir_3")
assert not logging.root.handlers  # or the program's own basicConfig would do nothing
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_an_option_that_xla_has_dropped_is_left_out():
    options = {**xla.FAST_COMPILE, "xla_cpu_no_such_option": True}
    assert xla.known(options) == xla.FAST_COMPILE
    assert xla.jit(options)(lambda x: x + 1)(1) == 2


def test_predicting_from_an_export_imports_no_report_sweep_or_trainer(tmp_path):
    api.export(compare(tmp_path / "work", []).workdir, tmp_path / "export", quiet=True)
    TABLE.head().to_csv(tmp_path / "in.csv")
    script = (
        "import sys; from wildtab_jax.main import main; main(sys.argv[1:]);"
        "print({each.split('.')[1] for each in sys.modules if each.startswith('wildtab_jax.')})"
    )
    for folder, absent in (
        ("export", ["report", "sweep", "trainer"]),
        ("work", ["report", "sweep"]),
    ):
        flags = [
            f"--workdir={tmp_path / folder}",
            f"--input={tmp_path}/in.csv",
            f"--output={tmp_path}/out.csv",
        ]
        done = subprocess.run(
            [sys.executable, "-c", script, "predict", *flags],
            capture_output=True,
            text=True,
            check=True,
        )
        assert "Wrote 5 rows" in done.stdout
        assert not any(f"'{name}'" in done.stdout.splitlines()[-1] for name in absent)
