"""What the report shows of a classifier's probabilities: calibration, precision and recall."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from wildtab_jax.analysis.results import Results
from wildtab_jax.core.metrics import THRESHOLDS
from wildtab_jax.core.records import RECOMMENDED, RULES
from wildtab_jax.report.canvas import (
    BLUE,
    GREY,
    ORANGE,
    add_legend,
    distinct_look,
    plot_area,
    short,
)

_LISTED_THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_LEAST_ROWS, _LEAST_SHARE = 50, 0.02  # of a point on a calibration curve
_MOST_CURVES = 8


class Curves(NamedTuple):
    """One method's test_out rows, by how likely it found a class. Seeds are averaged.

    Attributes:
        counts: For each class shown, its `[3, band]` of `metrics.probability_counts`.
    """

    method: str
    counts: dict[str, np.ndarray]

    @property
    def rarest(self) -> str:
        return min(self.counts, key=lambda name: self.counts[name][1].sum())


def class_curves(results: Results, rule: str) -> Curves | None:
    """Of the recommended predictor, or else the first method. Of two classes, only the rarer."""
    for method in sorted(results.methods, key=lambda method: method != RECOMMENDED):
        seeds = results.by_seed(method, rule).values()
        records = [choice.record for choices in seeds for choice in choices]
        if records and all(record.curves for record in records):
            counts = sum(each.curves["test_out"][RULES.index(rule)] for each in records) / len(
                seeds
            )
            named = zip(results.study.data.target.classes, np.asarray(counts), strict=False)
            curves = Curves(method, {name: each for name, each in named if each[1].any()})
            if len(results.study.data.target.classes) == 2 and curves.counts:
                curves = Curves(method, {curves.rarest: curves.counts[curves.rarest]})
            return curves if curves.counts else None
    return None


def by_threshold(counts: np.ndarray) -> pd.DataFrame:
    """What comes of flagging the rows whose probability is above each threshold."""
    flagged, found, _ = counts[:, ::-1].cumsum(axis=1)[:, -2::-1]
    precision = np.divide(found, flagged, out=np.full(len(found), np.nan), where=flagged >= 1)
    columns = {
        "flagged": flagged / counts[0].sum(),
        "precision": precision,
        "recall": found / counts[1].sum(),
    }
    return pd.DataFrame(columns, pd.Index(THRESHOLDS, name="threshold"))


def threshold_table(curves: Curves) -> pd.DataFrame:
    table = by_threshold(curves.counts[curves.rarest]).loc[list(_LISTED_THRESHOLDS)]
    return (
        table.map("{:.1%}".format, "ignore").fillna("-").rename(index="{:.0%}".format).reset_index()
    )


def precision_and_recall(curves: Curves) -> Figure:
    axes, table = plot_area(3.4), by_threshold(curves.counts[curves.rarest])
    for name, colour in (("precision", BLUE), ("recall", ORANGE)):
        axes.plot(100 * table.index, 100 * table[name], ".-", color=colour, label=name)
    axes.set(
        xlim=(0, 100),
        ylim=(0, 102),
        ylabel="%",
        xlabel=f"threshold on the probability of “{short(curves.rarest)}” (%)",
    )
    add_legend(axes)
    return axes.figure


def calibration(curves: Curves) -> Figure:
    axes, reach = plot_area(3.4), 0.0
    commonest = sorted(curves.counts, key=lambda name: -curves.counts[name][1].sum())
    for index, name in enumerate(commonest[:_MOST_CURVES]):
        rows, found, expected = _pooled(curves.counts[name])
        look = distinct_look(index) | {"label": f"“{short(name, 12)}”"}
        axes.plot(100 * expected / rows, 100 * found / rows, markersize=4, **look)
        reach = max(reach, *(100 * expected / rows), *(100 * found / rows))
    axes.plot([0, 100], [0, 100], color=GREY, linewidth=1, zorder=0, label="perfect")
    limits = 0, min(101, 1.1 * reach)
    axes.set(
        xlim=limits,
        ylim=limits,
        xlabel="predicted probability (%)",
        ylabel="rows that had the class (%)",
    )
    add_legend(axes)
    return axes.figure


def _pooled(counts: np.ndarray) -> np.ndarray:
    """Joins neighbouring bands until each has rows enough to show a share."""
    pools, least = [np.zeros(3)], max(_LEAST_ROWS, _LEAST_SHARE * counts[0].sum())
    for band in counts.T:
        if pools[-1][0] >= least:
            pools.append(np.zeros(3))
        pools[-1] += band
    if len(pools) > 1 and pools[-1][0] < least:
        pools[-2:] = [pools[-2] + pools[-1]]
    return np.transpose(pools)
