import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

from tests.helpers import ROOT, assert_same_run, make_table
from wildtab_jax.core.files import atomic, folder_bytes
from wildtab_jax.core.records import Record, Run, RunId, Snapshot
from wildtab_jax.store import checkpoints as store
from wildtab_jax.store.checkpoints import Checkpoints


def snapshot(draw, step, finished=False):
    random = np.random.default_rng([draw, step])
    scores = {"valid_in": np.array([[random.random(), np.nan]])}
    run = Run(RunId("mlp", "erm", draw, 0), {"layers": 2, "lr": random.random()})
    weights = {0: {"head/kernel": random.random((3, 2), np.float32)}}
    state = {} if finished else {"count": np.array(step, np.int32), "a.b/c": np.ones(2, np.float32)}
    return Snapshot(
        Record(run, step, finished, scores, {"valid_in": {"mae": random.random(2)}}), weights, state
    )


def load_all(workdir):
    checkpoints = Checkpoints(workdir)
    return checkpoints.snapshots(checkpoints.records())


def shard_kinds(workdir):
    return sorted(path.name.split("-")[0] for path in (workdir / "checkpoints").iterdir())


def test_snapshots_come_back_whole_from_an_awkward_path(tmp_path):
    workdir = tmp_path / "my runs [1] {é} 50%"
    saved = [snapshot(0, 5), snapshot(1, 9, finished=True), snapshot(2, 7)]
    Checkpoints(workdir).save(saved)
    loaded = load_all(workdir)
    for expected in saved:
        got = loaded[expected.id]
        assert_same_run(got, expected)
        assert got.state.keys() == expected.state.keys()
        for name, array in expected.state.items():
            np.testing.assert_array_equal(got.state[name], array, strict=True)


def test_the_furthest_copy_counts_and_superseded_shards_go(tmp_path):
    first, second = Checkpoints(tmp_path), Checkpoints(tmp_path)
    first.save([snapshot(0, 5), snapshot(1, 5)])
    second.save([snapshot(0, 9, finished=True)])
    first.save([snapshot(0, 7)])
    assert {run.draw: each.step for run, each in first.records().items()} == {0: 9, 1: 5}
    first.save([])  # it has now seen the other's shard
    assert shard_kinds(tmp_path) == ["finished", "running"]
    first.save([snapshot(1, 9, finished=True)])
    assert shard_kinds(tmp_path) == ["finished", "finished"]


@pytest.fixture
def many_shards(tmp_path, monkeypatch):
    """Five finished runs in a shard each, and one that is under way."""
    monkeypatch.setattr(store, "_FEW_SHARDS", 2)
    saved = [*(snapshot(draw, 9, finished=True) for draw in range(5)), snapshot(5, 3)]
    for each in saved:
        Checkpoints(tmp_path).save([each])
    return saved


def assert_holds(workdir, expected):
    loaded = load_all(workdir)
    assert loaded.keys() == {each.id for each in expected}
    for each in expected:
        assert_same_run(loaded[each.id], each)


def test_compacting_merges_finished_shards_up_to_a_size(tmp_path, monkeypatch, many_shards):
    reader = Checkpoints(tmp_path)
    runs = reader.records().keys()
    size = max(map(folder_bytes, tmp_path.glob("checkpoints/finished-*")))
    monkeypatch.setattr(store, "_MERGED_BYTES", 3 * size)
    Checkpoints(tmp_path).compact()
    assert shard_kinds(tmp_path) == ["finished", "finished", "running"]
    assert_holds(tmp_path, many_shards)
    assert reader.snapshots(runs).keys() == runs


@pytest.mark.parametrize("at", ["write_shard", "flush_folder", "remove_folder"])
def test_a_kill_while_compacting_loses_nothing(tmp_path, monkeypatch, many_shards, at):
    def then_die(*arguments, real=getattr(store, at)):  # noqa: B008
        real(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store, at, then_die)
        Checkpoints(tmp_path).compact()
    assert_holds(tmp_path, many_shards)
    Checkpoints(tmp_path).compact()
    assert shard_kinds(tmp_path) == ["finished", "running"]


def test_compacting_leaves_a_damaged_shard_where_it_is(tmp_path, many_shards):
    damaged = min(tmp_path.glob("checkpoints/finished-*"))
    (damaged / "arrays/float32/c/0").write_bytes(b"\0" * 7)
    Checkpoints(tmp_path).compact()
    assert damaged.exists() and shard_kinds(tmp_path) == ["finished", "finished", "running"]
    assert_holds(tmp_path, many_shards[1:])


@pytest.mark.parametrize("name", ["workdir_2", "classes_2"])
def test_a_released_workdirs_runs_come_whole_through_compacting(tmp_path, monkeypatch, name):
    workdir = shutil.copytree(ROOT / "tests" / "formats" / name, tmp_path / name)
    before, old = load_all(workdir), set(workdir.glob("checkpoints/finished-*"))
    Checkpoints(workdir).save([added := snapshot(99, 9, finished=True)])
    monkeypatch.setattr(store, "_FEW_SHARDS", 1)
    Checkpoints(workdir).compact()
    assert not any(path.exists() for path in old)
    assert_holds(workdir, [*before.values(), added])


