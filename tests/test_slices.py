import functools
import resource
import signal
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.kills import differences
from tests.helpers import plan_for
from wildtab_jax.objectives import OBJECTIVES
from wildtab_jax.store.checkpoints import Checkpoints

SETTINGS = {"objectives": "erm,irm", "baselines": "ridge", "search.draws": 3}


@functools.cache
def full_plan():
    everything = {"objectives": ",".join(OBJECTIVES), "search.draws": 20, "search.seeds": 3}
    return plan_for(everything | {"search.space.layers": None, "model.width": 64})


@given(count=st.integers(1, 12))
def test_slices_divide_the_search_into_equal_work(count):
    plan = full_plan()
    slices = plan.slices(count)
    assert sorted(run.id for each in slices for run in each) == sorted(r.id for r in plan.runs)
    work = [[plan.run_flops(plan.exact_program(run)) for run in each] for each in slices]
    assert max(map(sum, work)) - min(map(sum, work)) <= 2 * max(map(max, work))
    assert (
        sum(len({plan.method(run.id) for run in each}) for each in slices) < len(OBJECTIVES) + count
    )


def test_slices_of_any_number_and_order_add_up_to_the_whole_search(project):
    project.search(SETTINGS)
    whole, project.workdir = project.workdir, project.workdir.with_name("sliced")
    assert "Other slices have" in project.search(SETTINGS, "--slice=2/3")
    assert "already" in project.search(SETTINGS, "--slice=2/3")
    assert "Slice 500/999 is done" in project.search(SETTINGS, "--slice=500/999")
    project.search(SETTINGS, "--slice=1/2")
    assert not (project.workdir / "results.csv").exists()
    assert "The report is" in project.search(SETTINGS, "--slice=0/2")
    assert differences(whole, project.workdir) == []


@pytest.mark.parametrize("typed", ["3/3", "1", "-1/2", "a/b", "0/0"])
def test_a_wrong_slice_is_explained(project, typed):
    assert "I from 0 to N - 1" in project.search({}, f"--slice={typed}", code=2)


def test_a_failing_disk_is_named_and_costs_no_saved_run(project, caplog):
    project.search()
    before, larger = Checkpoints(project.workdir).records().keys(), {"search.draws": 60}
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))  # study.json fits; a shard not
    try:
        message = project.search(larger, code=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "checkpoints: File too large.\n" in message and "Traceback" not in caplog.text
    assert Checkpoints(project.workdir).records().keys() == before
    assert not list(project.workdir.rglob(".partial-*"))
    assert "Training 116 of 120" in project.search(larger)


def test_a_read_only_workdir_is_named_before_training(project, monkeypatch):
    def refuse(**_):  # permissions would not stop root
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    assert "Permission denied. Choose another --workdir" in project.search(code=2)


def test_a_flipped_bit_in_the_newest_shard_is_noticed_and_trained_again(project):
    project.search({"search.draws": 1})
    project.search()
    expected = project.read("runs.csv")
    newest = max(project.workdir.glob("checkpoints/finished-*"))
    chunk = newest / "scores/float64/c/0"
    content = bytearray(chunk.read_bytes())
    content[len(content) // 2] ^= 1
    chunk.write_bytes(content)
    assert "Training 2 of 4" in project.search()
    assert project.read("runs.csv").equals(expected)
