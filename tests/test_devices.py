"""Wide batches, as an accelerator or several devices train them."""

import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

from tests.helpers import assert_same_run, flags, plan_for, train
from wildtab_jax import devices
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.sweep import sizing
from wildtab_jax.sweep.batch import train_batch
from wildtab_jax.sweep.tables import Tables
from wildtab_jax.trainer import lanes, step

SHORT = {"train.steps": 20, "train.evaluations": 3, "search.draws": 5, "search.seeds": 2}


@pytest.fixture
def wide(monkeypatch):
    monkeypatch.setattr(devices, "is_wide", lambda: True)


def assert_close(got, expected):
    assert got.keys() == expected.keys()
    for run in got:
        assert got[run].record.finished
        ours, theirs = ((each[run].weights, each[run].record.metrics) for each in (got, expected))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), ours, theirs)


def first_trainer(plan):
    tables, (batch, *_) = Tables(plan.dataset), plan.batches(plan.runs)
    return tables, batch, sizing.prepare(plan, tables, batch)


def test_four_devices_match_one_and_one_resumes_their_work(project):
    settings = SHORT | {"objectives": "dann,group_dro", "baselines": "ridge"}
    project.search(settings)
    expected, project.workdir = project.read("runs.csv"), project.workdir.with_name("four")
    # This stops it after the first few steps of the second objective.
    script = """
import sys, wildtab_jax.main, wildtab_jax.sweep.sizing as sizing
whole = sizing.train_batch
def cut_short(plan, tables, trainer, runs, saved):
    for news in whole(plan, tables, trainer, runs, saved):
        yield news
        if runs[0].id.objective == "group_dro":
            assert trainer.lanes == 12 and len(news[0].states.objective.devices()) == 4
            raise KeyboardInterrupt
sizing.train_batch = cut_short
sys.exit(wildtab_jax.main.main())
"""
    command = [sys.executable, "-c", script, *flags(project.table, project.workdir, settings)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, "4 x cpu" in done.stdout) == (130, True), done.stderr
    records = Checkpoints(project.workdir).records()
    assert {(run.objective, each.step) for run, each in records.items() if not run.is_baseline} == {
        ("dann", 20),
        ("group_dro", 6),
    }
    project.search(settings)
    pd.testing.assert_frame_equal(project.read("runs.csv"), expected, rtol=1e-4)


def test_a_wide_batch_resumes_runs_that_stand_at_different_steps(monkeypatch):
    plan = plan_for(SHORT)
    expected, saved = train(plan), {}
    tables, _, trainer = first_trainer(plan)
    for block, run in enumerate(plan.runs[:4], start=2):
        news = next(train_batch(plan, tables, trainer._replace(block=block), [run], {}))
        saved[run.id] = news[0].snapshot()
    assert [each.record.step for each in saved.values()] == [2, 3, 4, 5]
    monkeypatch.setattr(devices, "is_wide", lambda: True)
    assert_close(train(plan, saved=saved), expected)


def test_a_wide_loop_has_a_length_that_the_compiler_knows(wide):
    *_, trainer = first_trainer(plan_for(SHORT))
    assert trainer.lanes == 10
    assert '"known_trip_count":{"n":"7"}' in trainer.advance.as_text()


def test_lanes_follow_the_memory_that_the_compiled_program_needs(wide, monkeypatch):
    plan = plan_for(SHORT)
    tables, _, trainer = first_trainer(plan)
    assert trainer.lane_bytes > 4 * 3 * 4 * (5 * 8 + 8 * 8 + 8)  # four copies, with two moments
    for room, count in {0: 1, 3.5: 3, 4.5: 4, 9.5: 5, 1000: 10}.items():
        memory = (tables.bytes + room * trainer.lane_bytes) / 0.8
        monkeypatch.setattr(devices, "memory", lambda memory=memory: memory)
        assert sizing.lanes_that_fit(tables, trainer, runs=10) == count


def run_out_of_memory(monkeypatch, fitting):
    """Makes the third call of any wider program fail as XLA does. Returns each call's lanes."""
    compile_lanes, calls = sizing.compile_lanes, []

    def compile_failing(*arguments):
        trainer = compile_lanes(*arguments)

        def advance(*arguments):
            calls.append(trainer.lanes)
            if trainer.lanes > fitting and len(calls) > 2:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
            return trainer.advance(*arguments)

        return trainer._replace(advance=advance)

    monkeypatch.setattr(sizing, "compile_lanes", compile_failing)
    return calls


def test_running_out_of_memory_halves_the_batch_and_carries_on(wide, monkeypatch):
    plan = plan_for(SHORT)
    expected, calls = train(plan), run_out_of_memory(monkeypatch, fitting=2)
    assert_close(train(plan), expected)
    assert calls == [10] * 3 + [5] + [2] * 5 * 2  # each pair has two of its three periods left


def test_a_run_that_never_fits_is_a_plain_error(wide, monkeypatch, project):
    run_out_of_memory(monkeypatch, fitting=0)
    assert "train.batch_size" in project.search(code=2)
    assert {each.step for each in Checkpoints(project.workdir).records().values()} == {10}


@pytest.mark.parametrize(("precision", "asked"), [("tf32", "HIGH,"), ("bfloat16", "BF16_BF16_F32")])
def test_the_models_precision_never_reaches_a_penalty(precision, asked):
    plan = plan_for({"objectives": "dann", "model.precision": precision})
    run, table = plan.runs[0], Tables(plan.dataset).train
    program = plan.program(run)
    state = lanes.initial_state(program, run, table)
    traced = jax.make_jaxpr(lambda *rest: step.train_run(program, *rest, 1))
    text = str(traced(lanes.spec_of(run), state, 0, table))
    products = [each.split("preferred")[0] for each in text.split("dot_general[")[1:]]
    # Three layers, each forwards and twice backwards. The gradient in the inputs may be left out.
    assert sum(asked in each for each in products) in (8, 9)
    assert all(asked in each or "HIGHEST" in each for each in products) and len(products) > 20


def test_precision_is_recorded_and_runs_of_another_are_not_mixed_in(project):
    project.search({"model.precision": "bfloat16"})
    assert "model.precision was 'bfloat16'" in project.search(code=2)


def test_a_gpu_that_jax_cannot_use_is_pointed_out(tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    assert devices.idle_gpu_note(tmp_path) is None
    (tmp_path / "nvidia0").touch()
    assert "[cuda]" in devices.idle_gpu_note(tmp_path)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert devices.idle_gpu_note(tmp_path) is None


def test_a_wide_search_repeats_itself(wide):
    first, second = (train(plan_for(SHORT)) for _ in range(2))
    for run in first:
        assert_same_run(first[run], second[run])
