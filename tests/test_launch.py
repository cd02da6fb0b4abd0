"""Real jobs: local processes, and with `.ci/with-slurm pytest -m slurm` a real Slurm."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from experiments.kills import differences
from tests.helpers import flags
from wildtab_jax.core.errors import UserError
from wildtab_jax.launch import status, submit
from wildtab_jax.launch.task import SliceTask
from wildtab_jax.store.checkpoints import Checkpoints

LONG = {"train.steps": 150_000, "train.evaluations": 50, "search.draws": 2}


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setitem(submit.POLL_SECONDS, "slurm", 0.5)


def launch(project, settings, *more, code=0):
    return project.command(
        "launch", *flags(project.table, project.workdir, settings), "--slices=2", *more, code=code
    )


def wait_until(condition, pause=0.05):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause)


def has_logged(job, text):
    return Path(job.log).exists() and text in Path(job.log).read_text()


def once_training(actions):
    """Takes pairs of a job and what to do to it."""

    def act():
        for pair in [pair for pair in actions if has_logged(pair[0], "Estimated time")]:
            actions.remove(pair)
            pair[1]()
        return not actions

    wait_until(act)


def send(job, number):
    return job, lambda: psutil.Process(int(job.id)).children()[0].send_signal(number)


def states(project):
    jobs = status.read_jobs(project.workdir)
    return [each.state for each in status.look_up(jobs, [Checkpoints(project.workdir)])]


def test_local_jobs_survive_a_preemption_and_a_kill(project):
    project.search(LONG)
    whole, project.workdir = project.workdir, project.workdir.with_name("my runs [1]")
    launch(project, LONG, "--local", "--no-wait")
    preempted, killed = status.read_jobs(project.workdir)
    once_training([send(preempted, signal.SIGUSR2), send(killed, signal.SIGKILL)])
    assert "other slices" in launch(project, LONG, "--local", "--slices=3", code=2)
    wait_until(lambda: has_logged(preempted, "Requeued"))
    wait_until(lambda: states(project)[1] == "failed")
    assert killed.log in project.command("status", f"--workdir={project.workdir}")

    assert "The report is" in launch(project, LONG, "--local")
    first, second = status.read_jobs(project.workdir)
    assert (first.id == preempted.id, second.id == killed.id) == (True, False)
    assert differences(whole, project.workdir) == []
    assert not list(project.workdir.rglob("prepared"))


def test_mistakes_are_found_before_any_job_starts(project):
    assert "--partition is for Slurm" in launch(project, {}, "--local", "--partition=gpu", code=2)
    assert "H:MM:SS" in launch(project, {}, "--time=2h", code=2)
    assert "number of runs" in launch(project, {"search.draws": 1, "search.seeds": 1}, code=2)
    assert "Nothing has been launched" in project.command(
        "status", f"--workdir={project.workdir}", code=2
    )


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def kill_task(job):
    """As the kernel does when memory runs out. scancel would send SIGTERM first."""
    for process in psutil.process_iter(["cmdline", "name"]):
        is_ours = str(Path(job.log).parent) in (process.info["cmdline"] or ())
        is_task = is_ours and process.info["name"].startswith("python")
        if is_task and job.id.endswith("_" + process.environ()["SLURM_ARRAY_TASK_ID"]):
            process.kill()


@pytest.mark.slurm
def test_a_slurm_array_survives_a_preemption_and_a_killed_task(project):
    project.search(LONG)
    whole, project.workdir = project.workdir, project.workdir.with_name("my runs [1]")
    asked = "--partition=other", "--cpus=2", "--memory=3", "--time=1:30:00"
    launch(project, LONG, *asked, "--no-wait")
    preempted, killed = status.read_jobs(project.workdir)
    assert slurm("squeue", "-hr", "-j", killed.id, "-o", "%P %C %m %l") == "other 2 3G 1:30:00\n"
    once_training(
        [
            (preempted, lambda: slurm("scancel", "--signal=USR2", preempted.id)),
            (killed, lambda: kill_task(killed)),
        ]
    )
    wait_until(lambda: states(project) == ["queued", "failed"])
    assert any(each.step for each in Checkpoints(project.workdir).records().values())
    slurm("scontrol", "update", f"JobId={preempted.id}", "StartTime=now")  # not in two minutes

    assert "The report is" in launch(project, LONG, *asked)
    assert status.read_jobs(project.workdir)[0].id == preempted.id
    assert differences(whole, project.workdir) == []


@pytest.mark.slurm
def test_a_slice_saves_and_is_requeued_at_a_real_time_limit(project):
    launch(project, LONG | {"train.steps": 10**8}, "--slices=1", "--time=1", "--no-wait")
    (job,) = status.read_jobs(project.workdir)
    try:
        wait_until(lambda: has_logged(job, "Requeued") or states(project) == ["failed"], pause=1)
        assert has_logged(job, "this job is timed-out")
        wait_until(lambda: states(project) != ["running"])
        assert states(project) == ["queued"]
        assert any(each.step for each in Checkpoints(project.workdir).records().values())
    finally:
        slurm("scancel", job.id)


@pytest.mark.slurm
def test_jobs_that_squeue_would_leave_out_are_not_taken_for_failed(project, monkeypatch, tmp_path):
    # Root sees hidden partitions unasked, so squeue runs as an ordinary user.
    squeue = tmp_path / "squeue"
    squeue.write_text(f'#!/bin/sh\nexec setpriv --reuid=nobody {shutil.which("squeue")} "$@"\n')
    squeue.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    launch(project, {}, "--partition=unlisted", "--no-wait")
    jobs = status.read_jobs(project.workdir)
    try:
        assert "unlisted" not in slurm("squeue", "--format=%P")
        monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
        assert states(project) == ["queued", "queued"]
        launch(project, {}, "--partition=unlisted", "--no-wait")
        assert status.read_jobs(project.workdir) == jobs
        assert len(list(project.workdir.rglob("prepared"))) == 1
    finally:
        slurm("scancel", *(job.id for job in jobs))


@pytest.mark.slurm
@pytest.mark.parametrize("flag", ["--partition=absent", "--gpus=1"])
def test_what_slurm_cannot_give_is_a_plain_error(project, flag):
    assert "Slurm refused" in launch(project, {}, flag, code=2)


@pytest.mark.parametrize(
    ("given", "gpus", "visible", "share"),
    [
        (None, None, [None, None], "0.3750"),
        ("GPU-aaaa,3", None, ["GPU-aaaa,3", "GPU-aaaa,3"], "0.3750"),
        ("GPU-aaaa,3", 1, ["GPU-aaaa", "3"], None),
        (None, 2, ["0,1", "2,3"], None),
        (None, 0, ["", ""], None),
    ],
)
def test_local_slices_see_the_gpus_that_they_were_given(
    tmp_path, monkeypatch, given, gpus, visible, share
):
    names = "CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_MEM_FRACTION"
    for name in names:
        monkeypatch.delenv(name, raising=False)
    if given:
        monkeypatch.setenv(names[0], given)

    class Reporting(SliceTask):
        def _train(self, stop):
            (self.workdir / str(self.part[0])).write_text(repr([os.getenv(n) for n in names]))

    tasks = [Reporting(tmp_path, tmp_path, (index, 2), []) for index in range(2)]
    submit._to_this_machine(tasks, tmp_path, submit.Resources(local=True, gpus=gpus))
    for index, own in enumerate(visible):
        path = tmp_path / str(index)
        wait_until(lambda path=path: path.exists() and path.read_text())
        assert path.read_text() == repr([own, share])


def test_local_slices_take_no_gpu_that_they_were_not_given(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-aaaa,3")
    with pytest.raises(UserError, match="need 3 GPUs"):
        submit._gpu_environments(3, 1)
