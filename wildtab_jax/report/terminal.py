"""The results in the terminal."""

from collections.abc import Container, Iterable

from rich import box
from rich.console import Console
from rich.table import Table

from wildtab_jax.report import findings, tables
from wildtab_jax.report.numbers import metric_name
from wildtab_jax.report.results import Results


def plain_table(columns: Iterable[str], numeric: Container[str] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in columns:
        table.add_column(name, justify="right" if name in numeric else "left", overflow="fold")
    return table


def print_results(console: Console, results: Results, rule: str, metric: str) -> None:
    cells = tables.main_table(results, rule, metric)
    table = plain_table(cells.columns, numeric=cells.columns[1:])
    for row in cells.itertuples(index=False):
        table.add_row(*row)
    console.print(
        f"\n{metric_name(metric)} of the run that {rule} selects in each seed.\n"
        f"Mean ± standard error (n = {results.seeds}). The gap is test_out against test_in.\n"
    )
    console.print(table)
    console.print("\n".join(["", *findings.answer(results, rule), *tables.notes(results, rule)]))
    if results.missing:
        console.print(f"Unfinished: {tables.unfinished(results)}")
