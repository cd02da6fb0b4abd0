"""The look that all figures share. Each is narrow enough to be read on a phone."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, RED, GREEN, GREY = "#0072b2", "#e69f00", "#d55e00", "#009e73", "#8a8f98"
_SPARE_COLOURS = (BLUE, ORANGE, "#cc79a7", "#56b4e9", "#000000")
_MARKERS = ("s", "^", "D", "v", "P", "<", "*")
_WIDTH = 4.8  # inches
NAMED_SOURCES = 25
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
    """Figures must be made within this."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        yield


class _Styled(Figure):
    """Keeps its style whenever it is saved, and shows in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with style():
            super().savefig(*arguments, **options)

    def _repr_svg_(self) -> str:
        return to_svg(self).decode()


def to_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def blank(height: float) -> Figure:
    return _Styled((_WIDTH, height), layout="constrained")


def plot_area(height: float) -> Axes:
    return blank(height).subplots()


def labelled_rows(names: list[str]) -> Axes:
    axes = plot_area(1.1 + 0.22 * len(names))
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.6)
    axes.grid(axis="y", color="#eceef0")
    axes.set_axisbelow(True)
    return axes


def small_panels(titles: list[str], xlabel: str, ylabel: str) -> tuple[Figure, list[Axes]]:
    columns = min(3, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = blank(1 + 1.2 * rows)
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


def add_legend(axes: Axes, handles: list | None = None, columns: int = 4) -> None:
    """Above the plot, with each label once."""
    by_label = {each.get_label(): each for each in handles or axes.get_legend_handles_labels()[0]}
    axes.figure.legend(
        handles=by_label.values(),
        loc="outside upper center",
        ncols=columns,
        columnspacing=1,
        handletextpad=0.4,
    )


def distinct_look(index: int) -> dict[str, str]:
    """A colour and a marker, of which no two in the first 35 are the same. None is red or green."""
    return {
        "color": _SPARE_COLOURS[index % len(_SPARE_COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
    }


def short(name: str, most: int = 20) -> str:
    name = "".join(character for character in name if character.isprintable())
    # Long names often differ only at their ends.
    tail = most // 3
    return name if len(name) <= most else f"{name[: most - 1 - tail]}…{name[-tail:]}"
