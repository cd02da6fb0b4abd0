"""From a config to a planned search, which every command that trains or plans begins with."""

import importlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from wildtab_jax.config import Config, Estimator, keep_settings
from wildtab_jax.data.load import load_folds
from wildtab_jax.data.reading.typed import Frame
from wildtab_jax.store.study import any_study

if TYPE_CHECKING:
    from wildtab_jax.planning.search import Search


def prepare(
    config: Config,
    frame: Frame | None = None,
    workdir: Path | None = None,
    set_up: Callable[[], object] = bool,
) -> "Search":
    """Reads the data and plans the runs. A search begun in `workdir` keeps its first defaults.

    Args:
        set_up: Called before anything is compiled.
    """
    if begun := workdir and any_study(workdir):
        config = keep_settings(config, begun.kept, begun.shipped)
    with_cells = any(isinstance(each, Estimator) for each in config.own.values())
    # Importing JAX takes as long as reading a million rows, so one core does each.
    with ThreadPoolExecutor(1) as pool:
        checked = pool.submit(_check_methods, config)
        if config.data.name:  # a misspelt name should not wait for a download
            checked.result()
        datasets = load_folds(config.data, frame, with_cells)
        checked.result()
    set_up()
    from wildtab_jax.planning.search import check_schedules, make_search

    search = make_search(config, datasets)
    if not begun:
        check_schedules(search)
    return search


def _check_methods(config: Config) -> None:
    importlib.import_module("wildtab_jax.planning.methods").find_methods(config)
