import json
import pickle
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.helpers import ROLES, SMALL, make_table
from tests.test_extending import CONFIG, MINE, search
from wildtab_jax import api
from wildtab_jax.data.reading import limits

SETTINGS = SMALL | {"recommend": True, "objectives": "erm,dann", "search.space.lr": 0.02}
SETTINGS |= {"baselines": "ridge,xgboost,catboost", "search.space.trees": 8}
ADDED = ["prediction", "lower", "upper", "out_of_range"]


def coded_table():
    table = make_table()
    return table.assign(code=np.where(table["b"] > 0.5, "1", np.where(table["b"] > 0, "2", "x")))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("trained") / "work"
    return api.compare(coded_table(), **ROLES, workdir=workdir, settings=SETTINGS, quiet=True)


@pytest.fixture
def predict(trained, project):
    def predict(content, *more, name="in.csv", output="out.csv", code=0):
        source, output = project.table.with_name(name), project.table.with_name(output)
        if isinstance(content, str):
            source.write_text(content)
        else:
            (content.to_parquet if name.endswith("parquet") else content.to_csv)(
                source, index=False
            )
        flags = f"--workdir={trained.workdir}", f"--input={source}", f"--output={output}"
        printed = project.command("predict", *flags, *more, code=code)
        return (
            printed
            if code
            else (pd.read_parquet if "parquet" in output.name else pd.read_csv)(output)
        )

    return predict


def held_out(report, table):
    return table.iloc[report.splits.query("split == 'test_out'")["row"]]


def test_predictions_on_the_test_rows_give_the_reported_scores_and_coverage(trained, predict):
    out = predict(held_out(trained, coded_table()))
    assert list(out) == [*coded_table(), *ADDED, "out_of_range_input"]
    error = (out["prediction"] - out["y"]).abs().mean()
    assert error == pytest.approx(trained.scores["test_out"]["recommended"], rel=1e-5)
    covered = out["y"].between(out["lower"], out["upper"]).groupby(out["site"]).mean()
    np.testing.assert_allclose(covered[trained.coverage["domain"]], trained.coverage["coverage"])


@pytest.mark.parametrize("method", ["erm", "dann", "ridge", "xgboost", "catboost"])
def test_any_run_gives_its_own_scores_and_a_method_averages_its_seeds(trained, predict, method):
    rows, runs = held_out(trained, coded_table()), trained.runs.query("draw == 0 and seed == 1")
    out = predict(rows, f"--method={method}", "--seed=1", "--draw=0")
    expected = runs.query("model == @method or (model == 'mlp' and objective == @method)")
    error = (out["prediction"] - out["y"]).abs().mean()
    assert error == pytest.approx(expected["test_out_mae"].item(), rel=1e-5)
    assert 0.75 < out["y"].between(out["lower"], out["upper"]).mean() < 0.99
    first, second, both = (
        api.load_predictor(trained.workdir, method=method, seed=seed).predict(rows)["prediction"]
        for seed in (0, 1, None)
    )
    np.testing.assert_allclose(both, (first + second) / 2)


@pytest.mark.parametrize("model", ["mlp_plr", "mlp_t_lr", "ft_transformer"])
def test_every_model_survives_an_export(tmp_path, model):
    settings = SMALL | {
        "model.name": model,
        "recommend": True,
        "search.draws": 1,
        "search.seeds": 1,
    }
    if model == "ft_transformer":
        settings = {**settings, "model.blocks": 1, "model.heads": 2}
        del settings["search.space.layers"]
    table = make_table(800)
    report = api.compare(table, **ROLES, workdir=tmp_path / "work", settings=settings, quiet=True)
    for method in ("erm", "recommended"):
        api.export(report.workdir, tmp_path / method, method=method)
        out = api.load_predictor(tmp_path / method).predict(held_out(report, table))
        error = (out["prediction"] - out["y"]).abs().mean()
        assert error == pytest.approx(report.scores["test_out"][method], rel=1e-4)


def test_classes_get_probabilities(tmp_path):
    table = make_table().assign(y=lambda table: pd.cut(table["y"], 3, labels=["low", "mid", "top"]))
    settings = SETTINGS | {"metric": "accuracy", "objectives": "erm"}
    report = api.compare(table, **ROLES, workdir=tmp_path / "work", settings=settings, quiet=True)
    out = report.predictor.predict(held_out(report, table))
    chances = out[["probability_low", "probability_mid", "probability_top"]]
    np.testing.assert_allclose(chances.sum(axis=1), 1, rtol=1e-5)
    assert ("probability_" + out["prediction"] == chances.idxmax(axis=1)).all()
    accuracy = 100 * (out["prediction"] == out["y"]).mean()
    assert accuracy == pytest.approx(report.scores["test_out"]["recommended"]) and accuracy > 85


