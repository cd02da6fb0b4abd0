"""Text for the terminal, a log or a notebook."""

import contextlib
from collections.abc import Callable, Container, Iterable, Iterator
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


def is_live(console: Console) -> bool:
    """Whether a line can be redrawn there, as in a terminal or a notebook."""
    return console.is_terminal or "ipykernel" in type(console.file).__module__


@contextlib.contextmanager
def progress_bar(console: Console, title: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the share done. A log gets a line for each quarter."""
    from tqdm import tqdm

    is_hidden, logged = console.quiet or not is_live(console), {0, 4}
    layout = "{percentage:3.0f}% {bar:30} {desc}, {elapsed}"
    with tqdm(None, title, 1, False, console.file, disable=is_hidden, bar_format=layout) as bar:

        def show(share: float) -> None:
            bar.update(share - bar.n)
            if is_hidden and int(4 * share) not in logged:
                logged.add(int(4 * share))
                console.print(f"{share:4.0%} {title}")

        yield show
