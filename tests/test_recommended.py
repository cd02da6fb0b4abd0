"""The recipe within a search."""

import json

import pandas as pd

from tests.helpers import make_table
from wildtab_jax import api

SETTINGS = {"recommend": True, "train.steps": 200, "search.draws": 1}


def test_it_is_a_row_of_its_own_and_leaves_the_papers_rows_alone(project):
    project.search(SETTINGS | {"recommend": False})
    before = project.read("results.csv")
    assert "intervals cover" in project.search(SETTINGS)
    after = project.read("results.csv")
    pd.testing.assert_frame_equal(after.query("model != 'recommended'"), before, check_exact=True)
    assert set(after.query("model == 'recommended'")["n"]) == {1}
    report = api.load(project.workdir)
    assert report.scores["test_out"]["recommended"] < 1.3  # the noise alone gives about 1.1
    assert report.coverage["coverage"].min() > 0.85
    assert report.coverage["width"].max() < 9  # the target's own 90% range is 17
    # It is made of none of the runs, so more of those leave it as it is.
    assert "Fitting" not in project.search(SETTINGS | {"search.draws": 2})


def test_no_test_or_unused_row_has_any_say(project):
    project.search(SETTINGS)
    first, table = api.load(project.workdir), make_table()
    seen = first.splits.query("not split.str.startswith('test')")["row"]
    table.loc[~table.index.isin(seen), ["a", "y"]] *= -3
    table.to_parquet(project.table)
    project.workdir = project.workdir.with_name("changed")
    project.search(SETTINGS)
    second = api.load(project.workdir)
    assert second.scores["test_out"]["recommended"] > 10 * first.scores["test_out"]["recommended"]
    pd.testing.assert_frame_equal(
        *(each.predictor.predict(table) for each in (first, second)), check_exact=True
    )


def test_a_damaged_predictor_is_built_again_as_it_was(project):
    project.search(SETTINGS)
    description = project.workdir / "recommended/predictor.json"
    expected = json.loads(description.read_text())
    (project.workdir / "recommended/weights.npz").write_bytes(b"PK")
    assert "Fitting" in project.search(SETTINGS)
    assert json.loads(description.read_text()) == expected


def test_a_refit_learns_an_input_that_began_late_but_takes_no_new_column(project):
    table = make_table().assign(promo=lambda rows: (rows["day"] > "2020-12-15") * (rows["b"] > 0))
    table = table.eval("promo = promo * 1.0\ny = y + 10 * promo")
    table.to_parquet(project.table)
    project.search(SETTINGS)
    assert "promo" not in api.load_predictor(project.workdir).inputs
    output = project.workdir.with_name("export")
    refitted = api.export(project.workdir, output, refit=True, data=table.eval("leak = y"))
    assert "leak" not in refitted.inputs and (output / "report.html").exists()
    errors = refitted.predict(table.query("promo > 0")).eval("prediction - y")
    assert errors.abs().mean() < 1.2