def test_rows_may_come_in_any_form(trained, predict):
    rows = coded_table().query("code != 'x'").head(30)
    expected = trained.predictor.predict(rows)[ADDED].reset_index(drop=True)
    bare = rows[["kind", "code", "day", "b", "a", "site"]]
    european = "Forecast\n\n" + bare.rename(columns=str.upper).to_csv(
        sep=";", decimal=",", index=False
    )
    for out in (
        predict(bare.assign(extra="text")),
        predict(european),
        predict(bare.astype({"code": float}), name="in.parquet", output="out.parquet"),
        predict(bare.assign(kind=bare["kind"].str.title()), output="out.csv.gz"),
        trained.predictor.predict(bare.astype({"code": int, "a": str})).reset_index(drop=True),
    ):
        pd.testing.assert_frame_equal(out[ADDED], expected, rtol=1e-6)
    pd.testing.assert_frame_equal(predict(bare.head(1))[ADDED], expected.head(1), rtol=1e-6)


def test_rows_beyond_training_are_flagged_and_still_predicted(predict):
    out = predict(
        "a,b,kind,code\n0,0,red,1\n9,0,red,1\n0,,red,1\n0,0,pink,1\n0,0,red,3\n0,0,red,x\n"
    )
    assert list(out["out_of_range"]) == [False, True, True, True, True, False]
    assert list(out["out_of_range_input"].fillna("")) == ["", "a", "b", "kind", "code", ""]
    assert ((out["lower"] < out["prediction"]) & (out["prediction"] < out["upper"])).all()


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_pieces_give_the_rows_that_a_whole_file_gives(predict, monkeypatch, name):
    rows = coded_table().head(200)
    whole = predict(rows, name=name)
    monkeypatch.setattr(limits, "PIECE_CELLS", 7 * 33)
    pd.testing.assert_frame_equal(predict(rows, name=name), whole, rtol=1e-6)


def test_cells_pass_through_as_written_but_never_as_formulas(predict, project):
    predict('id,=n,a,b,kind,code\n007,"=1+A1",-1.50,0,red,1\n008,"say ""a,b""",-1e-3,+1,red,1\n')
    cells = pd.read_csv(project.table.with_name("out.csv"), dtype=str).iloc[:, :4]
    assert cells.to_dict("list") == {
        "id": ["007", "008"],
        "'=n": ["'=1+A1", 'say "a,b"'],
        "a": ["-1.50", "-1e-3"],
        "b": ["0", "+1"],
    }


