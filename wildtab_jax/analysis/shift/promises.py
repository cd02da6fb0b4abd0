"""What held-out rows let a model promise, and how much luck to allow for in checking that."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from wildtab_jax.analysis.shift.rows import Rows, Scoring
from wildtab_jax.data.encoding.context import as_number
from wildtab_jax.data.splitting.domains import block_starts
from wildtab_jax.store.profile import Promise

KNOWN, NEW = "known", "new"
_PERIODS, _LEAST_SOURCE_ROWS, _MOST_SOURCES = 8, 10, 1000
_LEVEL_CUTS, _CURVE_ROWS = (0.2, 0.4, 0.6, 0.8, 0.9), 300
# For a score that came without its rows.
_UNKNOWN_ROWS, _UNKNOWN_SPREAD, _UNKNOWN_LEAN = 1000, 0.1, 0.3


def promise_of(rows: Rows, scoring: Scoring) -> Promise:
    errors = scoring.errors(rows)
    error = _above_zero(float(errors.mean()), len(errors), scoring)
    relative, about = pd.Series(errors / error), dict[str, Any]()
    residuals = scoring.residuals(rows)
    leans = pd.Series(residuals / (residuals.std() or 1))
    if rows.sources is not None:
        by_source = _grouped(relative, rows.sources)
        listed = by_source[by_source["size"] >= _LEAST_SOURCE_ROWS].nlargest(_MOST_SOURCES, "size")
        # Each is drawn towards the whole, as far as its rows' luck could explain the difference.
        spread = _spread_between(by_source)
        luck = listed["var"].clip(lower=max(by_source["var"].median(), 1e-3)) / listed["size"]
        ratios = 1 + (listed["mean"] - 1) * spread**2 / (spread**2 + luck)
        about |= {
            "sources": round(len(errors) ** 2 / (by_source["size"] ** 2).sum()),
            "source_spread": spread,
            "source_lean": _spread_between(_grouped(leans, rows.sources)),
            "by_source": {str(name): float(f"{ratio:.4g}") for name, ratio in ratios.items()},
        }
    if rows.times is not None:
        starts = block_starts(rows.times, _PERIODS)
        periods = np.searchsorted(starts[1:], rows.times, side="right")
        about |= {
            "period_spread": _spread_between(_grouped(relative, periods)),
            "period_lean": _spread_between(_grouped(leans, periods)),
            "period_length": float(np.ptp(as_number(rows.times))) / len(starts),
        }
    levels = scoring.levels(rows)
    cuts = np.unique(np.quantile(levels, _LEVEL_CUTS if len(levels) >= _CURVE_ROWS else [0]))
    bands = np.searchsorted(cuts, levels, side="right")
    about["levels"] = pd.Series(levels).groupby(bands).mean().tolist()
    about["by_level"] = relative.groupby(bands).mean().tolist()
    if rows.bounds is not None:
        about["coverage"] = float(scoring.sums(rows, np.zeros(len(errors)))["covered"].sum()) / len(
            errors
        )
    return Promise(error, len(rows.distinct().targets), spread=float(relative.std(ddof=0)), **about)


def rough_promise(error: float, scoring: Scoring) -> Promise:
    """From a score alone, as an error in the metric's units."""
    mean = _above_zero(error**scoring.metric.power, _UNKNOWN_ROWS, scoring)
    spread = _UNKNOWN_SPREAD * scoring.metric.power
    return Promise(mean, _UNKNOWN_ROWS, period_spread=spread, period_lean=_UNKNOWN_LEAN)


def promise_for(promises: Mapping[str, Promise], is_known: bool) -> Promise:
    return promises.get(KNOWN if is_known else NEW) or next(iter(promises.values()))


def _above_zero(error: float, rows: int, scoring: Scoring) -> float:
    """No mistake in so many rows promises no more than one would."""
    return max(error, (scoring.metric.unit or 1e-30) / rows)


def _grouped(values: pd.Series, groups: np.ndarray | pd.Categorical) -> pd.DataFrame:
    return values.groupby(groups, observed=True).agg(["size", "mean", "var"])


def _spread_between(groups: pd.DataFrame) -> float:
    """The standard deviation of the groups' means, less what their rows' luck explains."""
    sizes, total = groups["size"], groups["size"].sum()
    if len(groups) < 2 or total == len(groups):
        return 0.0
    within = ((sizes - 1) * groups["var"].fillna(0)).sum() / (total - len(groups))
    between = (sizes * (groups["mean"] - np.average(groups["mean"], weights=sizes)) ** 2).sum()
    # The moment estimate of a one-way random effects model.
    variance = (between - (len(groups) - 1) * within) / (total - (sizes**2).sum() / total)
    return float(np.sqrt(max(variance, 0)))
