"""What `wildtab plan` shows: how the table was understood, and what would be trained."""

from rich.console import Console

from wildtab_jax.console import plain_table
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.data.encoding import Category, Encoding, Ignored
from wildtab_jax.errors import listing
from wildtab_jax.models import model_width
from wildtab_jax.plan import Plan


def print_plan(console: Console, plan: Plan) -> None:
    dataset, config = plan.dataset, plan.config
    _print_columns(console, dataset)

    table = plain_table(
        ["split", "rows", "domains", "sources", "from", "to"], numeric=("rows", "domains")
    )
    for name, split in dataset.splits.items():
        sizes = f"{len(split.rows):,}", f"{len(split.domains.categories):,}"
        table.add_row(name, *sizes, listing(split.sources, 3), *split.period)
    console.print(table, "", sep="\n")

    for note in plan.notes:
        console.print(note)
    by_draws = {
        draws: [name for name in plan.draws if plan.draws[name] == draws]
        for draws in plan.draws.values()
    }
    budgets = "; ".join(f"{draws} draws of {', '.join(names)}" for draws, names in by_draws.items())
    console.print(
        f"\n{len(plan.runs):,} runs, over {config.search.seeds} seeds: {budgets}.\n"
        f"Model: {config.model.name} of width {model_width(config.model)}, "
        f"on {plan.inputs:,} inputs.\n"
        f"Training: {plan.steps:,} steps of {config.train.batch_size} rows, "
        f"with {len(plan.evaluations)} evaluations."
    )


def _print_columns(console: Console, dataset: Dataset) -> None:
    table = plain_table(["column", "role", "type"])
    for name, description in dataset.roles.items():
        table.add_row(repr(name), *description.split(": "))
    for each in sorted(dataset.columns, key=lambda each: isinstance(each, Ignored)):
        if isinstance(each, Ignored):
            table.add_row(repr(each.column), "not used", each.reason)
        else:
            table.add_row(repr(each.column), "input", _describe(each))
    console.print(table, "", sep="\n")


def _describe(encoding: Encoding) -> str:
    if isinstance(encoding, Category):
        return f"category: {listing(encoding.levels, 4)}"
    missing = ", some missing" if encoding.flags_missing else ""
    return f"number: mean {encoding.mean:.4g}, deviation {encoding.scale:.4g}{missing}"