def test_a_finished_search_is_compacted_and_reports_the_same(project, monkeypatch):
    project.search({"search.draws": 1})
    project.search()
    before = project.read("runs.csv")
    monkeypatch.setattr(store, "_FEW_SHARDS", 1)
    project.search()
    assert shard_kinds(project.workdir) == ["finished"]
    pd.testing.assert_frame_equal(project.read("runs.csv"), before, check_exact=True)


@pytest.mark.parametrize("part", ["_CHECKPOINT_METADATA", "arrays/float32/c/0"])
def test_a_damaged_shard_costs_only_its_own_runs(tmp_path, caplog, part):
    Checkpoints(tmp_path).save([snapshot(0, 9, finished=True), snapshot(1, 5)])
    (running,) = tmp_path.glob("checkpoints/running-*")
    (running / part).write_bytes(b"\0" * 7)
    assert [run.draw for run in load_all(tmp_path)] == [0]
    assert running.name in caplog.text


@pytest.mark.parametrize("fault", [MemoryError(), ValueError("RESOURCE_EXHAUSTED: no room")])
def test_running_out_of_memory_is_not_taken_for_damage(tmp_path, caplog, monkeypatch, fault):
    def fail(*_):
        raise RuntimeError("as Orbax wraps it") from fault

    Checkpoints(tmp_path).save([snapshot(0, 9, finished=True)])
    checkpoints = Checkpoints(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr("wildtab_jax.store.shards.ocp.load_checkpointables", fail)
        checkpoints.records()
    assert [run.draw for run in checkpoints.records()] == [0]
    assert "Cannot read" not in caplog.text


def test_only_old_leftovers_of_killed_saves_are_cleared(tmp_path):
    old, recent = (tmp_path / "checkpoints" / f".partial-{name}" for name in ("old", "recent"))
    old.mkdir(parents=True), recent.mkdir()
    os.utime(old, (0, 0))
    Checkpoints(tmp_path).save([])
    assert (old.exists(), recent.exists()) == (False, True)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), atomic(tmp_path / "file") as path:
        path.write_text("half")
        _ = 1 / 0
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_rerun_trains_nothing_and_a_larger_search_only_adds(project):
    project.search()
    before, shards = project.read("runs.csv"), set(project.workdir.glob("checkpoints/*"))
    assert "All 4 runs are already" in project.search()
    larger = {"objectives": "irm,erm", "search.draws": 3, "search.seeds": 3}
    assert "Training 14 of 18 runs" in project.search(larger)
    extended = project.read("runs.csv")
    kept = extended.query("objective == 'erm' and draw < 2 and seed < 2")[before.columns]
    pd.testing.assert_frame_equal(kept.reset_index(drop=True), before, check_exact=True)
    assert shards < set(project.workdir.glob("checkpoints/*"))

    shutil.rmtree(project.workdir)
    project.search(larger)
    pd.testing.assert_frame_equal(project.read("runs.csv"), extended, check_exact=True)


def test_a_smaller_search_keeps_every_run_and_compares_at_its_own_budget(project):
    project.search({"search.draws": 1})
    at_one_draw = project.read("results.csv")
    project.search({"search.draws": 3})
    assert "4 runs lie beyond the latest" in project.search({"search.draws": 1})
    assert len(project.read("runs.csv")) == 6
    pd.testing.assert_frame_equal(project.read("results.csv"), at_one_draw)


def test_a_change_that_would_alter_runs_is_refused_by_name(project):
    project.search({"objectives": "irm"})
    before = {path: path.read_bytes() for path in project.workdir.rglob("*") if path.is_file()}
    for field, value in {
        "model.width": 9,
        "train.steps": 41,
        "train.evaluations": 2,
        "train.batch_size": 64,
        "train.loss": "mse",
        "search.space.lr": "1e-4,1e-3",
        "search.space.weight_decay": "1e-6,1e-3",  # the same range, but it moves draw 0
        "search.space.irm_weight": 3,
        "data.split_seed": 1,
        "data.drop": "a",
        "data.target": "b",
    }.items():
        message = project.search({"objectives": "irm", field: value}, code=2)
        assert f"{field} was" in message
        assert f"--workdir={project.workdir}_2" in message
    make_table(seed=1).to_parquet(project.table)
    assert "contents have changed" in project.search({"objectives": "irm"}, code=2)
    assert before == {path: path.read_bytes() for path in before}


def test_a_change_that_alters_no_run_is_accepted(project):
    assert "uses search.space.irm_weight" in project.search({"search.space.irm_weight": 5})
    project.table = project.table.rename(project.table.with_name("moved.parquet"))
    assert "already" in project.search({"selection": "worst_in"})
    assert "Training 4 of 8" in project.search(
        {"objectives": "erm,irm", "search.space.irm_weight": 3}
    )


def test_an_unknown_format_is_refused(project):
    project.search()
    path = project.workdir / "study.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "format 99" in project.search(code=2)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 1}))
    assert "format 1" in project.command("report", f"--workdir={project.workdir}", code=2)


def test_someone_elses_results_are_not_overwritten(project):
    project.workdir.mkdir()
    (project.workdir / "results.csv").write_text("mine")
    assert "results.csv would be overwritten" in project.search(code=2)


def test_a_workdir_that_cannot_be_made_is_named(project):
    project.workdir = project.table / "inside a file"
    assert f"Cannot write to {project.workdir}" in project.search(code=2)
