"""The report's figures. Each is narrow enough to be read on a phone."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from wildtab_jax.report import findings
from wildtab_jax.report.findings import Curve
from wildtab_jax.report.numbers import error_name, metric_name
from wildtab_jax.report.results import Results

# Okabe and Ito's colours, which stay apart under colour blindness.
_BLUE, _ORANGE, _RED, _GREEN, _GREY = "#0072b2", "#e69f00", "#d55e00", "#009e73", "#8a8f98"
_SPLIT_COLOURS = {"train": _BLUE, "valid_out": _ORANGE, "test_out": _RED}
_VERDICT_COLOURS = {findings.BETTER: _GREEN, findings.WORSE: _RED, findings.UNCLEAR: "#444b55"}
_WIDTH = 4.8  # inches
_NAMED_SOURCES = 25
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "wildtab",
    # Users' names are text, and never TeX.
    "text.parse_math": False,
    "text.usetex": False,
}


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Figures must be both made and saved within this."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        yield


def to_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def split_map(data: Mapping[str, Any]) -> Figure:
    overview = data["map"]
    names, lines = zip(*overview["lines"], strict=True)
    axes = _axes(min(4, 1.5 + 0.16 * len(names)))
    colours = {
        " ": "white",
        ".": "#e3e5e8",
        **dict(zip("tvx", _SPLIT_COLOURS.values(), strict=True)),
    }
    grid = [[list(colours).index(letter) for letter in line] for line in lines]
    axes.imshow(
        grid,
        ListedColormap(list(colours.values())),
        vmin=0,
        vmax=4,
        aspect="auto",
        interpolation="none",
    )
    if len(names) <= _NAMED_SOURCES:
        axes.set_yticks(range(len(names)), map(_short, names))
    else:
        shown = "" if len(names) == overview["sources"] else f"the largest {len(names)} of "
        axes.set(yticks=[], ylabel=f"{shown}{overview['sources']:,} sources")
    axes.set_xticks(
        [-0.5, len(lines[0]) - 0.5][: len(overview["period"])],
        [each.split()[0] for each in overview["period"]],
    )
    for label, side in zip(axes.get_xticklabels(), ("left", "right"), strict=False):
        label.set_horizontalalignment(side)
    key = {**_SPLIT_COLOURS, "unused": colours["."]}
    _legend(axes, handles=[Patch(color=colour, label=name) for name, colour in key.items()])
    return axes.figure


def target_distributions(data: Mapping[str, Any]) -> Figure:
    axes, histograms = _axes(3), data["targets"]
    for name, shares in histograms["shares"].items():
        colour, line = (
            _SPLIT_COLOURS.get(name, _BLUE),
            {"valid_in": "--", "test_in": ":"}.get(name, "-"),
        )
        axes.stairs(
            100 * np.array(shares),
            histograms["edges"],
            label=name,
            color=colour,
            linestyle=line,
            linewidth=1.3,
        )
    if 0 < len(data["classes"]) <= _NAMED_SOURCES:
        axes.set_xticks(
            range(len(data["classes"])), map(_short, data["classes"]), rotation=45, ha="right"
        )
    axes.set(xlabel=_short(next(iter(data["roles"])), 50), ylabel="share of the split's rows (%)")
    _legend(axes, columns=3)
    return axes.figure


def in_and_out(results: Results, rule: str, metric: str) -> Figure:
    methods = list(results.contenders)
    axes = _rows(methods)
    for split, colour, offset in (("test_in", _BLUE, -0.12), ("test_out", _RED, 0.12)):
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
    axes.set_xlabel(metric_name(metric))
    _legend(axes)
    return axes.figure


def verdict(results: Results, rule: str) -> Figure:
    comparisons = findings.compare_with_erm(results, rule)
    axes = _rows(list(comparisons))
    # One wild method must not squeeze the rest into a line, so the axis suits the typical one.
    ends = np.abs(
        [
            each.interval if each.seeds > 1 else each.interval[:1] * 3
            for each in comparisons.values()
        ]
    )
    reach = 1.1 * min(ends.max(), 2.5 * np.median(ends.max(axis=1))) or 1
    for row, comparison in enumerate(comparisons.values()):
        estimate, low, high = comparison.interval
        colour = _VERDICT_COLOURS.get(comparison.verdict, _GREY)
        axes.plot(np.clip([low, high], -reach, reach), [row, row], color=colour, linewidth=1.5)
        if abs(estimate) < reach:
            axes.plot(estimate, row, "o", color=colour, markersize=5)
        else:
            edge, side = math.copysign(reach, estimate), "right" if estimate > 0 else "left"
            axes.plot(edge, row, ">" if estimate > 0 else "<", color=colour, clip_on=False)
            axes.annotate(f"  {estimate:+.3g}  ", (edge, row), ha=side, va="bottom", color=colour)
    axes.axvline(0, color=_GREY, linewidth=1)
    error = error_name(results.study.data["task"])
    axes.set(xlim=(-reach, reach), xlabel=f"test_out {error} minus ERM's (left is better)")
    return axes.figure


def by_source(results: Results, rule: str) -> Figure:
    rows = results.cell_rows("test_out").sum(axis=1)
    errors = {
        method: cells.sum(axis=1) / rows
        for method, cells in _mean_cells(results, rule, "test_out").items()
    }
    order = np.argsort(-next(iter(errors.values())))
    names = [_short(results.study.data["splits"]["test_out"]["domains"][index]) for index in order]
    axes = _rows(names) if len(names) <= _NAMED_SOURCES else _axes(4)
    if len(names) > _NAMED_SOURCES:
        axes.set(yticks=[], ylim=(len(names), -1), ylabel=f"{len(names):,} domains, hardest first")
    for method, values in errors.items():
        look = _look(method, results) | {"markersize": 4 if len(names) <= _NAMED_SOURCES else 2}
        axes.plot(values[order], range(len(names)), "o", **look)
    axes.set_xlim(0, _ceiling(errors))
    axes.set_xlabel(f"test_out {error_name(results.study.data['task'])}")
    _legend(axes)
    return axes.figure


def over_time(results: Results, rule: str) -> Figure:
    axes, start, everything = _axes(3.2), 0, {}
    labels: dict[Any, str] = {}
    for split in ("test_in", "test_out"):
        starts = results.study.data["splits"][split]["period_starts"]
        rows = results.cell_rows(split).sum(axis=0)[: len(starts)]
        positions = start + np.arange(len(starts))
        for method, cells in _mean_cells(results, rule, split).items():
            everything[f"{method} {split}"] = errors = cells.sum(axis=0)[: len(starts)] / rows
            axes.plot(positions, errors, ".-", **_look(method, results))
        axes.text(positions.mean(), 0.02, split, ha="center", transform=axes.get_xaxis_transform())
        labels |= {
            position: first.split()[0] for position, first in zip(positions, starts, strict=True)
        }
        start += len(starts) + 1
    axes.set_xticks(
        list(labels), labels.values(), rotation=60, ha="right", rotation_mode="anchor", fontsize=8
    )
    axes.set(ylim=(0, _ceiling(everything)), ylabel=error_name(results.study.data["task"]))
    if not results.study.data["splits"]["test_out"]["period"]:
        axes.set_xlabel("row number")
    _legend(axes)
    return axes.figure


def validation_against_test(runs: pd.DataFrame, task: str) -> Figure:
    axes = _axes(3.4)
    near = runs[(runs["validation"] <= runs["validation"].median()) | runs["chosen"]]
    for chosen, colour, label in ((False, _GREY, "other runs"), (True, _RED, "selected")):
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
    axes.set(xlabel="validation score", ylabel=f"test_out {error_name(task)}")
    _legend(axes)
    return axes.figure


def search_curves(curves: Mapping[str, Curve], task: str) -> Figure:
    figure, panels = _panels(
        list(curves), "draws searched", f"expected test_out {error_name(task)}"
    )
    for (method, curve), axes in zip(curves.items(), panels, strict=True):
        if method != "erm" and "erm" in curves:
            axes.plot(curves["erm"].x, curves["erm"].mean, color=_GREY, linewidth=1)
        axes.plot(curve.x, curve.mean, color=_BLUE, marker="." if len(curve.x) < 3 else "")
        axes.fill_between(
            curve.x,
            curve.mean - curve.spread,
            curve.mean + curve.spread,
            color=_BLUE,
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
    chosen = {method: each for method, each in results.choices[rule].items() if each}
    error = error_name(results.study.data["task"])
    figure, panels = _panels(list(chosen), "step, or tree", f"validation {error}")
    for choices, axes in zip(chosen.values(), panels, strict=True):
        for record, evaluation, _ in choices:
            for split, colour in (("valid_in", _BLUE), ("valid_out", _ORANGE)):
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
    _legend(panels[0])
    return figure


def _axes(height: float) -> Axes:
    return Figure((_WIDTH, height), layout="constrained").subplots()


def _rows(names: list[str]) -> Axes:
    axes = _axes(1.1 + 0.22 * len(names))
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.6)
    axes.grid(axis="y", color="#eceef0")
    axes.set_axisbelow(True)
    return axes


def _panels(titles: list[str], xlabel: str, ylabel: str) -> tuple[Figure, list[Axes]]:
    columns = min(3, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure((_WIDTH, 1 + 1.2 * rows), layout="constrained")
    panels = [
        figure.add_subplot(rows, columns, index + 1, title=title)
        for index, title in enumerate(titles)
    ]
    for axes in panels:
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(2, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(3))
    figure.supxlabel(xlabel, fontsize=9)
    figure.supylabel(ylabel, fontsize=9)
    return figure, panels


def _legend(axes: Axes, handles: list | None = None, columns: int = 4) -> None:
    """Above the plot, with each label once."""
    by_label = {each.get_label(): each for each in handles or axes.get_legend_handles_labels()[0]}
    axes.figure.legend(
        handles=by_label.values(),
        loc="outside upper center",
        ncols=columns,
        columnspacing=1,
        handletextpad=0.4,
    )


def _look(method: str, results: Results) -> dict[str, Any]:
    if method == "erm":
        return {"color": _RED, "label": "erm", "zorder": 3}
    if results.contenders[method][0].run.id.is_baseline:
        return {"color": _BLUE, "label": "baselines", "alpha": 0.6, "linewidth": 1}
    return {"color": _GREY, "label": "other objectives", "alpha": 0.5, "linewidth": 1}


def _mean_cells(results: Results, rule: str, split: str) -> dict[str, np.ndarray]:
    by_method = {method: results.cells(method, rule, split) for method in results.contenders}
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


def _short(name: str, most: int = 20) -> str:
    name = "".join(character for character in name if character.isprintable())
    return name if len(name) <= most else name[: most - 1] + "…"
