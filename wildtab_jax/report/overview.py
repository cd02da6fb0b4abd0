"""The tables, figure and page of a report on several workdirs."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from wildtab_jax.analysis.overview import Overview
from wildtab_jax.analysis.ratios import LEVEL
from wildtab_jax.report.answer import outcome_sentences
from wildtab_jax.report.canvas import GREY
from wildtab_jax.report.figures import ratio_axes
from wildtab_jax.report.numbers import change, number
from wildtab_jax.report.rendering import data_url, render


def sentences(overview: Overview) -> list[str]:
    said = outcome_sentences(
        overview.summary["verdict"].to_dict(), f"over {overview.ratios.shape[1]} tables"
    )
    lacking = f"Left out, since not every table has them: {', '.join(overview.left_out)}."
    return [*said, lacking] if overview.left_out else said


def summary_table(overview: Overview) -> pd.DataFrame:
    rows = [
        (
            method,
            verdict,
            change(ratio),
            f"{change(low)} to {change(high)}" if verdict else "",
            number(rank, 1),
        )
        for method, ratio, low, high, verdict, rank in overview.summary.itertuples()
    ]
    return pd.DataFrame(rows, columns=["method", "verdict", "against ERM", "interval", "mean rank"])


def figure(overview: Overview) -> Figure:
    rivals = overview.summary.drop("erm")
    axes = ratio_axes({name: (row[:3], row[3]) for name, *row in rivals.itertuples()})
    each_table = 100 * (overview.ratios.drop("erm").to_numpy() - 1)
    rows = np.broadcast_to(np.arange(len(rivals))[:, None], each_table.shape)
    axes.plot(each_table.ravel(), rows.ravel() + 0.28, "|", color=GREY, markersize=4, zorder=1)
    axes.set_xlabel("test_out error against ERM's, in % (left is better)")
    return axes.figure


def page(overview: Overview, drawn: Figure) -> str:
    return render(
        "overview.html",
        answer=sentences(overview),
        level=f"{LEVEL:.0%}",
        images={"verdict": data_url(drawn)},
        tables={
            "summary": summary_table(overview),
            "ratios": overview.ratios.drop("erm").T.map("{:.3f}".format).reset_index(names="table"),
        },
    )
