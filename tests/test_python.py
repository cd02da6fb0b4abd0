"""The Python interface, and the examples."""

import runpy
import sys

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest

from tests.helpers import ROLES, ROOT, SMALL, make_table
from wildtab_jax import api
from wildtab_jax.config import default_config
from wildtab_jax.main import main


def test_a_dataframe_gives_what_its_file_gives_and_loads_again(project):
    settings = SMALL | {"objectives": "erm,irm", "baselines": "ridge"}
    project.search(settings)
    frame = make_table().astype({"kind": "category", "site": object, "a": str}).set_index("day")
    untouched, workdir = frame.copy(), project.workdir.with_name("python")
    report = api.compare(frame, **ROLES, workdir=workdir, settings=settings, quiet=True)
    assert project.printed() == ""
    pd.testing.assert_frame_equal(frame, untouched)
    for each in (report, api.load(str(project.workdir))):
        pd.testing.assert_frame_equal(each.results, project.read("results.csv"))
        np.testing.assert_allclose(
            each.runs["test_out_mae"], project.read("runs.csv")["test_out_mae"]
        )
    scores, verdict = report.scores["test_out"], report.verdict["difference"]
    # The verdict goes by all the runs, and the scores by each seed's winner.
    assert verdict["ridge"] == pytest.approx(scores["ridge"] - scores["erm"], rel=0.05)
    assert set(frame.iloc[report.splits.query("split == 'train'")["row"]]["site"]) < set(
        frame["site"]
    )
    assert api.load(workdir, metric="rmse").scores.loc["erm", "test_out"] > scores["erm"]


def test_mistakes_raise_user_errors(tmp_path):
    frame = make_table()
    for call, message in {
        lambda: api.compare(frame, target="z", time="day", workdir=tmp_path): "data.target",
        lambda: api.compare(frame.values, **ROLES, workdir=tmp_path): "pandas or Polars",
        lambda: api.run("configs/flights.py", data=frame): "Name a workdir",
        lambda: api.run(default_config(), tmp_path, settings={"trian.steps": 1}): "train.steps",
        lambda: api.load(tmp_path): "holds no runs",
    }.items():
        with pytest.raises(api.UserError, match=message):
            call()


def test_a_notebook_shows_progress_tables_and_figures(tmp_path):
    make_table().to_parquet(tmp_path / "table.parquet")
    cells = [
        "import pandas; from wildtab_jax import api; frame = pandas.read_parquet('table.parquet')",
        f"r = api.compare(frame, **{ROLES}, workdir='w', settings={SMALL})",
        "r",
        "r.figures['in_and_out']",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=120)
    _, search, table, figure = (cell.outputs for cell in notebook.cells)
    assert {each.name for each in search} == {"stdout"}
    assert "/4 runs, about" in "".join(each.text for each in search)
    assert "<table" in table[0].data["text/html"] and "<svg" in figure[0].data["image/svg+xml"]


@pytest.fixture
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return ROOT / "examples"


def test_the_example_of_a_plain_loop_learns(examples, capsys):
    runpy.run_path(str(examples / "own_loop.py"))
    first, *_, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert last < 0.2 < first


def test_the_example_of_a_new_objective_is_judged_against_erm(examples):
    assert (
        main(
            [
                f"--config={examples / 'own_objective.py'}",
                "--config.train.steps=200",
                "--config.recommend=false",
            ]
        )
        == 0
    )
    assert "spectral" in api.load("runs/own_objective").verdict.index


def test_the_example_of_a_dataframe_draws_its_figure(examples, tmp_path):
    runpy.run_path(str(examples / "from_dataframe.py"))
    assert (tmp_path / "runs/from_dataframe/in_and_out.png").stat().st_size > 5000
