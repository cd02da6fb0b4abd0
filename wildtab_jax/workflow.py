"""A search from end to end: plan it, train it, and report on it."""

import threading
from pathlib import Path

import pandas as pd
from rich.console import Console

from wildtab_jax.config import Config
from wildtab_jax.data.load import load_dataset
from wildtab_jax.files import check_writable
from wildtab_jax.methods import find_methods
from wildtab_jax.plan import Plan, make_plan
from wildtab_jax.report.page import write_page
from wildtab_jax.report.preview import print_plan
from wildtab_jax.report.results import Results, load_results, write_tables
from wildtab_jax.report.terminal import print_results
from wildtab_jax.sweep.cost import describe_cost
from wildtab_jax.sweep.run import Sweep


def prepare(config: Config, frame: pd.DataFrame | None = None) -> Plan:
    find_methods(config)  # a misspelt name should not wait for a large table to load
    return make_plan(config, load_dataset(config.data, frame))


def preview(plan: Plan, console: Console) -> None:
    print_plan(console, plan)
    console.print(describe_cost(plan))


def complete(plan: Plan, workdir: Path, console: Console) -> Results:
    """Trains whatever the search is missing, and reports on it."""
    _train(plan, workdir, console, (0, 1), threading.Event())
    return report(workdir, console)


def train_slice(
    plan: Plan, workdir: Path, console: Console, part: tuple[int, int], stop: threading.Event
) -> None:
    """Trains what one slice is missing. Whichever finds the search complete reports on it."""
    if missing := _train(plan, workdir, console, part, stop).missing(plan.runs):
        console.print(
            "Slice {}/{} is done. ".format(*part)
            + f"Other slices have {len(missing):,} runs to go, and the last will write the report."
        )
    else:
        report(workdir, console)


def _train(
    plan: Plan, workdir: Path, console: Console, part: tuple[int, int], stop: threading.Event
) -> Sweep:
    for note in plan.notes:
        console.print(note)
    sweep = Sweep(plan, workdir)
    sweep.train(plan.slice(*part), console, stop)
    return sweep


def report(
    workdir: Path, console: Console, selection: str | None = None, metric: str | None = None
) -> Results:
    results = load_results(workdir)
    selection, metric = results.view(selection, metric)
    print_results(console, results, selection, metric)
    check_writable(workdir)
    write_tables(results, workdir, selection)
    write_page(results, workdir, selection, metric)
    console.print(f"\nThe report is {workdir / 'report.html'}, beside results.csv and runs.csv.")
    return results
