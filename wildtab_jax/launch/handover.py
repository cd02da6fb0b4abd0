"""The prepared data and the plan, on their way from the launcher to its jobs.

These files are pickles, for this launch alone. They are removed once the search is complete.
"""

import dataclasses
from pathlib import Path

import cloudpickle
import joblib

from wildtab_jax.files import atomic, remove_folder
from wildtab_jax.plan import Plan

_FOLDER = "prepared"


def write_plan(folder: Path, plan: Plan) -> None:
    with atomic(folder / _FOLDER) as scratch:
        scratch.mkdir(mode=0o700)
        joblib.dump(plan.dataset, scratch / "data")
        # Only cloudpickle can carry functions that a config file defines.
        (scratch / "plan").write_bytes(cloudpickle.dumps(vars(plan) | {"dataset": None}))


def read_plan(folder: Path) -> Plan:
    plan = Plan(**cloudpickle.loads((folder / _FOLDER / "plan").read_bytes()))
    return dataclasses.replace(plan, dataset=joblib.load(folder / _FOLDER / "data", "r"))


def discard(folder: Path) -> None:
    remove_folder(folder / _FOLDER)
