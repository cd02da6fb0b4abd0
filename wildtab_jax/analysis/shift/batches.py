"""Standard errors of a bias that allow for neighbouring rows being alike, by batch means.

Residuals are summed by group and time. Such sums add up over a file's pieces, and `coarsened`
keeps them few.
"""

import numpy as np
import pandas as pd

from wildtab_jax.data.encoding.context import as_number

BATCHES = 12
_MOST_BLOCKS = 512


def sums_by_time(
    residuals: np.ndarray, groups: np.ndarray | pd.Categorical, times: np.ndarray | None
) -> pd.DataFrame:
    """The `rows` and summed `residuals` of each `group` and `time`. Rows with no time share one."""
    moments = np.inf if times is None else np.nan_to_num(as_number(times), nan=np.inf)
    terms = {"group": groups, "time": moments, "rows": 1, "residuals": residuals.astype(float)}
    return _summed(pd.DataFrame(terms))


def coarsened(sums: pd.DataFrame, width: float) -> tuple[pd.DataFrame, float]:
    """`sums_by_time` over blocks of time, and their `width`, which doubles until they are few."""
    blocks = np.unique(sums["time"])
    while len(blocks := np.unique(np.floor(blocks / width) * width)) > _MOST_BLOCKS:
        width *= 2
    return _summed(sums.assign(time=np.floor(sums["time"] / width) * width)), width


def with_batch_stderrs(scores: pd.DataFrame, sums: pd.DataFrame) -> pd.DataFrame:
    """`scores`, with each group's `bias_stderr` raised to what its batches of time show.

    A group's rows are cut into up to `BATCHES` of about equal size, never within one time.

    Args:
        scores: From `Scoring.scores`, with a line for each group.
        sums: From `sums_by_time`, of the same rows.
    """
    sums = _summed(sums)
    groups = sums.groupby("group", observed=True)
    rows = groups["rows"].transform("sum")
    batches = (groups["rows"].cumsum() - sums["rows"] / 2) * BATCHES // rows
    excess = (sums["residuals"] - sums["rows"] * groups["residuals"].transform("sum") / rows) / rows
    squares = excess.groupby([sums["group"], batches], observed=True).sum() ** 2
    each = squares.groupby(level=0, observed=True).agg(["sum", "size"])
    stderrs = np.sqrt(each["sum"] * each["size"] / (each["size"] - 1).clip(lower=1))
    return scores.assign(bias_stderr=np.fmax(scores["bias_stderr"], stderrs.reindex(scores.index)))


def _summed(sums: pd.DataFrame) -> pd.DataFrame:
    """With one line for each group and time, in their order."""
    return sums.groupby(["group", "time"], observed=True, as_index=False).sum()
