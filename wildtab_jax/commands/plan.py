"""`wildtab plan`: how the table was understood, and what training it would cost."""

from rich.console import Console

from wildtab_jax.planning.search import Search
from wildtab_jax.report.preview import print_search
from wildtab_jax.sweep.cost import describe_cost


def preview(search: Search, console: Console) -> None:
    print_search(console, search)
    console.print(describe_cost(search.latest, folds=len(search.plans)))
