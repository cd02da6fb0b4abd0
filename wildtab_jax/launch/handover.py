"""The prepared data and the config, on their way from the launcher to its jobs.

These files are pickles, for this launch alone. They are removed once the search is complete.
"""

from collections.abc import Sequence
from pathlib import Path

import cloudpickle
import joblib

from wildtab_jax.files import atomic, remove_folder
from wildtab_jax.plan import Plan, make_plan

_FOLDER = "prepared"


def write_plans(folder: Path, plans: Sequence[Plan]) -> None:
    with atomic(folder / _FOLDER) as scratch:
        scratch.mkdir(mode=0o700)
        joblib.dump([plan.dataset for plan in plans], scratch / "data")
        # Only cloudpickle can carry functions that a config file defines.
        (scratch / "config").write_bytes(cloudpickle.dumps(plans[0].config))


def read_plans(folder: Path) -> list[Plan]:
    """They are made afresh, since the user's modules may have changed while the job was queued."""
    config = cloudpickle.loads((folder / _FOLDER / "config").read_bytes())
    datasets = joblib.load(folder / _FOLDER / "data", mmap_mode="r")
    return [make_plan(config, dataset) for dataset in datasets]


def discard(folder: Path) -> None:
    remove_folder(folder / _FOLDER)
