"""`wildtab report`: the results in the terminal, and in the workdir's tables and page."""

from pathlib import Path

import pandas as pd
from rich.console import Console

from wildtab_jax.analysis.results import Results, load_results
from wildtab_jax.core.files import atomic, check_writable
from wildtab_jax.report.page import write_page
from wildtab_jax.report.terminal import print_results
from wildtab_jax.store.study import stored_folds

_SPLITS = "splits.parquet"


def publish(
    workdir: Path, console: Console, selection: str | None = None, metric: str | None = None
) -> Results:
    results = load_results(workdir)
    selection, metric = results.view(selection, metric)
    print_results(console, results, selection, metric)
    check_writable(workdir)
    for name, table in (("results.csv", results.summary()), ("runs.csv", results.runs(selection))):
        if caveat := results.study.data.caveat:
            table["note"] = caveat
        with atomic(workdir / name) as path:
            table.to_csv(path, index=False)
    if results.earlier:
        with atomic(workdir / _SPLITS) as path:
            read_splits(workdir).to_parquet(path, index=False)
    write_page(results, workdir, selection, metric)
    console.print(f"\nThe report is {workdir / 'report.html'}, beside results.csv and runs.csv.")
    return results


def read_splits(workdir: Path) -> pd.DataFrame:
    folds = [pd.read_parquet(folder / _SPLITS) for folder in stored_folds(workdir)]
    if len(folds) == 1:
        return folds[0]
    return pd.concat([each.assign(fold=fold) for fold, each in enumerate(folds)], ignore_index=True)
