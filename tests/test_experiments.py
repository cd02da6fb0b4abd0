import dataclasses

import numpy as np
import pandas as pd
import pytest

from experiments import paper, paper_tables, trial
from tests.helpers import ROLES, SMALL, make_table
from wildtab_jax.analysis.results import load_results

pytestmark = pytest.mark.usefixtures("unoptimised")

NAME = "=1+1 <b>50%_a $x$"


def command(folder, *words, **settings):
    fields = {f"data.{role}": column for role, column in ROLES.items()} | SMALL
    fields |= {"data.path": folder / f"{NAME}.parquet", "search.draws": 1, "search.space.trees": 5}
    fields |= {"objectives": "erm,vrex", "train.steps": 10, **settings}
    del fields["baselines"], fields["search.space.layers"]
    places = [f"--runs={folder / 'runs'}", f"--output={folder / 'out'}"]
    overrides = [f"--config.{name}={value}" for name, value in fields.items()]
    small = "--quick", "--transformer", "1", "8"
    return paper.main([*words, "--data=configs/table.py", *small, *places, *overrides])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    make_table().to_parquet(folder / f"{NAME}.parquet")
    with pytest.MonkeyPatch.context() as patch:
        # The page is tested elsewhere, and slow.
        patch.setattr("wildtab_jax.commands.report.write_page", lambda *_: None)
        assert command(folder, "all") == 0
        assert command(folder, "table10", **{"data.target": "kind"}) == 0
    return folder


def table(folder, number):
    return pd.read_csv(folder / "out" / f"table{number}.csv")


def test_every_table_and_figure_is_written(folder):
    rows = {number: len(table(folder, number)) for number in (2, 3, 4, 5, 9, 10, 11, 12, 13)}
    assert rows == {2: 2, 3: 8, 4: 32, 5: 8, 9: 12, 10: 8, 11: 24, 12: 40, 13: 40}
    assert all(table(folder, number)["mean"].notna().all() for number in rows)
    assert set(table(folder, 10)["metric"]) == {"log_loss"}  # accuracy is for the paper's data
    assert set(table(folder, 13)["selection"]) == {"average_in"}
    assert table(folder, 11).query("split == 'test_out'")["mean"].is_unique
    kinds = pd.Series([path.suffix for path in (folder / "out").iterdir()]).value_counts()
    assert kinds.to_dict() == {".csv": 9, ".md": 9, ".tex": 9, ".png": 3, ".pdf": 3}


def test_tables_share_runs_and_a_rerun_trains_nothing(folder, capsys):
    assert len(list((folder / "runs").iterdir())) == 4 + 2 + 1  # models, fractions, classes
    before = table(folder, 4)
    pd.testing.assert_frame_equal(before[:8], table(folder, 3))
    assert command(folder, "table4") == 0
    assert "Training" not in capsys.readouterr().out
    pd.testing.assert_frame_equal(table(folder, 4), before)


def test_the_users_name_stays_text_in_every_format(folder):
    assert set(table(folder, 2)["data"]) == {f"'{NAME}"}
    assert r"=1+1 \<b\>50%\_a \$x\$" in (folder / "out/table2.md").read_text()
    assert (
        r"=1+1 \textless{}b\textgreater{}50\%\_a \$x\$" in (folder / "out/table2.tex").read_text()
    )


@pytest.mark.parametrize(
    ("selection", "caveat", "expected"),
    [
        ("average_out", "", [996, 1576]),
        ("average_in", "", [619, 2253]),
        ("average_out", "They differ.", None),
    ],
)
def test_the_papers_figures_appear_for_the_published_files_under_the_same_rule(
    folder, tmp_path, selection, caveat, expected
):
    results = load_results(folder / "runs" / f"{NAME}_trial")
    config = dataclasses.replace(
        results.study.config, data=dataclasses.replace(results.study.config.data, name="vpower_r")
    )
    study = dataclasses.replace(
        results.study, config=config, data=dataclasses.replace(results.study.data, caveat=caveat)
    )
    row = paper_tables.Row(
        "vessel", dataclasses.replace(results, study=study), "erm", selection, "mae"
    )
    paper_tables.write(tmp_path / "t", "Title", [row], ["test_in", "test_out"])
    written = pd.read_csv(tmp_path / "t.csv")
    assert (list(written["paper_mean"]) if "paper_mean" in written else None) == expected
    for suffix in ("csv", "md", "tex"):
        assert (caveat or str(expected[1])) in (tmp_path / f"t.{suffix}").read_text()
    assert "paper_mean" not in table(folder, 2)


def test_figure_options_are_never_lost_or_mistaken(folder, tmp_path, capsys):
    assert command(folder, "figure2", "--metric=rmse") == 2
    make_table().to_parquet(tmp_path / f"{NAME}.parquet")
    assert command(tmp_path, "figure2", "verdict", "--oracle", objectives="erm") == 0
    assert "No verdict for" in capsys.readouterr().out
    assert {path.stem for path in (tmp_path / "out").iterdir()} == {f"figure2_{NAME}_oracle"}


def test_the_trial_scores_classes_numbers_and_intervals():
    task = {"task": "regression", "target": "y"}
    rows = pd.DataFrame({"y": [1, 5], "prediction": [2, 2], "lower": [0, 0], "upper": [4, 4]})
    assert trial.measure(task, rows) == {"error": 2, "coverage": 0.5, "interval_score": 14}
    rows = pd.DataFrame({"y": ["b", "a"], "probability_a": [0.5, 0.125], "probability_b": [0.5, 0]})
    assert trial.measure(task | {"task": "classification"}, rows)["error"] == pytest.approx(
        np.log(4)
    )
