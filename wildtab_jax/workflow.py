"""A search from end to end: plan it, train it, and report on it."""

import threading
from pathlib import Path

from rich.console import Console

from wildtab_jax.config import Config
from wildtab_jax.data.load import load_dataset
from wildtab_jax.errors import unknown
from wildtab_jax.files import check_writable
from wildtab_jax.plan import Plan, make_plan, search_spaces
from wildtab_jax.records import RULES
from wildtab_jax.report.page import write_page
from wildtab_jax.report.results import Results, load_results, write_tables
from wildtab_jax.report.terminal import print_results
from wildtab_jax.sweep.run import Sweep


def prepare(config: Config) -> Plan:
    search_spaces(config)  # a misspelt name should not wait for a large table to load
    return make_plan(config, load_dataset(config.data))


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
    selection = selection or results.study.config["selection"]
    metric = metric or results.metrics[0]
    if selection not in RULES:
        raise unknown("selection rule", selection, RULES)
    if metric not in results.metrics:
        raise unknown("metric", metric, results.metrics)
    print_results(console, results, selection, metric)
    check_writable(workdir)
    write_tables(results, workdir, selection)
    write_page(results, workdir, selection, metric)
    console.print(f"\nThe report is {workdir / 'report.html'}, beside results.csv and runs.csv.")
    return results
