"""The results as a table for the terminal."""

import math
from collections.abc import Container, Iterable

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from wildtab_jax.report.results import Results

_SHOWN_SPLITS = ("valid_out", "test_in", "test_out")


def plain_table(columns: Iterable[str], numeric: Container[str] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in columns:
        table.add_column(name, justify="right" if name in numeric else "left", overflow="fold")
    return table


def print_results(console: Console, results: Results, rule: str, metric: str) -> None:
    summary = results.summary().query("selection == @rule and metric == @metric")
    cells = summary.set_index(["model", "objective", "split"])
    digits = _decimals(summary["mean"])
    draws, seeds = results.budget

    numeric = (*_SHOWN_SPLITS, "gap", "runs", "diverged")
    table = plain_table(["objective", *numeric], numeric)
    notes = list(results.study.notes)
    for (model, objective), records in results.contenders().items():
        row = {split: cells.loc[model, objective, split] for split in _SHOWN_SPLITS}
        diverged = sum(record.status == "diverged" for record in records)
        chosen = int(row["test_out"]["n"])
        if chosen:
            gap = _gap(row["test_in"]["mean"], row["test_out"]["mean"])
            # The validation score only shows what chose the run, so it goes without an error.
            validation = _number(row["valid_out"]["mean"], digits)
            scores = [
                validation,
                _score(row["test_in"], digits),
                _score(row["test_out"], digits),
                gap,
            ]
        else:
            scores = ["all failed"] * len(_SHOWN_SPLITS) + [""]
        table.add_row(objective, *scores, f"{len(records)}/{draws * seeds}", str(diverged))
        if 0 < chosen < seeds:
            notes.append(f"{objective} has a usable run in only {chosen} of {seeds} seeds.")

    unit = "percent" if metric in ("mape", "accuracy") else "the target's units"
    name = "Accuracy" if metric == "accuracy" else metric.upper()
    console.print(f"\n{name} in {unit}, of the run that {rule} selects from {draws} draws.")
    console.print(
        f"Mean ± standard error over {seeds} seeds. The gap is test_out against test_in.\n"
    )
    console.print(table)
    console.print()
    for note in notes + _coverage_notes(results):
        console.print(note)


def _coverage_notes(results: Results) -> list[str]:
    draws, seeds = results.budget
    counts = [len(records) for records in results.contenders().values()]
    beyond = sum(record.finished for record in results.records) - sum(counts)
    notes = []
    if min(counts, default=0) < draws * seeds:
        notes.append("Unfinished: an objective with fewer runs has had fewer tries than the rest.")
    if beyond:
        notes.append(
            f"{beyond:,} runs lie beyond search.draws={draws} or search.seeds={seeds}. "
            "They are kept, and listed in runs.csv, but not compared."
        )
    return notes


def _decimals(means: pd.Series) -> int:
    """Enough for four significant digits in a typical score."""
    typical = means[(means > 0) & (means < math.inf)].median()
    return 2 if pd.isna(typical) else max(0, 3 - math.floor(math.log10(typical)))


def _score(cell: pd.Series, digits: int) -> str:
    spread = "" if pd.isna(cell["stderr"]) else f" ± {_number(cell['stderr'], digits)}"
    return _number(cell["mean"], digits) + spread


def _number(value: float, digits: int) -> str:
    if pd.isna(value):
        return "-"
    return f"{value:.{digits}f}" if value < 1e7 and digits <= 6 else f"{value:.3g}"


def _gap(in_domain: float, out_of_domain: float) -> str:
    return f"{out_of_domain / in_domain - 1:+.1%}" if in_domain > 0 and out_of_domain >= 0 else "-"
