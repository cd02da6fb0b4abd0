"""`export --onnx` against `predict`, for each kind of model."""

import dataclasses
import importlib.util
import pickle
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from flax.traverse_util import flatten_dict

from tests.helpers import ROLES, ROOT, make_table
from wildtab_jax import api
from wildtab_jax.core import rng
from wildtab_jax.models.extractor import Extractor
from wildtab_jax.onnx.model import to_model
from wildtab_jax.onnx.verify import verify
from wildtab_jax.predict.folder import write_predictor
from wildtab_jax.recipe import budget, build

FORMATS = ROOT / "tests" / "formats"
TABLE = pd.read_parquet(FORMATS / "table.parquet")
WITHOUT_JAX = """
import pickle, sys
sys.modules.update(dict.fromkeys(["jax", "wildtab_jax", "onnx", "spox", "xgboost", "pandas"]))
import onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
outputs = session.run(None, pickle.load(sys.stdin.buffer))
names = [each.name for each in session.get_outputs()]
pickle.dump(dict(zip(names, outputs)), sys.stdout.buffer)
"""


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def feeds_for(model, rows):
    """As docs/serving.md makes them."""
    convert = {
        onnx.TensorProto.DOUBLE: lambda cells: cells.to_numpy(float, na_value=np.nan),
        onnx.TensorProto.STRING: lambda cells: cells.astype("string").to_numpy(object, na_value=""),
        onnx.TensorProto.INT64: lambda cells: cells.to_numpy("datetime64[s]").astype(np.int64),
    }
    return {
        each.name: convert[each.type.tensor_type.elem_type](rows[each.name])
        for each in model.graph.input
    }


def run(model, rows):
    session = open_session(model)
    outputs = session.run(None, feeds_for(model, rows))
    return dict(zip((each.name for each in session.get_outputs()), outputs, strict=True))


def assert_as_predicted(got, predictor, rows):
    expected = predictor.added_columns(rows)
    assert list(got) == list(expected)
    for name, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(got[name], values, 1e-4, 1e-4 * predictor.target.scale)
        else:
            assert got[name].tolist() == values.tolist(), name


def rich_table():
    """Skew, codes, blanks, a zone with daylight saving, a second date, and labels of each kind."""
    table, random = make_table(900, sites=5), np.random.default_rng(1)
    rows = len(table)
    minutes = pd.to_timedelta(random.integers(1440, size=rows), "min")
    table["day"] = (table["day"] + minutes).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
    table["due"] = table["day"] + pd.to_timedelta(random.integers(30, size=rows), "D")
    table["size (m²)"] = random.lognormal(size=rows)
    table["shop"] = [f"Shop {each}" for each in random.integers(70, size=rows)]
    table["open"] = random.random(rows) < 0.5
    table["y"] += 3 * np.sin(table["day"].dt.hour / 4) + (table["due"] - table["day"]).dt.days / 9
    table["y"] = np.exp((table["y"] + 2 * table["open"]) / 8 - 5) * table["size (m²)"] ** 0.3
    table.loc[::30, "a"], table.loc[::17, "b"], table.loc[::19, "kind"] = -9999, np.nan, None
    return table


def awkward(table):
    """New rows, with all that may be odd about them."""
    rows = table.head(240).copy()
    rows["day"] += pd.to_timedelta(np.arange(240) * 100_003, "s")
    odd = {
        "a": [np.nan, np.inf, -9999, 1e30, -50],
        "b": [np.nan, 7],
        "kind": ["purple", None, " RED ", "Green.", ""],
        "site": ["elsewhere", None, "SITE  1", ""],
        "day": [pd.NaT],
        "due": [pd.NaT],
        "size (m²)": [0, -1, 1e6, np.nan],
        "shop": ["shop 3", "Shop 999", None],
    }
    for index, name in enumerate(name for name in odd if name in rows):
        # Each alone, and then all together.
        for start in (10 * index, 200):
            rows.iloc[start : start + len(odd[name]), rows.columns.get_loc(name)] = odd[name]
    return rows


def fit_every_family(table, draws, **settings):
    """Each of these draws gets a share, however little it is worth."""
    choose = build.choose_shares

    def generous(*given):
        shares = choose(*given)
        return (shares + 1 / shares.shape[1]) / 2

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "choose_shares", generous)
        patch.setattr(build, "DRAWS", draws)
        patch.setattr(build, "_affordable", lambda *_: (list(draws), 0.1))
        return api.fit(table, **ROLES, settings=settings, quiet=True)


