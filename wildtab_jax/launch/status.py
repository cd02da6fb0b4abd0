"""Which slices are done, running or failed.

Only the store knows what is done. The scheduler is asked merely which jobs are still alive.
"""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil
from rich.console import Console

from wildtab_jax.core.console import plain_table
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.files import atomic
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.store.study import stored_folds

FOLDER, JOB_NAME = "launch", "wildtab"
_FILE = "jobs.json"
_RETRY_SECONDS = (5, 30, 120)


class Job(NamedTuple):
    """One slice, as it was last submitted."""

    scheduler: str  # "slurm" or "local"
    id: str
    log: str
    runs: Sequence[Sequence]  # each is a fold, and then the fields of a RunId


class Status(NamedTuple):
    job: Job
    finished: int
    queue: str | None  # "running" or "queued", while the job is alive

    @property
    def state(self) -> str:
        return self.queue or ("done" if self.finished == len(self.job.runs) else "failed")


def write_jobs(workdir: Path, jobs: Sequence[Job]) -> None:
    with atomic(workdir / FOLDER / _FILE) as path:
        path.write_text(json.dumps([job._asdict() for job in jobs]))


def read_jobs(workdir: Path) -> list[Job]:
    path = workdir / FOLDER / _FILE
    return [Job(**each) for each in json.loads(path.read_text())] if path.exists() else []


def look_up(jobs: Sequence[Job], folds: Sequence[Checkpoints]) -> list[Status]:
    # In this order, since a job saves before it ends.
    queue = _slurm_queue() if any(job.scheduler == "slurm" for job in jobs) else {}
    alive = [queue.get(job.id) if job.scheduler == "slurm" else _local_state(job) for job in jobs]
    finished = {
        (fold, *run)
        for fold, each in enumerate(folds)
        for run, record in each.records().items()
        if record.finished
    }
    return [
        Status(job, sum(tuple(run) in finished for run in job.runs), state)
        for job, state in zip(jobs, alive, strict=True)
    ]


def print_status(console: Console, statuses: Sequence[Status]) -> None:
    table = plain_table(["slice", "state", "runs", "job"], numeric=("slice", "runs"))
    for index, each in enumerate(statuses):
        table.add_row(str(index), each.state, f"{each.finished}/{len(each.job.runs)}", each.job.id)
    lines = console.render_lines(table, pad=False)
    # Beside the table, where no long path is broken over lines.
    logs = ["log", "", *(each.job.log for each in statuses)]
    for line, log in zip(lines, logs, strict=True):
        console.print("".join(segment.text for segment in line), log, sep="  ")


def show_status(workdir: Path, console: Console) -> None:
    if not (jobs := read_jobs(workdir)):
        raise UserError(f"Nothing has been launched in {workdir}. wildtab report shows its runs.")
    print_status(console, look_up(jobs, list(map(Checkpoints, stored_folds(workdir)))))


def _slurm_queue() -> dict[str, str]:
    # A live job that is left out reads as failed. So none may be hidden by its partition, nor by
    # the user's own defaults for squeue.
    command = ["squeue", "--all", "--noheader", "--array", f"--name={JOB_NAME}", "--format=%i %T"]
    plain = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    for pause in (*_RETRY_SECONDS, 0):  # a busy controller times out now and then
        answer = subprocess.run(command, capture_output=True, text=True, check=False, env=plain)
        if not answer.returncode:
            break
        time.sleep(pause)
    else:
        raise OSError(f"squeue failed, though the jobs may be running: {answer.stderr.strip()}")
    states = dict(line.split() for line in answer.stdout.splitlines())
    return {job: "queued" if state == "PENDING" else "running" for job, state in states.items()}


def _local_state(job: Job) -> str | None:
    # The number may since have gone to another process.
    with contextlib.suppress(psutil.Error, ValueError):
        if str(Path(job.log).parent) in psutil.Process(int(job.id)).cmdline():
            return "running"
    return None
