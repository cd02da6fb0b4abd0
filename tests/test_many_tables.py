"""The experiments that judge objectives, and the verdict itself, over a folder of tables."""

import json

import pandas as pd
import pytest

from experiments import in_domain, many_tables
from tests.helpers import ROLES, ROOT, SMALL, make_table
from wildtab_jax import api
from wildtab_jax.analysis.results import load_results


def test_a_researchers_objective_runs_across_their_tables_with_one_command(project, tmp_path):
    for seed, name in enumerate(["north", "south"]):
        (folder := tmp_path / "tables" / name).mkdir(parents=True)
        make_table(seed=seed).to_parquet(folder / "past.parquet")
        (folder / "task.json").write_text(json.dumps(ROLES))
    runs = tmp_path / "runs"
    flags = [f"--config={ROOT / 'examples/own_objective.py'}", f"--runs={runs}"]
    flags += [f"--config.{name}={SMALL[name]}" for name in SMALL if "." in name]
    assert many_tables.main([str(tmp_path / "tables"), *flags]) == 0

    ratios = pd.read_csv(runs / "overview/ratios.csv", index_col="method")
    north = api.load(runs / "north", "average_in")
    assert (list(ratios.index), list(ratios)) == (["erm", "spectral"], ["north", "south"])
    expected = api.load(north.workdir).verdict["ratio"]["spectral"]
    assert ratios["north"]["spectral"] == pytest.approx(expected)

    beside_paper, scores = in_domain.ratios(load_results(north.workdir)), north.scores["test_in"]
    assert beside_paper["ours"]["spectral"] == pytest.approx(scores["spectral"] / scores["erm"])
    assert beside_paper["paper: weather"].isna().tolist() == [False, True]


def test_a_folder_without_tables_is_a_plain_error(tmp_path, capsys):
    assert many_tables.main([str(tmp_path)]) == 2
    assert "task.json" in capsys.readouterr().err
