"""The prepared data and the config, on their way from the launcher to its jobs.

These files are pickles, for this launch alone. They are removed once the search is complete.
"""

from pathlib import Path

import cloudpickle
import joblib

from wildtab_jax.core.files import atomic, remove_folder
from wildtab_jax.planning.search import Search, make_search

_FOLDER = "prepared"


def write_search(folder: Path, search: Search) -> None:
    with atomic(folder / _FOLDER) as scratch:
        scratch.mkdir(mode=0o700)
        joblib.dump([plan.dataset for plan in search.plans], scratch / "data")
        # Only cloudpickle can carry functions that a config file defines.
        (scratch / "config").write_bytes(cloudpickle.dumps(search.latest.config))


def read_search(folder: Path) -> Search:
    """It is planned afresh, since the user's modules may have changed while the job was queued."""
    config = cloudpickle.loads((folder / _FOLDER / "config").read_bytes())
    datasets = joblib.load(folder / _FOLDER / "data", mmap_mode="r")
    return make_search(config, datasets)


def discard(folder: Path) -> None:
    remove_folder(folder / _FOLDER)
