"""The commands, as Python functions."""

from pathlib import Path

from rich.console import Console

from wildtab_jax.config import Config
from wildtab_jax.data.load import load_dataset
from wildtab_jax.errors import unknown
from wildtab_jax.plan import Plan, make_plan, search_spaces
from wildtab_jax.records import RULES
from wildtab_jax.report.page import write_page
from wildtab_jax.report.preview import print_plan
from wildtab_jax.report.results import Results, load_results, write_tables
from wildtab_jax.report.terminal import print_results
from wildtab_jax.sweep.cost import describe_cost
from wildtab_jax.sweep.run import run_sweep


def run(config: Config, workdir: Path) -> Results:
    """Trains the runs that the workdir is missing, then reports."""
    planned, console = _prepare(config), _console()
    for note in planned.notes:
        console.print(note)
    run_sweep(planned, workdir, console)
    return report(workdir, config.selection)


def plan(config: Config) -> Plan:
    """Prints how the table was understood and what would be trained, without training."""
    planned, console = _prepare(config), _console()
    print_plan(console, planned)
    console.print(describe_cost(planned))
    return planned


def report(workdir: Path, selection: str | None = None, metric: str | None = None) -> Results:
    """Prints the results, and writes them to the workdir."""
    results = load_results(workdir)
    selection = selection or results.study.config["selection"]
    metric = metric or results.metrics[0]
    if selection not in RULES:
        raise unknown("selection rule", selection, RULES)
    if metric not in results.metrics:
        raise unknown("metric", metric, results.metrics)
    write_tables(results, workdir, selection)
    console = _console()
    print_results(console, results, selection, metric)
    write_page(results, workdir, selection, metric)
    console.print(f"\nThe report is {workdir / 'report.html'}, beside results.csv and runs.csv.")
    return results


def _prepare(config: Config) -> Plan:
    search_spaces(config)  # a misspelt name should not wait for a large table to load
    return make_plan(config, load_dataset(config.data))


def _console() -> Console:
    # Users' names and paths are text, never markup.
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
