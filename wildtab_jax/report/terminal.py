"""The results in the terminal."""

from rich.console import Console

from wildtab_jax.console import plain_table
from wildtab_jax.report import findings, tables
from wildtab_jax.report.numbers import metric_name
from wildtab_jax.report.results import Results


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
