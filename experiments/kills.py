"""Kills concurrent slices at random moments, and compares the outcome with an unbroken search.

    python -m experiments.kills runs/kills

Two slices run at a time, of a number that keeps changing, and sometimes the same one twice. They
save without pause, so that most signals land in a save.
"""

import argparse
import random
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wildtab_jax.core.records import RunId
from wildtab_jax.store.checkpoints import Checkpoints

SEARCH = (
    "--config=configs/flights.py",
    "--config.objectives=erm,group_dro,dann",
    "--config.search.draws=4",
    "--config.search.space.layers=2",
    "--config.train.steps=60000",
)
_SIGNALS = (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL)
_EAGER = """
import sys, wildtab_jax.main, wildtab_jax.sweep.run as sweep
sweep.SAVE_SECONDS, sweep.MAX_SAVING_SHARE = 0, 1
sys.exit(wildtab_jax.main.main())
"""


def harass(search: Sequence[str], workdir: Path, kills: int, patience: float) -> int:
    """Returns how many signals landed, which is fewer than `kills` only if the search ended.

    Raises `RuntimeError` if a slice fails by itself, or if any saved step goes missing.
    """
    chance, landed, saved = random.Random(0), 0, _saved_steps(workdir)

    def start() -> subprocess.Popen:
        count = chance.randint(1, 3)
        part = f"--slice={chance.randrange(count)}/{count}"
        command = [sys.executable, "-u", "-c", _EAGER, *search, f"--workdir={workdir}", part]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    processes = [start(), start()]
    try:
        while landed < kills and not (workdir / "results.csv").exists():
            victim = processes.pop(0)
            _wait_for_a_save(victim, workdir)
            time.sleep(chance.uniform(0, patience))
            number = _SIGNALS[landed % len(_SIGNALS)]
            victim.send_signal(number)
            _, errors = victim.communicate()
            if victim.returncode not in (0, 130, -number) or "Traceback" in errors:
                raise RuntimeError(f"A slice failed:\n{errors}")
            landed += victim.returncode != 0
            before, saved = saved, _saved_steps(workdir)
            if lost := [run for run in before if saved.get(run, 0) < before[run]]:
                raise RuntimeError(f"Saved work was lost, of {lost}")
            if landed + len(processes) < kills:
                processes.append(start())
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    return landed


def differences(first: Path, second: Path) -> list[str]:
    """The tables and the weights in which two workdirs differ, by so much as a bit."""
    tables = ["results.csv", "runs.csv"]
    found = [name for name in tables if (first / name).read_bytes() != (second / name).read_bytes()]
    ours, theirs = (each.snapshots(each.records()) for each in map(Checkpoints, (first, second)))
    for run, snapshot in ours.items():
        for evaluation, weights in snapshot.weights.items():
            other = theirs[run].weights[evaluation]
            found += [
                f"{run} {key}" for key in weights if not np.array_equal(weights[key], other[key])
            ]
    return found


def _wait_for_a_save(process: subprocess.Popen, workdir: Path) -> None:
    """Returns at the first save, by any slice, after this one has begun to train or has ended."""
    any(line.startswith("Estimated time") for line in process.stdout or ())
    shards = set(workdir.glob("checkpoints/[fr]*"))
    while process.poll() is None and set(workdir.glob("checkpoints/[fr]*")) == shards:
        time.sleep(0.02)


def _saved_steps(workdir: Path) -> dict[RunId, int]:
    return {run: each.step + each.finished for run, each in Checkpoints(workdir).records().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a new one, for the two workdirs")
    parser.add_argument("--kills", type=int, default=50)
    args = parser.parse_args()
    unbroken, broken = args.folder / "unbroken", args.folder / "broken"
    landed = harass(SEARCH, broken, args.kills, patience=1)
    for workdir in (broken, unbroken):
        command = [sys.executable, "-m", "wildtab_jax.main", *SEARCH, f"--workdir={workdir}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    found = differences(unbroken, broken)
    print(f"After {landed} kills, {len(found)} tables or arrays differ.", *found, sep="\n")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
