"""Real jobs: local processes, and with `.ci/with-slurm pytest -m slurm` a real Slurm."""

import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from experiments.kills import differences
from tests.helpers import flags
from wildtab_jax.errors import UserError
from wildtab_jax.launch import status, submit
from wildtab_jax.store.checkpoints import Checkpoints

LONG = {"train.steps": 150_000, "train.evaluations": 50, "search.draws": 2}


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setitem(submit.POLL_SECONDS, "slurm", 0.5)


def launch(project, settings, *more, code=0):
    return project.command(
        "launch", *flags(project.table, project.workdir, settings), "--slices=2", *more, code=code
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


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
@pytest.mark.parametrize("flag", ["--partition=absent", "--gpus=1"])
def test_what_slurm_cannot_give_is_a_plain_error(project, flag):
    assert "Slurm refused" in launch(project, {}, flag, code=2)


def test_local_slices_share_out_only_the_gpus_that_they_were_given(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-aaaa,3")
    assert submit._visible_gpus(2) == ["GPU-aaaa", "3"]
    with pytest.raises(UserError, match="need 3 GPUs"):
        submit._visible_gpus(3)
