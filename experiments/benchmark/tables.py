"""Made-up tables, and the files that hold them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from wildtab_jax.core.files import atomic


def made_up_table(rows: int, inputs: int = 10) -> pd.DataFrame:
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, inputs)).round(4)).add_prefix("x")
    sites = pd.Categorical.from_codes(random.integers(20, size=rows), [f"s{i}" for i in range(20)])
    return table.assign(
        y=np.sin(table.sum(axis=1)).round(4), site=sites, day=np.arange(rows) * 900 // rows
    )


def mixed_table(rows: int) -> pd.DataFrame:
    """With a timestamp of its own for nearly every row, labels, and blanks."""
    random, table = np.random.default_rng(1), made_up_table(rows, inputs=7)
    seconds = np.sort(random.integers(900 * 86_400, size=rows)).astype("timedelta64[s]")
    return table.assign(
        day=np.datetime64("2020-01-01T00:00:00") + seconds,
        kind=pd.Categorical.from_codes(random.integers(6, size=rows), list("ABCDEF")),
        **{name: table[name].mask(random.random(rows) < 0.05) for name in ("x0", "x1", "x2")},
    )


KINDS: dict[str, Callable[[int], pd.DataFrame]] = {
    "13 columns of numbers": made_up_table,
    "1,000 columns of numbers": lambda rows: made_up_table(rows, inputs=997),
    "11 columns with timestamps": mixed_table,
}
NUMBERS, WIDE, MIXED = KINDS


def table_file(folder: Path, rows: int, suffix: str = "parquet", kind: str = NUMBERS) -> Path:
    """It is written only once."""
    if not (path := folder / f"{rows} rows, {kind}.{suffix}").exists():
        table = KINDS[kind](rows).astype({"site": str})
        with atomic(path) as scratch:
            if suffix == "csv":
                pyarrow.csv.write_csv(pa.Table.from_pandas(table), scratch)
            else:
                table.to_parquet(scratch)
    return path
