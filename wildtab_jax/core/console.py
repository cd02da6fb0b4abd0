"""Text for the terminal, a log or a notebook."""

from collections.abc import Container, Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def new_console(quiet: bool = False) -> Console:
    # Users' names and paths are text, never markup. A notebook gets one stream of plain lines.
    return Console(
        markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=quiet, force_jupyter=False
    )


def plain_table(columns: Iterable[str], numeric: Container[str] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in columns:
        table.add_column(name, justify="right" if name in numeric else "left", overflow="fold")
    return table


def print_table(console: Console, cells: Any) -> None:
    """Prints a DataFrame of text, with all but its first column set to the right."""
    table = plain_table(cells.columns, numeric=cells.columns[1:])
    for row in cells.itertuples(index=False):
        table.add_row(*row)
    if len(cells):
        console.print(table, "", sep="\n")
