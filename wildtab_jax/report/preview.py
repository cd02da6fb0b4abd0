"""What `wildtab plan` shows: how the table was understood, and what would be trained."""

import math
from collections import Counter

from rich.console import Console

from wildtab_jax.core.console import plain_table
from wildtab_jax.core.errors import listing
from wildtab_jax.core.metrics import ESTIMATES
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.data.encoding.calendar import Calendar, Gap
from wildtab_jax.data.encoding.columns import Encoding
from wildtab_jax.data.encoding.inputs import Category, Ignored, Number
from wildtab_jax.planning.search import Search
from wildtab_jax.trainer.sampling import batch_shape

_COLUMNS_LISTED = 500


def print_search(console: Console, search: Search) -> None:
    """The columns and runs are shown for the latest fold."""
    plans, plan, config = search.plans, search.latest, search.latest.config
    _print_columns(console, plan.dataset)
    for fold, each in enumerate(plans):
        heading = f"fold {fold}" if len(plans) > 1 else "split"
        columns = [heading, "rows", "domains", "sources", "from", "to"]
        table = plain_table(columns, numeric=("rows", "domains"))
        for name, split in each.dataset.splits.items():
            sizes = f"{len(split.rows):,}", f"{len(split.domains.categories):,}"
            table.add_row(name, *sizes, listing(split.sources, 3), *split.period)
        console.print(table, "", sep="\n")

    for note in search.notes:
        console.print(note)
    asked = plan.draws
    by_draws = {draws: [name for name in asked if asked[name] == draws] for draws in asked.values()}
    budgets = "; ".join(
        f"{draws} draw{'s' * (draws > 1)} of {', '.join(names)}"
        for draws, names in by_draws.items()
    )
    domains = len(plan.dataset.splits["train"].domains.categories)
    rows = math.prod(batch_shape(config.train.batch_size, domains))
    each_fold = f" in each of {len(plans)} folds" if len(plans) > 1 else ""
    console.print(
        f"\n{len(plan.runs):,} runs{each_fold}, over {config.search.seeds} seeds: {budgets}.\n"
        f"Model: {config.model.name} of width {plan.methods.network.width}, "
        f"on {plan.inputs:,} inputs.\n"
        f"Training: {plan.steps:,} steps of {rows} rows, "
        f"with {len(plan.evaluations)} evaluations.\n"
        f"Runs are chosen by {plan.metric.title}, and predict the {ESTIMATES[plan.loss]}."
    )


def _print_columns(console: Console, dataset: Dataset) -> None:
    table = plain_table(["column", "role", "type"])
    for name, role, kind in dataset.roles:
        table.add_row(repr(name), role, kind)
    columns = sorted(dataset.columns, key=lambda each: isinstance(each, Ignored))
    for each in columns[:_COLUMNS_LISTED]:
        if isinstance(each, Ignored):
            is_used = any(other.column == each.column for other in dataset.context)
            why = "labels, for recommended alone" if is_used else each.reason
            table.add_row(repr(each.column), "input" if is_used else "not used", why)
        else:
            table.add_row(repr(each.column), "input", _describe(each))
    if rest := Counter(type(each).__name__.lower() for each in columns[_COLUMNS_LISTED:]):
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in rest.items())
        table.add_row(f"and {rest.total():,} more", "", kinds)
    console.print(table, "", sep="\n")


def _describe(encoding: Encoding) -> str:
    if isinstance(encoding, Category):
        return f"category: {listing(encoding.levels, 4)}"
    if isinstance(encoding, Calendar):
        return f"calendar: {', '.join(encoding.cycles)}"
    if isinstance(encoding, Gap):
        return f"days from {encoding.origin!r}"
    assert isinstance(encoding, Number)
    missing = ", some missing" if encoding.flags_missing else ""
    unit = f" in {encoding.reading.unit!r}" if encoding.reading.unit else ""
    comma = ", with decimal commas" if encoding.reading.decimal == "," else ""
    return f"number{unit}: mean {encoding.mean:.4g}, deviation {encoding.scale:.4g}{missing}{comma}"
