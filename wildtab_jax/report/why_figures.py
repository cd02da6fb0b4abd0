"""Pictures of what moved, and of where a model is off."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from wildtab_jax.analysis.shift.batches import BATCHES
from wildtab_jax.core.metrics import Metric
from wildtab_jax.report.canvas import (
    BLUE,
    GREEN,
    GREY,
    NAMED_SOURCES,
    ORANGE,
    RED,
    add_legend,
    blank,
    labelled_rows,
    plot_area,
    short,
)
from wildtab_jax.report.numbers import amount
from wildtab_jax.store.diagnosis import Decomposition, Group, Move, Part
from wildtab_jax.store.profile import InputProfile, Profile

_RANKED, _DRAWN, _LEVELS, _DATES = 10, 4, 5, 12
_KEPT = 6  # sources of each set of rows, however many the others have
_LEAST_HEIGHT = 0.002  # of a bin that is kept at the ends of a histogram


def inputs(profile: Profile, moves: Sequence[Move], others: str) -> dict[str, Figure]:
    """The ranking and, as far as the profile allows, the leading inputs' distributions."""
    own = {each.name: each for each in profile.inputs}
    drawn = {"moved": _ranking(moves[:_RANKED], profile.importance)} if moves else {}
    if pairs := [(own[each.name], each) for each in moves if each.heights][:_DRAWN]:
        drawn["distributions"] = _distributions(pairs, others)
    return drawn


def kind(parts: Sequence[Part], split: Decomposition, metric: Metric) -> Figure:
    near, far = parts[0].whole, parts[-1].whole
    from_inputs, relation = float(split.inputs or 0), float(split.relation or 0)
    names = [near.name, "different inputs", "changed relation", far.name]
    axes = labelled_rows([_wrapped(each) for each in names])
    axes.figure.set_figheight(2.1)
    sizes = [near.error, from_inputs, relation, far.error]
    starts = [0, near.error, near.error + from_inputs, 0]
    axes.barh(range(4), sizes, 0.6, starts, color=[BLUE, ORANGE, GREEN, RED])
    ends = np.maximum(starts, np.add(starts, sizes))
    for row, (size, end) in enumerate(zip(sizes, ends, strict=True)):
        axes.annotate(
            amount(size, sign="+" * (row in (1, 2))),
            (end, row),
            (4, 0),
            textcoords="offset points",
            va="center",
        )
    axes.set(xlim=(0, 1.2 * ends.max()), xlabel=metric.error_title)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.grid(False, axis="y")
    return axes.figure


def clear_bias(group: Group, among: int) -> float:
    """What luck cannot explain of it. Among many groups, one is bound to stand out a little."""
    # A few rows or batches tell their own spread poorly, as Student's t allows for.
    stderrs = math.sqrt(2 * math.log(20 * among)) * (1 + 4 / min(group.rows, BATCHES))
    return abs(group.bias) - stderrs * group.bias_stderr


def most_biased(groups: Sequence[Group]) -> list[Group]:
    """The most clearly off first, so that small sources do not fill the top."""
    return sorted(groups, key=lambda each: -clear_bias(each, len(groups)))


def bias_by_source(parts: Mapping[str, Sequence[Group]], label: str, scale: float) -> Figure:
    """The last part has the first claim on the rows of the figure."""
    shown, waiting = list[list[Group]](), list(parts.values())
    while waiting:
        groups = most_biased(waiting.pop())
        room = NAMED_SOURCES - sum(map(len, shown)) - sum(min(len(each), _KEPT) for each in waiting)
        shown.append(sorted(groups[:room], key=lambda group: -group.bias))
    axes, start = labelled_rows([short(group.name) for each in shown for group in each]), 0
    for name, groups, colour in zip(
        list(parts)[::-1], shown, _colours(len(parts))[::-1], strict=True
    ):
        count = f" ({len(groups)} of {len(parts[name]):,})" * (len(groups) < len(parts[name]))
        biases, errors = _biases(groups, scale)
        rows, start = start + np.arange(len(groups)), start + len(groups)
        axes.errorbar(
            biases, rows, xerr=errors, fmt="o", markersize=4, color=colour, label=name + count
        )
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    if len(parts) > 1:
        add_legend(axes, columns=1)
    return axes.figure