@pytest.mark.parametrize(
    ("content", "more", "message"),
    [
        ("a,kind,code\n1,red,1\n", (), "needs 'b'"),
        ("a,b,kind,code\n", (), "no rows"),
        ("a,b,kind,code\n", ("--method=xgboost",), "no rows"),
        ("a,b,kind,code\n1,5%,red,1\n", (), "'b', '5%' is on another scale"),
        ("a,b,kind,code\n1,1,red,1\n1,red,1\n", (), "fewer cells"),
        ("a,b,kind,code,lower\n1,1,red,1,0\n", (), "already has 'lower'"),
        ("a,b,kind,code\n1,1,red,1\n", ("--method=irm",), "Unknown --method 'irm'"),
        ("a,b,kind,code\n1,1,red,1\n", ("--seed=0",), "Add --method"),
        ("a,b,kind,code\n1,1,red,1\n", ("--method=erm", "--seed=7"), "no such usable run"),
        ("a,b,kind,code\n1,1,red,1\n", ("--config.train.steps=1",), "only data.decimal"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(predict, project, content, more, message):
    assert message in predict(content, *more, code=2)
    assert sorted(path.name for path in project.table.parent.iterdir()) == [
        "in.csv",
        "table.parquet",
    ]


def test_output_is_whole_or_absent_and_never_the_input(predict, project, monkeypatch):
    good, output = "a,b,kind,code\n" + "1,1,red,1\n" * 100, project.table.with_name("out.csv")
    output.write_text("earlier")
    monkeypatch.setattr(limits, "PIECE_CELLS", 40)
    assert "in.csv" in predict(good + "1,5%,red,1\n" + good, "--overwrite", code=2)
    assert output.read_text() == "earlier"
    output.with_name("link.csv").symlink_to("in.csv")
    for name in ("in.csv", "link.csv"):
        assert "also the input" in predict(good, output=name, code=2)
    assert ".parquet file" in predict(good, output="out.xlsx", code=2)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet"])
def test_only_predicts_own_output_is_replaced_unasked_and_it_keeps_its_mode(predict, project, name):
    rows, output = coded_table().head(), project.table.with_name(name)
    (rows.to_parquet if "parquet" in name else rows.to_csv)(output)
    output.chmod(0o600)
    before = output.read_bytes()
    assert "--overwrite" in predict(rows, output=name, code=2)
    assert output.read_bytes() == before
    assert len(predict(rows, "--overwrite", output=name)) == 5
    assert len(predict(rows[:2], output=name)) == 2
    assert output.stat().st_mode & 0o777 == 0o600


def test_another_exports_weights_are_damage_even_where_they_fit(trained, tmp_path):
    for seed in "01":
        api.export(trained.workdir, tmp_path / seed, method="erm", seed=int(seed))
    shutil.copy(tmp_path / "0" / "weights.npz", tmp_path / "1")
    with pytest.raises(api.UserError, match="is damaged"):
        api.load_predictor(tmp_path / "1")


def test_a_predictor_that_has_been_used_can_be_pickled(trained):
    rows = coded_table().head()
    expected = trained.predictor.predict(rows)
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(trained.predictor)).predict(rows), expected
    )


@pytest.mark.parametrize("convert", [pa.table, pl.from_pandas])
def test_a_table_comes_back_as_the_kind_that_it_was(trained, convert):
    rows = coded_table().head()
    out = trained.predictor.predict(convert(rows))
    assert type(out) is type(convert(rows))
    pd.testing.assert_frame_equal(out.to_pandas(), trained.predictor.predict(rows))
    assert len(trained.predictor.predict(convert(rows[:0]))) == 0


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_columns_that_the_model_does_not_use_may_hold_anything(predict, output):
    rows = (
        coded_table().head(2).assign(blob=b"\xff", tags=[[1], [2]], week=pd.Period("2020-01", "W"))
    )
    assert len(predict(rows, name="in.parquet", output=output)) == 2


def test_inputs_may_have_the_names_of_the_added_columns(tmp_path):
    table = make_table().rename(columns={"a": "lower", "b": "prediction"})
    predictor = api.compare(table, **ROLES, workdir=tmp_path, settings=SMALL, quiet=True).predictor
    out = predictor.predict(table)
    pd.testing.assert_frame_equal(out[list(table)], table)
    assert list(out)[-5:] == [
        "predicted_prediction",
        "predicted_lower",
        *ADDED[2:],
        "out_of_range_input",
    ]


@pytest.mark.parametrize(
    "classes", [["0", "1"], ["1.1", "1.10"], [0, 1], [0.5, 1.0], [False, True]]
)
def test_classes_come_back_as_they_were_given(tmp_path, classes):
    table = make_table(600).assign(y=lambda table: np.array(classes)[(table["a"] > 0) * 1])
    settings = SMALL | {"data.task": "classification", "search.space.lr": 0.05}
    predictor = api.compare(
        table, **ROLES, workdir=tmp_path, settings=settings, quiet=True
    ).predictor
    predicted = predictor.predict(table)["prediction"]
    assert predicted.dtype == table["y"].dtype and (predicted == table["y"]).mean() > 0.8


def test_an_export_stands_alone_and_holds_no_rows_or_pickles(trained, project):
    workdir, export = project.workdir, project.workdir.with_name("my model [1]")
    shutil.copytree(trained.workdir, workdir)
    project.command("export", f"--workdir={workdir}", f"--output={export}")
    assert "already exists" in project.command(
        "export", f"--workdir={workdir}", f"--output={export}", code=2
    )
    shutil.rmtree(workdir)
    assert sorted(path.name for path in export.iterdir()) == [
        "predictor.json",
        "profile.json",
        "weights.npz",
    ]
    assert len((export / "predictor.json").read_text()) < 12_000
    assert all(each.dtype.kind in "fiu" for each in np.load(export / "weights.npz").values())
    rows = coded_table()
    pd.testing.assert_frame_equal(
        api.load_predictor(export).predict(rows), trained.predictor.predict(rows)
    )

    path = export / "predictor.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(api.UserError, match="format 99"):
        api.load_predictor(export)


def test_a_refit_learns_from_the_latest_rows_and_says_where_its_scores_are_from(project):
    table = make_table()
    late = table["day"] > table["day"].quantile(0.8)
    table.assign(y=table["y"] + 9 * late, a=table["a"] + 5 * late).to_parquet(project.table)
    project.search({"baselines": "xgboost", "search.space.trees": 8})
    export = project.workdir.with_name("export")
    printed = project.command(
        "export",
        f"--workdir={project.workdir}",
        f"--output={export}",
        "--refit",
        "--method=xgboost",
    )
    before = api.load_predictor(project.workdir, method="xgboost")
    after = api.load_predictor(export)
    assert "3,000 rows" in printed and "before the refit" in after.notes[-1]
    assert (after.scores, after.radius) == (before.scores, before.radius)
    rows = pd.read_parquet(project.table)[late]
    old, new = (
        (each.predict(rows)["prediction"] - rows["y"]).abs().mean() for each in (before, after)
    )
    assert new < 0.7 * old


def test_an_own_model_is_asked_for_and_checked(project):
    search(project, MINE + CONFIG)
    config, output = project.table.with_name("config.py"), project.table.with_name("out.csv")
    flags = (
        "predict",
        f"--workdir={project.workdir}",
        f"--input={project.table}",
        f"--output={output}",
    )
    for method in ("shrink",):
        config.write_text(MINE + CONFIG)
        assert "--config=FILE" in project.command(*flags, f"--method={method}", code=2)
        project.command(*flags, f"--method={method}", f"--config={config}")
        config.write_text(MINE.replace("tanh", "relu") + CONFIG)
        assert "has changed" in project.command(
            *flags, f"--method={method}", f"--config={config}", code=2
        )


@pytest.mark.parametrize("last", ["Max,0,0,red,1,3", "9,,,,,", "Total,0,0,red,1,3\nx,0,0,red,1,0"])
def test_rows_that_training_would_doubt_are_kept_and_only_plain_non_data_is_not(predict, last):
    header, rows = "who,a,b,kind,code,y\n", "x,0,0,red,1,0.5\n" * 6 + last
    assert len(predict(header + rows)) == len(rows.splitlines())
    assert len(predict(header + ",-,-,,,-\n" + rows + "\n---")) == len(rows.splitlines())
    dressed = header + ",kW,m/s,,,min\n" + rows + "\n,,,,,\nTotal,0,0,,,3\nSource: our own meters"
    pd.testing.assert_frame_equal(predict(dressed)[ADDED], predict(header + rows)[ADDED])


def test_flags_and_classes_keep_their_meaning_across_types(tmp_path):
    table = make_table().eval("on = a > 0\nbit = (b > 0) * 1\ny = y > 50")
    table["dose"] = np.float32(0.1) * (1 + (table["b"] > 1)).astype(np.float32)
    settings = SMALL | {"data.task": "classification", "data.categorical": "dose"}
    predictor = api.compare(
        table, **ROLES, workdir=tmp_path, settings=settings, quiet=True
    ).predictor
    expected = predictor.predict(table)
    assert expected["prediction"].dtype == bool
    other = table.astype({"on": float, "bit": bool, "dose": str})
    pd.testing.assert_frame_equal(predictor.predict(other).iloc[:, -4:], expected.iloc[:, -4:])


def test_trainings_decimal_mark_settles_a_row_in_the_same_format(project):
    table = project.table = project.table.with_suffix(".csv")
    make_table().to_csv(table, sep=";", decimal=",", index=False)
    project.search()
    source, output = table.with_name("new.csv"), table.with_name("out.csv")
    source.write_text("a;b;kind\n1,234;1;red\n")
    api.predict(project.workdir, source, output)
    assert not pd.read_csv(output)["out_of_range"].item()
    with pytest.raises(api.UserError, match="trained on"):
        api.predict(project.workdir, source, table)
    source.write_text('a,b,kind\n"1,234",1,red\n')
    with pytest.raises(api.UserError, match="decimals or thousands"):
        api.predict(project.workdir, source, output)


def test_a_refit_keeps_its_inputs_and_refuses_another_kind_of_table(trained, tmp_path):
    def refit(table):
        return api.export(
            trained.workdir, tmp_path / "export", refit=True, data=table, method="ridge"
        )

    table = coded_table()
    for changed, message in (
        (table.drop(columns="a"), "'a'"),
        (table.eval("y = 1000 * y"), "units"),
    ):
        with pytest.raises(api.UserError, match=message):
            refit(changed)
    one_site = table.query("site == 'site 1'").eval("leak = 2 * y")
    assert refit(one_site).inputs == api.load_predictor(trained.workdir, method="ridge").inputs
