"""Submitting the slices through submitit, and following them to their end."""

import dataclasses
import os
import shutil
import sys
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

import psutil
import submitit
from filelock import FileLock
from rich.console import Console

from wildtab_jax.commands.search import complete, open_sweeps
from wildtab_jax.core.devices import JAX_MEMORY_SHARE
from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.launch import handover, status
from wildtab_jax.launch.status import Job, Status
from wildtab_jax.launch.task import SliceTask
from wildtab_jax.planning.search import Search
from wildtab_jax.sweep.cost import BASE_BYTES
from wildtab_jax.sweep.run import Sweep

POLL_SECONDS = {"slurm": 10.0, "local": 1.0}
_SLURM_MINUTES, _SLURM_CPUS, _LOCAL_MINUTES = 240, 4, 10**7
_WARNING_SECONDS = 90  # before the time limit
_MAX_TIMEOUTS = 100
_VISIBLE, _MEMORY_SHARE = "CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_MEM_FRACTION"


@dataclasses.dataclass(frozen=True)
class Resources:
    """What each slice asks for. Whatever is None is left to the cluster, or to our defaults."""

    local: bool = False
    partition: str | None = None
    account: str | None = None
    gpus: int | None = None
    cpus: int | None = None
    memory: int | None = None  # GB
    minutes: int | None = None

    @property
    def scheduler(self) -> str:
        return "slurm" if shutil.which("sbatch") and not self.local else "local"

    def check(self, slices: int) -> None:
        if self.scheduler == "slurm":
            return
        for name in ("partition", "account", "cpus", "memory"):
            if getattr(self, name):
                cause = "--local is set" if self.local else "sbatch is not on the PATH"
                raise UserError(f"--{name} is for Slurm, but {cause}.")
        if slices > (most := int(psutil.virtual_memory().total // BASE_BYTES)):
            raise UserError(f"This machine has memory for at most --slices={most}.")


def launch(
    search: Search,
    workdir: Path,
    slices: int,
    resources: Resources,
    console: Console,
    wait: bool,
) -> None:
    """Submits the slices that are neither done nor alive. With `wait`, follows them and reports."""
    workdir = workdir.resolve()
    if set(str(workdir)) & set("%\\\n"):
        raise UserError(
            f"Jobs cannot log under {workdir}: it has % or \\. Choose another --workdir."
        )
    if slices > len(search.latest.runs):
        raise UserError(
            f"--slices must be at most the number of runs, {len(search.latest.runs):,}."
        )
    sweeps = open_sweeps(search, workdir)
    (workdir / status.FOLDER).mkdir(exist_ok=True)
    with FileLock(workdir / status.FOLDER / ".lock"):
        jobs = _submit_missing(sweeps, workdir, slices, resources)
    shown = None
    while True:
        statuses = status.look_up(jobs, [sweep.checkpoints for sweep in sweeps])
        if shown != (shown := [each.state for each in statuses]):
            status.print_status(console, statuses)
            console.print()
        if not wait or not any(each.queue for each in statuses):
            break
        time.sleep(POLL_SECONDS[resources.scheduler])
    if any(each.queue for each in statuses):
        console.print("wildtab status follows them. The last to end writes the report.")
        return
    if failed := [str(index) for index, state in enumerate(shown) if state == "failed"]:
        raise OSError(
            f"{len(failed)} of {slices} slices failed: {', '.join(failed)}. Their logs say why.\n"
            "Run the same command again to resume just those."
        )
    for folder in (workdir / status.FOLDER).glob("*/"):
        handover.discard(folder)
    complete(search, workdir, console)


def _submit_missing(
    sweeps: Sequence[Sweep], workdir: Path, slices: int, resources: Resources
) -> list[Job]:
    plans, folds = [each.plan for each in sweeps], [each.checkpoints for each in sweeps]
    shares = [plan.slices(slices) for plan in plans]
    jobs = [
        Job("none", "-", "-", [[fold, *run.id] for fold, own in enumerate(share) for run in own])
        for share in zip(*shares, strict=True)
    ]
    earlier = status.look_up(status.read_jobs(workdir), folds)
    if [each.job.runs for each in earlier] == [job.runs for job in jobs]:
        jobs = [each.job for each in earlier]
    elif alive := [each.job.id for each in earlier if each.queue]:
        raise UserError(
            f"Jobs with other slices are at work in {workdir}: {listing(alive, 5)}.\n"
            "Wait for them, or cancel them. Their work is kept."
        )
    statuses = status.look_up(jobs, folds)
    _discard_unused(workdir, earlier)
    if wanted := [index for index, each in enumerate(statuses) if each.state == "failed"]:
        folder = workdir / status.FOLDER / f"{time.strftime('%Y%m%d')}-{uuid.uuid4().hex[:6]}"
        folder.mkdir()
        handover.write_search(folder, Search(tuple(plans)))
        tasks = [SliceTask(workdir, folder, (each, slices), sys.path) for each in wanted]
        submit = _to_slurm if resources.scheduler == "slurm" else _to_this_machine
        for index, job in zip(wanted, submit(tasks, folder, resources), strict=True):
            log = str(job.paths.stdout)
            jobs[index] = Job(resources.scheduler, job.job_id, log, jobs[index].runs)
    status.write_jobs(workdir, jobs)
    return jobs


def _discard_unused(workdir: Path, statuses: Sequence[Status]) -> None:
    in_use = {Path(each.job.log).parent for each in statuses if each.queue}
    for folder in set((workdir / status.FOLDER).glob("*/")) - in_use:
        handover.discard(folder)


def _to_slurm(tasks: Sequence[SliceTask], folder: Path, resources: Resources) -> list:
    minutes = resources.minutes or _SLURM_MINUTES
    executor = submitit.SlurmExecutor(folder, max_num_timeout=_MAX_TIMEOUTS)
    executor.update_parameters(
        job_name=status.JOB_NAME,
        partition=resources.partition,
        account=resources.account,
        gpus_per_node=resources.gpus or None,
        cpus_per_task=resources.cpus or _SLURM_CPUS,
        mem=resources.memory and f"{resources.memory}G",
        time=minutes,
        signal_delay_s=min(_WARNING_SECONDS, 10 * minutes),
        ntasks_per_node=1,
        # Slurm 22.05 stopped passing this on to srun.
        srun_args=[f"--cpus-per-task={resources.cpus or _SLURM_CPUS}"],
        wckey=None,
        # A cluster with JobRequeue=0 would otherwise refuse a slice that asks to go on.
        additional_parameters={"requeue": True},
        stderr_to_stdout=True,
    )
    try:
        return executor.submit_array(tasks)
    except submitit.core.utils.FailedJobError as error:
        raise UserError(
            f"Slurm refused the jobs: {str(error).strip()}\n"
            "Check --partition, --account, --gpus, --cpus, --memory and --time."
        ) from error


def _to_this_machine(tasks: Sequence[SliceTask], folder: Path, resources: Resources) -> list:
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    environments, jobs = _gpu_environments(tasks[0].part[1], resources.gpus), []
    for position, task in enumerate(tasks):
        executor = submitit.LocalExecutor(folder, max_num_timeout=_MAX_TIMEOUTS)
        executor.update_parameters(
            timeout_min=resources.minutes or _LOCAL_MINUTES, stderr_to_stdout=True
        )
        own = cores[position :: len(tasks)] if len(cores) >= len(tasks) else ()
        placed = dataclasses.replace(task, cores=own, environment=environments[task.part[0]])
        jobs.append(executor.submit(placed))
    return jobs


def _gpu_environments(slices: int, each: int | None) -> list[dict[str, str | None]]:
    """The variables that give each local slice `each` GPUs, or else a share of them all."""
    if each is not None:
        gpus = _visible_gpus(slices * each)
        return [{_VISIBLE: ",".join(gpus[index * each :][:each])} for index in range(slices)]
    # submitit hides every GPU, and the first slice to start would take most of their memory.
    shared = {_VISIBLE: os.environ.get(_VISIBLE)}
    if not os.environ.keys() & {_MEMORY_SHARE, "XLA_CLIENT_MEM_FRACTION"}:
        shared[_MEMORY_SHARE] = f"{JAX_MEMORY_SHARE / slices:.4f}"
    return [shared] * slices


def _visible_gpus(count: int) -> list[str]:
    """Of those that this process was given, so that no slice takes someone else's."""
    given = os.environ.get(_VISIBLE)
    gpus = list(map(str, range(count))) if given is None else given.replace(",", " ").split()
    if len(gpus) < count:
        raise UserError(f"--slices and --gpus need {count} GPUs, but CUDA_VISIBLE_DEVICES={given}.")
    return gpus