def draws_of(*families):
    """Three of each, which between them use most of its options."""
    own = ([each for each in build.DRAWS if each.id.model == f"{name}_member"] for name in families)
    return [draws[index] for draws in own for index in (0, 1, -1)]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    table, folder = rich_table(), tmp_path_factory.mktemp("onnx")
    predictor = fit_every_family(table, draws_of("linear", "trees", "network"))
    assert len({each.run.id.model for each in predictor.members}) == 3
    api.export(predictor, folder / "served", onnx=True, quiet=True)
    return predictor, folder / "served" / "model.onnx", awkward(table)


def run_without_jax(path, rows):
    feeds = pickle.dumps(feeds_for(onnx.load(path), rows))
    command = [sys.executable, "-c", WITHOUT_JAX, path]
    return pickle.loads(subprocess.run(command, input=feeds, stdout=-1, check=True).stdout)


def test_a_fitted_model_predicts_the_same_without_jax(fitted):
    predictor, path, rows = fitted
    got = run_without_jax(path, rows)
    assert_as_predicted(got, predictor, rows)
    assert any(each.endswith("more") for each in got["out_of_range_input"])


def test_the_file_keeps_the_contract(fitted):
    onnx.checker.check_model(model := onnx.load(fitted[1]), full_check=True)
    session = open_session(model)
    assert {each.name: each.type[7:-1] for each in session.get_inputs()} == {
        **dict.fromkeys(["a", "b", "size (m²)"], "double"),
        **dict.fromkeys(["kind", "open", "shop", "site"], "string"),
        **dict.fromkeys(["day", "due"], "int64"),
    }
    assert all(each.shape == ["row"] for each in (*session.get_inputs(), *session.get_outputs()))
    assert {each.domain for each in model.graph.node} == {"", "ai.onnx.ml"}


@pytest.mark.parametrize("count", [0, 1])
def test_one_row_or_none(fitted, count):
    predictor, path, rows = fitted
    assert_as_predicted(run(onnx.load(path), rows[:count]), predictor, rows[:count])


def test_members_with_one_view_work_it_out_once(fitted):
    first = fitted[0].members[0]
    once, thrice = (
        len(to_model(dataclasses.replace(fitted[0], members=[first] * count)).graph.node)
        for count in (2, 3)
    )
    assert once == thrice


@pytest.mark.parametrize("classes", [[False, True], [10, 20, 30], ["low", "mid", "é high"]])
def test_classes_come_back_as_they_were_given(tmp_path, classes):
    table = make_table(300, sites=4)
    table["y"] = np.array(classes)[pd.qcut(table["y"], len(classes), labels=False)]
    settings = {"data.task": "classification"}
    predictor = fit_every_family(table, draws_of("linear", "trees")[2:4], **settings)
    onnx.save(to_model(predictor), tmp_path / "model.onnx")
    got = run_without_jax(tmp_path / "model.onnx", rows := awkward(table))
    assert_as_predicted(got, predictor, rows)
    assert set(got["prediction"]) == set(classes)


def test_a_mean_of_counts_without_a_source_or_a_time(monkeypatch):
    monkeypatch.setattr(budget, "_USUAL_WORK", 0.3)
    table = make_table(300).eval("y = floor(exp(a))").rename(columns={"b": "lower"})
    predictor = api.fit(table[["a", "lower", "y"]], target="y", quiet=True)
    got = run(to_model(predictor), rows := awkward(table))
    assert predictor.estimates == "mean" and min(got["predicted_lower"]) == 0
    assert_as_predicted(got, predictor, rows)


@pytest.mark.parametrize(
    "expected", sorted(FORMATS.glob("export_*/*.csv")), ids=lambda path: path.stem
)
def test_an_earlier_export_predicts_what_it_predicted(expected):
    rows = TABLE
    if expected.stem == "untidy":
        rows = pd.read_parquet(FORMATS / "untidy.parquet")
        rows["hum"] = rows["hum"].str.removesuffix("%").astype(float) / 100
        rows["price"] = rows["price"].str.replace("[$,]", "", regex=True).astype(float)
    got = run(to_model(api.load_predictor(expected.with_suffix(""))), rows.head(8))
    earlier = pd.read_csv(expected).drop(columns="out_of_range_input", errors="ignore")
    pd.testing.assert_frame_equal(pd.DataFrame(got)[list(earlier)], earlier, rtol=1e-4)


