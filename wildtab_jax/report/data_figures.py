"""Pictures of the split, from the summaries in the study."""

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from wildtab_jax.data.splitting.overview import MAP_LETTERS
from wildtab_jax.report.canvas import BLUE, NAMED_SOURCES, ORANGE, RED, add_legend, plot_area, short
from wildtab_jax.store.summary import DataSummary

_SPLIT_COLOURS = {"train": BLUE, "valid_out": ORANGE, "test_out": RED}


def split_map(data: DataSummary) -> Figure:
    overview = data.map
    names, lines = zip(*overview.lines, strict=True)
    axes = plot_area(min(4, 1.5 + 0.16 * len(names)))
    colours = {
        " ": "white",
        ".": "#e3e5e8",
        **dict(zip(MAP_LETTERS.values(), _SPLIT_COLOURS.values(), strict=True)),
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
    if len(names) <= NAMED_SOURCES:
        axes.set_yticks(range(len(names)), map(short, names))
    else:
        shown = "" if len(names) == overview.sources else f"the largest {len(names)} of "
        axes.set(yticks=[], ylabel=f"{shown}{overview.sources:,} sources")
    axes.set_xticks(
        [-0.5, len(lines[0]) - 0.5][: len(overview.period)],
        [each.split()[0] for each in overview.period],
    )
    for label, side in zip(axes.get_xticklabels(), ("left", "right"), strict=False):
        label.set_horizontalalignment(side)
    key = {**_SPLIT_COLOURS, "unused": colours["."]}
    add_legend(axes, handles=[Patch(color=colour, label=name) for name, colour in key.items()])
    return axes.figure


def target_distributions(data: DataSummary) -> Figure:
    axes, histograms = plot_area(3), data.targets
    for name, shares in histograms.shares.items():
        colour = _SPLIT_COLOURS.get(name, BLUE)
        line = {"valid_in": "--", "test_in": ":"}.get(name, "-")
        axes.stairs(
            100 * np.array(shares),
            histograms.edges,
            label=name,
            color=colour,
            linestyle=line,
            linewidth=1.3,
        )
    if 0 < len(data.target.classes) <= NAMED_SOURCES:
        axes.set_xticks(
            range(len(data.target.classes)),
            map(short, data.target.classes),
            rotation=45,
            ha="right",
        )
    axes.set(xlabel=short(data.target.name, 50), ylabel="share of the split's rows (%)")
    add_legend(axes, columns=3)
    return axes.figure
