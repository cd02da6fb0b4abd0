"""Pictures of the results."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wildtab_jax.analysis.results import Results
from wildtab_jax.analysis.search_curves import Curve
from wildtab_jax.analysis.verdict import BETTER, GAIN, NO_BETTER, UNCLEAR, WORSE, compare_with_erm
from wildtab_jax.core.metrics import METRICS, Metric
from wildtab_jax.core.records import RECOMMENDED
from wildtab_jax.report.canvas import (
    BLUE,
    GREEN,
    GREY,
    NAMED_SOURCES,
    ORANGE,
    RED,
    add_legend,
    distinct_look,
    labelled_rows,
    plot_area,
    short,
    small_panels,
)

_MOST_DATES = 16
_VERDICT_COLOURS = {BETTER: GREEN, NO_BETTER: BLUE, WORSE: RED, UNCLEAR: "#444b55"}


def in_and_out(results: Results, rule: str, metric: str) -> Figure:
    methods = results.methods
    axes = labelled_rows(methods)
    for split, colour, offset in (("test_in", BLUE, -0.12), ("test_out", RED, 0.12)):
        means, errors = np.transpose([results.score(each, rule, split, metric) for each in methods])
        axes.errorbar(
            means,
            np.arange(len(methods)) + offset,
            xerr=errors,
            fmt="o",
            markersize=4,
            color=colour,
            label=split,
        )
    axes.set_xlabel(METRICS[metric].title)
    add_legend(axes)
    return axes.figure


def verdict(results: Results, rule: str) -> Figure:
    comparisons = compare_with_erm(results, rule)
    axes = ratio_axes({name: (each.ratio[:3], each.verdict) for name, each in comparisons.items()})
    axes.set_xlabel(f"test_out {results.metric.error_title} against ERM's, in % (left is better)")
    return axes.figure


def ratio_axes(methods: Mapping[str, tuple[Sequence[float], str]]) -> Axes:
    """For each method, its ratio to ERM with the ends of its interval, coloured by its verdict."""
    axes = labelled_rows(list(methods))
    changes = 100 * (np.array([ratio for ratio, _ in methods.values()]) - 1)
    # One wild method must not squeeze the rest into a line, so the axis suits the typical one.
    ends = np.abs(np.where(np.isfinite(changes[:, 2:]), changes, changes[:, :1])).max(axis=1)
    reach = 1.1 * max(min(ends.max(), 2 * np.median(ends)), 100 * GAIN)
    for row, ((estimate, low, high), (_, called)) in enumerate(
        zip(changes, methods.values(), strict=True)
    ):
        colour = _VERDICT_COLOURS.get(called, GREY)
        axes.plot(
            np.clip([low, high], -reach, reach),
            [row, row],
            color=colour,
            linewidth=1.5,
            label=called,
        )
        if abs(estimate) < reach:
            axes.plot(estimate, row, "o", color=colour, markersize=5)
        else:
            edge, side = math.copysign(reach, estimate), "right" if estimate > 0 else "left"
            axes.plot(edge, row, ">" if estimate > 0 else "<", color=colour, clip_on=False)
            axes.annotate(f"  {estimate:+,.0f}  ", (edge, row), ha=side, va="bottom", color=colour)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.axvline(-100 * GAIN, color=GREY, linewidth=1, linestyle=":", label=f"a {GAIN:.0%} gain")
    axes.set_xlim(-min(reach, 100), reach)
    add_legend(axes, columns=5)
    return axes


def by_source(results: Results, rule: str) -> Figure:
    rows = results.cell_rows("test_out").sum(axis=1)
    errors = {
        method: results.metric.error(cells.sum(axis=1) / rows)
        for method, cells in _mean_cells(results, rule, "test_out").items()
    }
    order = np.argsort(-next(iter(errors.values())))
    names = [short(name) for name in np.array(results.grid("test_out").domains, object)[order]]
    axes = labelled_rows(names) if len(names) <= NAMED_SOURCES else plot_area(4)
    if len(names) > NAMED_SOURCES:
        axes.set(yticks=[], ylim=(len(names), -1), ylabel=f"{len(names):,} domains, hardest first")
    for method, values in errors.items():
        look = _look(method, results) | {"markersize": 4 if len(names) <= NAMED_SOURCES else 2}
        axes.plot(values[order], range(len(names)), linestyle="", **look)
    axes.set_xlim(0, _ceiling(errors))
    axes.set_xlabel(f"test_out {results.metric.error_title}")
    add_legend(axes)
    return axes.figure


def over_time(results: Results, rule: str) -> Figure:
    axes, start, everything = plot_area(3.2), 0, {}
    labels: dict[Any, str] = {}
    # The in-domain periods of a backtest's folds overlap.
    for split in ("test_out",) if results.earlier else ("test_in", "test_out"):
        starts, rows = results.grid(split).period_starts, results.cell_rows(split).sum(axis=0)
        positions = start + np.arange(len(starts))
        for method, cells in _mean_cells(results, rule, split).items():
            everything[f"{method} {split}"] = errors = results.metric.error(
                cells.sum(axis=0) / rows
            )
            axes.plot(positions, errors, markersize=3, **_look(method, results))
        axes.text(positions.mean(), 0.02, split, ha="center", transform=axes.get_xaxis_transform())
        labels |= {
            position: first.split()[0] for position, first in zip(positions, starts, strict=True)
        }
        start += len(starts) + 1
    labels = dict(list(labels.items())[:: math.ceil(len(labels) / _MOST_DATES)])
    axes.set_xticks(
        list(labels), labels.values(), rotation=60, ha="right", rotation_mode="anchor", fontsize=8
    )
    axes.set(ylim=(0, _ceiling(everything)), ylabel=results.metric.error_title)
    if not results.study.data.splits["test_out"].period:
        axes.set_xlabel("row number")
    add_legend(axes)
    return axes.figure


def validation_against_test(runs: pd.DataFrame, metric: Metric) -> Figure:
    axes = plot_area(3.4)
    near = runs[(runs["validation"] <= runs["validation"].median()) | runs["chosen"]]
    for chosen, colour, label in ((False, GREY, "other runs"), (True, RED, "selected")):
        points = near[near["chosen"] == chosen]
        axes.plot(
            points["validation"],
            points["test"],
            "o",
            markersize=3,
            color=colour,
            alpha=0.4 + 0.5 * chosen,
            label=label,
        )
    axes.set(xlabel="validation score", ylabel=f"test_out {metric.error_title}")
    add_legend(axes)
    return axes.figure


def search_curves(curves: Mapping[str, Curve], metric: Metric) -> Figure:
    figure, panels = small_panels(
        list(curves), "draws searched", f"expected test_out {metric.error_title}"
    )
    for (method, curve), axes in zip(curves.items(), panels, strict=True):
        if method != "erm" and "erm" in curves:
            axes.plot(curves["erm"].x, curves["erm"].mean, color=GREY, linewidth=1)
        axes.plot(curve.x, curve.mean, color=BLUE, marker="." if len(curve.x) < 3 else "")
        axes.fill_between(
            curve.x,
            curve.mean - curve.spread,
            curve.mean + curve.spread,
            color=BLUE,
            alpha=0.15,
            linewidth=0,
        )
        # The first few draws of a sensitive method would flatten everything else.
        settled = [curve.mean[len(curve.x) // 4 :], curves.get("erm", curve).mean[-1:]]
        low, high = min(map(min, settled)), max(map(max, settled))
        margin = 0.5 * (high - low) + curve.spread[-1] or 1
        axes.set(ylim=(max(0, low - margin), high + margin), xticks=sorted({1, len(curve.x)}))
    return figure


def learning_curves(results: Results, rule: str) -> Figure:
    latest = {
        method: [
            each
            for each in results.choices[rule][method]
            if each.record.fold == len(results.earlier)
        ]
        for method in results.contenders
    }
    chosen = {method: each for method, each in latest.items() if each}
    error = results.metric.error_title
    figure, panels = small_panels(list(chosen), "step, or tree", f"validation {error}")
    for choices, axes in zip(chosen.values(), panels, strict=True):
        for record, evaluation, _ in choices:
            for split, colour in (("valid_in", BLUE), ("valid_out", ORANGE)):
                errors = record.errors[split].mean(axis=1)
                axes.plot(
                    record.evaluations,
                    errors,
                    color=colour,
                    linewidth=1,
                    label=split,
                    marker="o",
                    markersize=3,
                    markevery=[evaluation],
                )
    add_legend(panels[0])
    return figure


def _look(method: str, results: Results) -> dict[str, Any]:
    if method == "erm":
        return {"color": RED, "marker": "o", "label": "erm", "zorder": 3}
    if method == RECOMMENDED:
        return {"color": GREEN, "marker": "X", "label": method, "zorder": 4}
    if results.is_baseline(method):
        index = list(filter(results.is_baseline, results.methods)).index(method)
        return distinct_look(index) | {"label": method, "linewidth": 1}
    return {"color": GREY, "marker": ".", "label": "other objectives", "alpha": 0.5, "linewidth": 1}


def _mean_cells(results: Results, rule: str, split: str) -> dict[str, np.ndarray]:
    by_method = {method: results.cells(method, rule, split) for method in results.methods}
    return {
        method: np.mean(list(seeds.values()), axis=0)
        for method, seeds in by_method.items()
        if seeds
    }


def _ceiling(errors: Mapping[str, np.ndarray]) -> float | None:
    """An axis limit that shows all of a typical method, even if a wild one runs off it."""
    peaks = np.array([values.max() for values in errors.values()])
    peaks = peaks[np.isfinite(peaks) & (peaks > 0)]
    return 1.05 * min(peaks.max(), 2 * np.quantile(peaks, 0.75)) if len(peaks) else None
