"""`wildtab fit`: from a table to the best model that the budget allows, as an export."""

import dataclasses
import importlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from wildtab_jax.config import Config
from wildtab_jax.core.console import progress_bar
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.files import atomic, check_new_folder
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.data.load import load_whole
from wildtab_jax.data.reading.typed import Frame

if TYPE_CHECKING:
    from wildtab_jax.predict.predictor import Predictor

LEAST_SECONDS, MOST_SECONDS = 5, 86_400
# Of a budget, these seconds and this share are kept for calibrating, and for the page.
_FINISHING_SECONDS, _PAGE_SECONDS, _CELL_SECONDS, _SPARE = 1.0, 2.0, 2e-8, 0.05


def fit(
    config: Config,
    frame: Frame | None,
    output: Path | None,
    console: Console,
    seconds: float | None = None,
    started: float | None = None,
    set_up: Callable[[], object] = bool,
) -> "Predictor":
    """Trains on every row, and writes an export with its page if there is an `output`.

    Args:
        started: When the `seconds` began, by `time.monotonic`. By default, now.
        set_up: Called before anything is compiled.
    """
    began, used = time.monotonic(), time.process_time()
    if seconds is not None and not LEAST_SECONDS <= seconds <= MOST_SECONDS:
        raise UserError(f"seconds must be from {LEAST_SECONDS} to {MOST_SECONDS:,}, got {seconds}.")
    if output:
        check_new_folder(output)
    # Importing JAX takes as long as reading a million rows, so one core does each.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(importlib.import_module, "wildtab_jax.recipe.build")
        dataset = load_whole(config.data, frame)
    set_up()
    deadline = None
    if seconds:
        # On a busy machine, what follows the deadline will be slowed as the reading was.
        slowness = (time.monotonic() - began + 0.5) / (time.process_time() - used + 0.5)
        finishing = _FINISHING_SECONDS + _PAGE_SECONDS * bool(output)
        finishing += _CELL_SECONDS * dataset.splits["train"].inputs.size
        deadline = (started or began) + (1 - _SPARE) * seconds - finishing * max(slowness, 1)
    return fit_dataset(dataset, config, output, console, deadline)


def fit_dataset(
    dataset: Dataset,
    config: Config,
    output: Path | None,
    console: Console,
    deadline: float | None = None,
    share: float = 1.0,
) -> "Predictor":
    """Without a `deadline`, the recipe gets this `share` of the usual work for the table."""
    from wildtab_jax.commands.diagnose import diagnose_folds, with_profile
    from wildtab_jax.predict.folder import write_predictor
    from wildtab_jax.recipe.budget import Budget
    from wildtab_jax.recipe.build import build
    from wildtab_jax.report import fit as report

    rows = len(dataset.splits["train"].rows)
    for note in dataset.notes:
        console.print(note)
    console.print(f"Fitting {dataset.target.name!r} on {rows:,} rows.")
    budget = Budget.until(deadline, rows) if deadline else Budget.usual(rows, share)
    with progress_bar(console, "fitting") as show:
        built = build(dataset, config, dataclasses.replace(budget, show=show))
    predictor = with_profile(built.predictor, dataset, config, built.held_out)
    report.print_summary(predictor, console)
    if output:
        with atomic(output.resolve()) as scratch:
            write_predictor(scratch, predictor)
            diagnosis = diagnose_folds(predictor, dataset, built.held_out)
            report.write_page(predictor, dataset, diagnosis, scratch)
        console.print(f"\nWrote {output}. Its page is {output / 'report.html'}.")
    return predictor
