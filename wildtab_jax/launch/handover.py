"""The prepared data and the plan, on their way from the launcher to its jobs.

These files are pickles, for this launch alone. They are removed once the search is complete.
"""

from collections.abc import Sequence
from pathlib import Path

import cloudpickle
import joblib

from wildtab_jax.files import atomic, remove_folder
from wildtab_jax.plan import Plan

_FOLDER = "prepared"


def write_plans(folder: Path, plans: Sequence[Plan]) -> None:
    with atomic(folder / _FOLDER) as scratch:
        scratch.mkdir(mode=0o700)
        joblib.dump([plan.dataset for plan in plans], scratch / "data")
        # Only cloudpickle can carry functions that a config file defines.
        rest = [vars(plan) | {"dataset": None} for plan in plans]
        (scratch / "plans").write_bytes(cloudpickle.dumps(rest))


def read_plans(folder: Path) -> list[Plan]:
    rest = cloudpickle.loads((folder / _FOLDER / "plans").read_bytes())
    datasets = joblib.load(folder / _FOLDER / "data", mmap_mode="r")
    return [Plan(**fields | {"dataset": each}) for fields, each in zip(rest, datasets, strict=True)]


def discard(folder: Path) -> None:
    remove_folder(folder / _FOLDER)
