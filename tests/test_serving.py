"""A predictor inside a server: one row at a time, and in forked workers."""

import datetime
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.helpers import ROOT, make_table
from wildtab_jax import api
from wildtab_jax.recipe import budget

EXPORTS = ROOT / "tests" / "formats" / "export_1"
ROW = {"site": "site 1", "day": "2020-06-01", "a": 0.5, "b": -1, "kind": "red"}
FORKING = """
import os, signal, sys
from wildtab_jax import api

def in_child(predictor):
    if not os.fork():
        signal.alarm(60)
        try:
            print(predictor.predict(row)["prediction"], flush=True)
        except api.UserError as error:
            print(repr(str(error)), flush=True)
        os._exit(0)
    os.wait()

row = {"a": 0.5, "b": -1, "kind": "red"}
network, trees = map(api.load_predictor, sys.argv[1:])
in_child(trees)
in_child(network)
print(network.predict(row)["prediction"], flush=True)
in_child(network)
in_child(trees)
"""


@pytest.fixture(scope="module")
def predictor():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "_USUAL_WORK", 0.3)
        return api.fit(make_table(300), target="y", source="site", time="day", quiet=True)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"a": None, "kind": None, "site": None, "day": None},
        {"a": np.nan, "kind": np.nan, "day": pd.NaT},
        {"a": "0.5", "b": np.float32(-1), "kind": " RED", "site": "elsewhere"},
        {"day": datetime.date(2020, 6, 1)},
        {"day": np.datetime64("2020-06-01"), "kind": "purple"},
        {"day": pd.Timestamp("2020-06-01 12:00"), "a": 10**30},
    ],
)
def test_a_dict_gets_what_its_row_of_a_frame_gets(predictor, changes):
    row = ROW | changes
    expected = predictor.predict(pd.DataFrame([row])).iloc[0].drop(list(row))
    assert predictor.predict(row) == row | expected.to_dict()


def test_a_dict_comes_back_as_plain_values_with_whatever_else_it_held():
    row = {"A": 0.5, "b": 1, "site": "site 1", "y": 50, "request": {"tags": [1, "two"]}}
    answer = api.load_predictor(EXPORTS / "classes").predict(row | {"kind": "red"})
    assert json.loads(json.dumps(answer)) == answer and row.items() < answer.items()
    assert answer["prediction"] in ("red", "green", "blue") and answer["out_of_range"] is False


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({}, "it is empty, and the model reads 'a'"),
        ({"a": 1, "kind": "red"}, "the model needs 'b'"),
        (ROW | {"a": [1, 2]}, "'a' must be one value, and is a list. For several rows, pass a"),
        (ROW | {"prediction": 1}, "it already has 'prediction'"),
    ],
)
def test_a_mistake_in_a_dict_is_named(predictor, row, message):
    with pytest.raises(api.UserError, match=f"In the row: {message}"):
        predictor.predict(row)


def test_a_forked_worker_predicts_or_says_why_it_cannot(tmp_path):
    # An export of the first format is tried out as it is opened, which would start JAX.
    api.export(EXPORTS / "mlp", tmp_path / "network", quiet=True)
    command = [sys.executable, "-c", FORKING, tmp_path / "network", EXPORTS / "xgboost"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT).stdout
    trees_before, network_before, in_parent, network_after, trees_after = printed.splitlines()
    assert float(network_before) == float(in_parent) and float(trees_before) == float(trees_after)
    assert (
        network_after.startswith("'This process was forked after JAX") and "spawn" in network_after
    )
