"""The commands, as Python functions."""

from pathlib import Path

from wildtab_jax import workflow
from wildtab_jax.config import Config
from wildtab_jax.console import new_console
from wildtab_jax.plan import Plan
from wildtab_jax.report.preview import print_plan
from wildtab_jax.report.results import Results
from wildtab_jax.sweep.cost import describe_cost


def run(config: Config, workdir: Path) -> Results:
    """Trains the runs that the workdir is missing, then reports."""
    return workflow.complete(workflow.prepare(config), workdir, new_console())


def plan(config: Config) -> Plan:
    """Prints how the table was understood and what would be trained, without training."""
    planned, console = workflow.prepare(config), new_console()
    print_plan(console, planned)
    console.print(describe_cost(planned))
    return planned


def report(workdir: Path, selection: str | None = None, metric: str | None = None) -> Results:
    """Prints the results, and writes them to the workdir."""
    return workflow.report(workdir, new_console(), selection, metric)
