"""Searches on an accelerator or on several devices: their memory, precision and workdirs."""

import os
import subprocess
import sys
import threading
import types
import warnings

import jax
import pandas as pd
import pytest

from tests.helpers import assert_close, flags, plan_for, train, train_alone
from wildtab_jax.core import devices
from wildtab_jax.core.errors import UserError
from wildtab_jax.models.bins import BinFitter
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.sweep import sizing
from wildtab_jax.sweep.cohort import train_cohort
from wildtab_jax.sweep.device_data import DeviceData
from wildtab_jax.trainer import lanes, programs

SHORT = {"train.steps": 20, "train.evaluations": 3, "search.draws": 5, "search.seeds": 2}
OUT_OF_MEMORY = "RESOURCE_EXHAUSTED: Out of memory"


def groups_of(plan, machine=None):
    return sizing.join(plan, plan.cohorts(plan.runs), machine or devices.local())


def test_a_workdir_moves_from_four_devices_to_one_and_back(project):
    settings = SHORT | {"objectives": "dann,group_dro,c_mixup", "search.space.layers": "1,3"}
    project.search(settings)
    expected, project.workdir = project.read("runs.csv"), project.workdir.with_name("moved")
    # This stops a search after one call to the device.
    script = """
import sys, wildtab_jax.main, wildtab_jax.sweep.pool as pool, wildtab_jax.sweep.wide as wide
whole = wide.train_cohort
def cut_short(plan, data, trainer, runs, saved):
    yield next(whole(plan, data, trainer, runs, saved))
    assert trainer.lanes == 36 or not plan.wide
    raise KeyboardInterrupt
if sys.argv.pop() == "stop":
    wide.train_cohort = pool.train_cohort = cut_short
sys.exit(wildtab_jax.main.main())
"""

    def search(count, ending):
        arguments = *flags(project.table, project.workdir, settings), ending
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}
        command = [sys.executable, "-c", script, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == (130 if ending == "stop" else 0), done.stderr
        assert ("4 x cpu" in done.stdout) == (count == 4)
        return {each.step for each in Checkpoints(project.workdir).records().values()}

    assert search(4, "stop") == {6}
    assert max(search(1, "stop")) == 13
    assert search(4, "finish") == {20}
    pd.testing.assert_frame_equal(project.read("runs.csv"), expected, rtol=1e-4)


def test_a_joint_program_resumes_runs_that_stand_at_any_steps(wide):
    plan = plan_for(SHORT)
    data, saved = DeviceData(plan), {}
    trainer = sizing.prepare(plan, data, plan.cohorts(plan.runs)[0])
    for steps, run in enumerate(plan.runs[:3], start=2):
        news = next(train_cohort(plan, data, trainer._replace(most_steps=steps), [run], {}))
        saved[run.id] = news[0].snapshot()
    # This one has taken its last step, and has only its test left.
    *_, last = (
        news
        for news in train_cohort(plan, data, trainer, plan.runs[3:4], {})
        if news and news[0].states
    )
    saved[plan.runs[3].id] = last[0].snapshot()
    assert [each.record.step for each in saved.values()] == [2, 3, 4, 20]
    assert_close(train(plan, saved=saved), train_alone(plan))


def test_programs_are_divided_to_fit_the_memory_that_the_compiler_reports(wide, monkeypatch):
    plan = plan_for(SHORT)
    data, (group,) = DeviceData(plan), groups_of(plan)
    ((_, whole),) = sizing.fit(plan, data, group, devices.local())
    assert whole.bytes > 10 * 4 * 3 * 4 * (5 * 8 + 8 * 8 + 8)  # four copies, with two moments
    small = devices.local()._replace(memory=int((data.bytes + 0.9 * whole.bytes) / 0.8))
    parts = sizing.fit(plan, data, group, small)
    assert len(parts) > 1 and all(each.bytes <= 0.9 * whole.bytes for _, each in parts)
    assert sum((part for part, _ in parts), ()) == group
    monkeypatch.setattr(devices, "local", lambda: small)
    assert_close(train(plan), train_alone(plan))


def test_a_plan_estimates_the_memory_of_the_devices_and_of_the_host(wide, project):
    config, _, *overrides = flags(project.table, None, SHORT)
    printed = project.command("plan", config, *overrides)
    text = " ".join(printed.split())
    assert "up to 10 networks at once" in text and "on each device, 1.3 GB of host memory" in text


def run_out_of_memory(monkeypatch, fitting):
    """Makes the third call of any wider program fail as XLA does. Returns each call's lanes."""
    compile_group, calls = sizing.compile_group, []

    def compile_failing(*arguments):
        trainer = compile_group(*arguments)

        def advance(*arguments):
            calls.append(trainer.lanes)
            if trainer.lanes > fitting and len(calls) > 2:
                raise jax.errors.JaxRuntimeError(OUT_OF_MEMORY)
            return trainer.advance(*arguments)

        return trainer._replace(advance=advance)

    monkeypatch.setattr(sizing, "compile_group", compile_failing)
    return calls


def test_running_out_of_memory_halves_the_program_and_carries_on(wide, monkeypatch):
    plan, calls = plan_for(SHORT), run_out_of_memory(monkeypatch, fitting=3)
    assert_close(train(plan), train_alone(plan))
    # Each part has one of its three periods left. One that was made ready ahead gets two tries.
    assert calls == [10] * 3 + [5, 2, 3] + [5, 5, 2, 3]


@pytest.mark.parametrize("failing", ["compiling", "initialising"])
def test_running_out_of_memory_before_training_is_survived_too(wide, monkeypatch, failing):
    plan = plan_for(SHORT)
    expected, faults = train_alone(plan), [OUT_OF_MEMORY]
    owner, name = (sizing, "compile_group") if failing == "compiling" else (lanes, "initial_state")
    working = getattr(owner, name)

    def fails_once(*arguments):
        if faults:
            raise jax.errors.JaxRuntimeError(faults.pop())
        return working(*arguments)

    monkeypatch.setattr(owner, name, fails_once)
    assert_close(train(plan), expected)
    assert not faults


def test_a_lone_run_that_could_not_be_compiled_ahead_is_compiled_in_its_turn(wide, monkeypatch):
    plan = plan_for(SHORT | {"search.draws": 2, "search.seeds": 1})
    working, faults = sizing.compile_group, [OUT_OF_MEMORY]

    def second_fails_once(plan, data, group, machine):
        if faults and group[0].runs == plan.runs[1:]:
            raise jax.errors.JaxRuntimeError(faults.pop())
        return working(plan, data, group, machine)

    monkeypatch.setattr(sizing, "_MOST_LANES", 1)
    monkeypatch.setattr(sizing, "compile_group", second_fails_once)
    assert_close(train(plan), train_alone(plan))
    assert not faults


def test_a_run_that_never_fits_is_a_plain_error(wide, monkeypatch, project):
    run_out_of_memory(monkeypatch, fitting=0)
    assert "train.batch_size" in project.search(code=2)
    assert {each.step for each in Checkpoints(project.workdir).records().values()} == {20}


def test_the_thread_that_feeds_the_device_neither_compiles_nor_initialises(wide, monkeypatch):
    threads = {}

    def watch(owner, name):
        function = getattr(owner, name)

        def watched(*arguments):
            threads.setdefault(name, set()).add(threading.get_ident())
            return function(*arguments)

        monkeypatch.setattr(owner, name, watched)

    for each in (programs, "compile_once"), (lanes, "initial_state"), (BinFitter, "edges"):
        watch(*each)
    watch(lanes, "stack_specs")
    pins = {"search.space.embedding": 2, "search.space.max_leaves": 4}
    train(plan_for({"model.name": "mlp_t_lr", **pins}))
    feeding = threads.pop("stack_specs")
    assert len(threads) == 3 and not feeding & set.union(*threads.values())


@pytest.mark.parametrize(
    ("platform", "capability", "lacking"),
    [
        ("gpu", "7.0", ["tf32", "bfloat16"]),
        ("gpu", "8.0", []),
        ("gpu", "10.0", []),
        ("gpu", "gfx90a", []),
        ("tpu", None, ["tf32"]),
    ],
)
def test_a_precision_that_the_device_lacks_is_refused(platform, capability, lacking):
    device = types.SimpleNamespace(
        platform=platform, compute_capability=capability, device_kind="card"
    )
    assert {"float32", "tf32", "bfloat16"} - set(devices.precisions(device)) == set(lacking)
    for precision in lacking:
        with pytest.raises(UserError, match=f"model.precision is {precision}.*card.*Use float32"):
            devices.check_precision(precision, device)


def test_that_refusal_comes_before_any_training(wide, monkeypatch, project):
    monkeypatch.setattr(devices, "precisions", lambda _: ("float32",))
    monkeypatch.delattr(sizing, "compile_joint")
    settings = {"model.precision": "bfloat16", "baselines": "ridge"}
    assert "Use float32" in project.search(settings, code=2)
    assert not Checkpoints(project.workdir).records()


@pytest.mark.parametrize(("precision", "asked"), [("tf32", "HIGH,"), ("bfloat16", "BF16_BF16_F32")])
@pytest.mark.parametrize("is_wide", [False, True])
def test_the_models_precision_never_reaches_a_penalty(monkeypatch, is_wide, precision, asked):
    def trace(function, static, shapes, **_):
        raise InterruptedError(str(jax.make_jaxpr(lambda *rest: function(*static, *rest))(*shapes)))

    monkeypatch.setattr(devices, "is_wide", lambda: is_wide)
    monkeypatch.setattr(programs, "compile_once", trace)
    with pytest.raises(InterruptedError) as traced:
        train(plan_for({"objectives": "dann", "model.precision": precision}))
    text = str(traced.value)
    products = [each.split("preferred")[0] for each in text.split("dot_general[")[1:]]
    # Three layers, each forwards and twice backwards. The gradient in the inputs may be left out.
    # On one core, each of DANN's players has a backward pass of its own.
    assert sum(asked in each for each in products) in ((8, 9) if is_wide else (15,))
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


def test_the_compilation_cache_goes_on_saving_after_a_kill_inside_an_entry(tmp_path):
    script = """
import sys, jax, numpy, wildtab_jax.core.devices
wildtab_jax.core.devices.cache_compilations()
jax.jit(lambda x: x + 1)(numpy.ones(int(sys.argv[1])))
"""

    def entries_after_compiling(size):
        environment = os.environ | {"WILDTAB_CACHE": str(tmp_path), "JAX_PLATFORMS": "cpu"}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        subprocess.run([sys.executable, "-c", script, str(size)], env=environment, check=True)
        return set(tmp_path.rglob("*-cache"))

    (first,) = entries_after_compiling(1)
    whole = first.read_bytes()
    first.write_bytes(whole[:50])
    assert entries_after_compiling(1) == {first}
    first.write_bytes(b"")
    assert entries_after_compiling(1) == {first} and first.stat().st_size > 50


def test_the_compilation_cache_keeps_what_was_used_last(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_CACHE_BYTES", 25)
    for name, times in {"old": (1, 1), "read again": (4, 1), "new": (3, 3), "next": (2, 2)}.items():
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, times)
    devices._prune(tmp_path)
    assert {each.name for each in tmp_path.iterdir()} == {"read again", "new"}


def test_a_cache_that_cannot_be_written_is_not_hidden(monkeypatch):
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    with warnings.catch_warnings(record=True) as shown:
        devices.cache_compilations()
        warnings.warn("Error writing persistent compilation cache entry", stacklevel=1)
    assert len(shown) == 1
