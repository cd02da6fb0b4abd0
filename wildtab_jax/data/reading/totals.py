"""Rows of totals. A word alone does not make one: "Total" is also a brand and a kind of test."""

import numpy as np
import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.reading.column import Table
from wildtab_jax.data.reading.grid import TOTAL

SUMMARY = rf"^\W*(?:{TOTAL}|sums?|average|avg|mean|median|min(?:imum)?|max(?:imum)?|count)\W*$"
_MARKED = rf"{SUMMARY}|^\W*{TOTAL}\W|\W{TOTAL}\W*$"
_EDGE_ROWS = 5


def find_totals(table: Table, settings: Data) -> np.ndarray:
    """Whether each row is marked as a total and also lacks a source or time, or sums the others.

    `settings` names the columns as the table does.
    """
    targets = table[str(settings.target)].numbers.values
    roles = [table[name] for name in (settings.source, settings.time) if name]
    labels = np.full(len(targets), -1)
    found = np.zeros(len(targets), np.bool_)
    for column in (next(iter(table.values())), *roles):
        if column.kind != "text" or column.stamps or column.numbers.units is None:
            continue
        rows = np.flatnonzero(column.matches(_MARKED))
        labels[rows] = labels.max() + 1 + column.text.codes[rows]
        found[rows] |= settings.totals == "skip" or column.name == settings.time
    marked = np.flatnonzero(labels >= 0)
    if roles and not len(marked):
        return found
    for column in roles:
        found[marked] |= column.matches(r"^\W*$")[marked]

    # A subtotal sums the rows since the last, or those of its time. Most rows with its label
    # must, or it is chance.
    parts, totals = np.where(labels < 0, np.nan_to_num(targets), 0), targets[marked]
    sums = np.cumsum(parts)
    adds_up = _equal(totals, np.diff(sums[marked], prepend=0)) & (np.diff(marked, prepend=-1) > 2)
    adds_up |= _equal(totals, sums[-1])
    if settings.time:
        times = table[settings.time].text.codes
        are_several = np.bincount(times, labels < 0) > 1
        adds_up |= _equal(totals, (np.bincount(times, parts) * are_several)[times[marked]])
    found[marked] |= pd.Series(adds_up).groupby(labels[marked]).transform("mean").to_numpy() > 0.5
    if len(targets) > _EDGE_ROWS and abs(targets[-1]) > np.nanmax(abs(targets[:-1]), initial=0):
        found[-1] |= not roles and _equal(targets[-1], sums[-2])
    if not (settings.time or settings.totals):
        column = table[settings.source or next(iter(table))]
        for row in marked[~found[marked] & (marked >= len(targets) - _EDGE_ROWS)]:
            if column.matches(SUMMARY)[row] and (labels == labels[row]).sum() == 1:
                raise UserError(
                    f"the row with {column.cell(row)!r} in column {column.name!r} could be data or "
                    "a summary of the rest. Set data.totals to keep or skip."
                )
    return found


def _equal(totals: np.ndarray, sums: np.ndarray) -> np.ndarray:
    return np.isclose(totals, sums, rtol=1e-5) & (totals != 0)