def bias_over_time(parts: Sequence[Part], label: str, scale: float) -> Figure:
    axes, start, dates = plot_area(3.3), 0, dict[int, str]()
    for part, colour in zip(parts, _colours(len(parts)), strict=True):
        biases, errors = _biases(part.by_period, scale)
        places, start = start + np.arange(len(biases)), start + len(biases) + 1
        axes.plot(places, biases, ".-", color=colour, label=part.whole.name)
        axes.fill_between(
            places, biases - errors, biases + errors, color=colour, alpha=0.15, linewidth=0
        )
        named = list(zip(places, part.by_period, strict=True))[
            :: math.ceil(len(places) * len(parts) / _DATES) or 1
        ]
        dates |= {int(place): period.name.split()[0] for place, period in named}
    axes.axhline(0, color=GREY, linewidth=1)
    axes.set_xticks(
        list(dates), dates.values(), rotation=60, ha="right", rotation_mode="anchor", fontsize=8
    )
    axes.set_ylabel(_wrapped(label, 28))
    add_legend(axes, columns=1)
    return axes.figure


def _ranking(moves: Sequence[Move], importance: Mapping[str, float]) -> Figure:
    figure = blank(0.8 + 0.24 * len(moves))
    left, right = figure.subplots(1, 2, sharey=True)
    bars = (
        (left, "shift", RED, [each.shift for each in moves]),
        (right, "importance", BLUE, [importance[each.name] for each in moves]),
    )
    for axes, title, colour, values in bars:
        drawn = axes.barh(range(len(moves)), values, 0.6, color=colour)
        axes.bar_label(drawn, [f"{each:.0%}" for each in values], padding=2, fontsize=8)
        axes.set(title=title, xticks=[], xlim=(0, 1.25 if axes is left else 1.3 * max(values) or 1))
        axes.spines["bottom"].set_visible(False)
        axes.tick_params(left=False)
    left.set_yticks(range(len(moves)), [short(each.name, 24) for each in moves])
    left.set_ylim(len(moves) - 0.5, -0.5)
    return figure


def _distributions(pairs: Sequence[tuple[InputProfile, Move]], others: str) -> Figure:
    columns = min(2, len(pairs))
    rows = math.ceil(len(pairs) / columns)
    figure = blank(0.5 + 1.5 * rows)
    for index, (own, move) in enumerate(pairs):
        axes = figure.add_subplot(rows, columns, index + 1, title=short(own.name, 28))
        axes.tick_params(labelsize=8)
        (_levels if own.levels else _histograms)(axes, own, move, others)
    add_legend(figure.axes[0], columns=2)
    return figure


def _histograms(axes: Axes, own: InputProfile, move: Move, others: str) -> None:
    heights = np.array([own.heights, move.heights])
    filled = np.flatnonzero(heights.max(axis=0) >= _LEAST_HEIGHT * heights.max())
    bins = slice(max(filled[0] - 1, 0), filled[-1] + 2)
    edges = own.grid[bins.start : bins.stop + 1]
    axes.stairs(heights[0, bins], edges, fill=True, color=BLUE, alpha=0.35, label="training")
    axes.stairs(heights[1, bins], edges, color=RED, linewidth=1.4, label=others)
    axes.xaxis.set_major_locator(MaxNLocator(3))
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _levels(axes: Axes, own: InputProfile, move: Move, others: str) -> None:
    """Those whose shares changed most."""
    heights = np.array([own.shares, move.heights])
    names = [*(each or "(blank)" for each in own.levels), "(rare or new)"]
    changed = np.argsort(-np.abs(heights[1] - heights[0]), kind="stable")[:_LEVELS]
    shown = np.sort(changed[heights[:, changed].any(axis=0)])
    rows = np.arange(len(shown))
    axes.barh(rows - 0.2, heights[0, shown], 0.4, color=BLUE, alpha=0.35, label="training")
    axes.barh(rows + 0.2, heights[1, shown], 0.4, color=RED, label=others)
    axes.set_yticks(rows, [short(names[index], 13) for index in shown])
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(2, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _colours(parts: int) -> list[str]:
    """As the splits have them: blue is like training, and red furthest from it."""
    return [*(BLUE, ORANGE)[: parts - 1], RED]


def _biases(groups: Sequence[Group], scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Each bias, and two of its standard errors."""
    pairs = np.reshape([(each.bias, 2 * each.bias_stderr) for each in groups], (-1, 2))
    return scale * pairs[:, 0], scale * pairs[:, 1]


def _wrapped(text: str, width: int = 18) -> str:
    return textwrap.fill(text, width)