@pytest.mark.parametrize(
    "flags", [["--method=ridge"], ["--method=ridge", "--refit"], ["--refit"]], ids=" ".join
)
def test_a_workdir_from_the_command_line(project, tmp_path, monkeypatch, flags):
    monkeypatch.setattr(budget, "_USUAL_WORK", 0.3)
    monkeypatch.setattr("wildtab_jax.report.fit.write_page", lambda *_: None)
    table = [f"--input={FORMATS / 'table.parquet'}"] * ("--refit" in flags)
    places = f"--workdir={FORMATS / 'workdir_3'}", f"--output={tmp_path / 'model'}"
    assert "'kind'" in project.command("export", *places, "--onnx", *flags, *table)
    got = run(onnx.load(tmp_path / "model" / "model.onnx"), rows := awkward(TABLE))
    assert_as_predicted(got, api.load_predictor(tmp_path / "model"), rows)


def test_a_constant_gives_a_value_for_every_row():
    ridge = api.load_predictor(FORMATS / "workdir_3", method="ridge")
    member = ridge.members[0]
    run_of = member.run._replace(id=member.run.id._replace(model="constant"))
    member = member._replace(run=run_of, share=1, weights={"value": np.float32([0.5])})
    predictor = dataclasses.replace(ridge, members=[member], radius=None)
    assert_as_predicted(run(to_model(predictor), TABLE.head(3)), predictor, TABLE.head(3))


class Usual(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x, hparams, train):
        levels = nn.Embed(2, 4)((x[:, 0] > 0).astype(int))
        tokens = nn.gelu(nn.Dense(4)(x[..., None]), approximate=False) + levels[:, None]
        tokens = nn.LayerNorm()(tokens + nn.MultiHeadDotProductAttention(2)(tokens))
        x = jnp.concatenate([tokens.mean(1), nn.softplus(x[:, ::2]), jnp.ones((len(x), 1))], 1)
        x = nn.elu(nn.Dense(self.width)(x)) + nn.gelu(nn.glu(nn.Dense(2 * self.width)(x)))
        return nn.Dropout(0.1, deterministic=not train)(nn.leaky_relu(nn.RMSNorm()(x)) ** 2)


class Sorting(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x, hparams, train):
        return nn.Dense(self.width)(jnp.sort(x))


class Bitwise(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x, hparams, train):
        return nn.Dense(self.width)(x.astype(int) & 1)


def export_with(module, folder):
    """An export of an untrained model of the user's own."""
    own, predictor = Extractor("mine", module), api.load_predictor(FORMATS / "export_1" / "mlp")
    member = predictor.members[0]
    member = member._replace(run=member.run._replace(id=member.run.id._replace(model="mine")))
    model = member.family({"mine": own}).build(1, {})
    shapes = jax.eval_shape(
        lambda: model.init(rng.key(0), jnp.zeros((1, predictor.width)), {}, train=False)
    )
    random = np.random.default_rng(0)
    weights = {
        name: random.normal(0, 0.5, each.shape).astype(np.float32)
        for name, each in flatten_dict(shapes, sep="/").items()
    }
    members = [member._replace(weights=weights, share=1)]
    write_predictor(folder, dataclasses.replace(predictor, members=members, own={"mine": own}))
    return own


def test_a_users_own_model_of_usual_layers(tmp_path):
    own = export_with(Usual, tmp_path / "own")
    predictor = api.export(tmp_path / "own", tmp_path / "model", onnx=True, own=[own], quiet=True)
    got = run(onnx.load(tmp_path / "model" / "model.onnx"), TABLE)
    assert_as_predicted(got, predictor, TABLE)
    assert np.std(got["prediction"]) > 0.1


@pytest.mark.parametrize(("module", "cause"), [(Sorting, "sort"), (Bitwise, "and on these types")])
def test_a_model_with_no_translation_is_refused_before_anything_is_written(tmp_path, module, cause):
    own = export_with(module, tmp_path / "own")
    with pytest.raises(api.UserError, match=f"mine uses {cause}, which --onnx cannot translate"):
        api.export(tmp_path / "own", tmp_path / "model", onnx=True, own=[own])
    assert [each.name for each in tmp_path.iterdir()] == ["own"]


def test_a_file_that_disagrees_with_predict_is_refused():
    predictor = api.load_predictor(FORMATS / "export_1" / "xgboost")
    other = dataclasses.replace(predictor, offset=predictor.offset + 0.1)
    with pytest.raises(api.UserError, match="another 'prediction' than predict does for 100%"):
        verify(to_model(other).SerializeToString(), predictor)


def test_without_the_extra_it_says_what_to_install(project, tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "spox" and find(name))
    places = f"--workdir={FORMATS / 'export_1' / 'mlp'}", f"--output={tmp_path / 'model'}"
    assert "[onnx]" in project.command("export", *places, "--onnx", code=2)
    assert not (tmp_path / "model").exists()
