"""How far each input has moved from the training rows.

The shift is the total variation distance over an input's bins: the share of the rows that would
have to change bins for the two sets to match. It means the same for numbers and for labels.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from wildtab_jax.analysis.shift.inputs import Input
from wildtab_jax.analysis.shift.rows import Rows
from wildtab_jax.data.encoding.context import Label
from wildtab_jax.data.encoding.inputs import Category, Number
from wildtab_jax.store.diagnosis import Move
from wildtab_jax.store.profile import InputProfile

# The thin bins at the ends show values that leave the range.
_CUTS = np.array([0.01, *np.arange(1, 10) / 10, 0.99])
_DRAWN_BINS = 40
_LEAST_ROWS, _MOST_ROWS, _MOST_VALUES = 4000, 100_000, 2_000_000
_LEAST_BIN_ROWS, _LEAST_GROUP_ROWS, _MOST_HALVINGS = 5, 30, 8
# What an input is allowed from one period to the next, if its training rows are not known.
_UNKNOWN_SWING, _MANY_LEVELS = 0.3, 50


class Counts:
    """One input's rows in the bins of its profile. They are added a piece at a time."""

    def __init__(self, profile: InputProfile) -> None:
        self.profile, self.total = profile, 0.0
        self.binned = np.zeros(_bin_count(profile))
        self.drawn = np.zeros(max(len(profile.grid) - 1, 0))

    def add(self, values: np.ndarray) -> "Counts":
        self.binned += np.bincount(bins(self.profile, values), minlength=len(self.binned))
        present = values[~np.isnan(values)]
        self.total += float(present.sum())
        if len(self.drawn):
            self.drawn += _histogram(present, np.array(self.profile.grid))
        return self

    def move(self, training_rows: int) -> Move:
        profile, rows = self.profile, self.binned.sum()
        shares, present = self.binned / rows, rows - self.binned[-1]
        mean = self.total / present if present and not profile.levels else None
        if profile.shares:
            shift = float(distance(shares, np.array(profile.shares)))
            luck = float(chance_distance(np.array(profile.shares), 1 / rows + 1 / training_rows))
        else:  # as between two normal curves of one width
            apart = 0 if mean is None else abs(mean - profile.mean) / (profile.deviation or 1)
            shift, luck = math.erf(apart / math.sqrt(8)), 1 / (math.pi * math.sqrt(rows))
        heights = shares if profile.levels else self.drawn / rows
        return Move(profile.name, shift, luck, float(shares[-1]), mean, _rounded(heights))


def distance(shares: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Between `[..., bin]` shares."""
    return np.abs(shares - others).sum(axis=-1) / 2


def chance_distance(shares: np.ndarray, variance: float | np.ndarray) -> np.ndarray:
    """The mean `distance` between samples of the same shares. `variance` sums 1 / their rows."""
    return np.minimum(np.sqrt(shares * (1 - shares)).sum() * np.sqrt(variance / (2 * np.pi)), 1)


def bins(profile: InputProfile, values: np.ndarray) -> np.ndarray:
    """Each value's bin or level. The last is for a value with none."""
    found = values if profile.levels else np.searchsorted(profile.edges, values)
    return np.where(np.isnan(values), _bin_count(profile) - 1, found).astype(np.intp)


def by_priority(moves: Iterable[Move], importance: Mapping[str, float]) -> list[Move]:
    """An input that both moved and matters comes first."""
    return sorted(
        moves,
        key=lambda each: (max(each.shift - each.luck, 0.01) * importance[each.name], each.shift),
        reverse=True,
    )


def rows_to_count(inputs: Sequence[Input]) -> int:
    """More would take longer, and change a shift by about a point."""
    return int(np.clip(_MOST_VALUES // max(len(inputs), 1), _LEAST_ROWS, _MOST_ROWS))


def profile_inputs(inputs: Sequence[Input], training: Rows) -> list[InputProfile]:
    """With how far the training rows' own periods and sources lie from the whole."""
    training = training.sample(rows_to_count(inputs))
    count, periods = len(training.targets), None
    halvings = min(int(np.log2(max(count / _LEAST_GROUP_ROWS, 1))), _MOST_HALVINGS)
    if training.times is not None and halvings:
        earlier = np.searchsorted(np.sort(training.times), training.times)
        periods = earlier * 2**halvings // count
    sources = None if training.sources is None else training.sources.codes.astype(np.intp)
    return [
        _profile(each, each.values(training.inputs), periods, halvings, sources) for each in inputs
    ]


def rough_profile(each: Input) -> InputProfile:
    """What the encoding alone remembers of the training rows."""
    if isinstance(each.encoding, Number):
        mean, scale = each.encoding.mean, each.encoding.scale
        return InputProfile(each.name, (), (), (), (), (), mean, scale, [_UNKNOWN_SWING])
    even = [1 / len(each.levels)] * len(each.levels)
    shares = each.encoding.shares if isinstance(each.encoding, Category) else even
    # It does not say how many rows had a rarer level than those it lists.
    is_open = len(each.levels) > _MANY_LEVELS or isinstance(each.encoding, Label)
    swing = 1.0 if is_open else _UNKNOWN_SWING
    return InputProfile(each.name, each.levels, (), [*shares, 0.0], by_period=[swing])


def _profile(
    each: Input,
    values: np.ndarray,
    periods: np.ndarray | None,
    halvings: int,
    sources: np.ndarray | None,
) -> InputProfile:
    present, about = np.sort(values[~np.isnan(values)]), dict[str, Any]()
    if not each.levels and len(present):
        grid = _grid(present)
        about = {
            "edges": _edges(present).tolist(),
            "grid": grid.tolist(),
            "heights": _rounded(_histogram(present, grid) / len(values)),
            "mean": float(present.mean()),
            "deviation": float(present.std()),
        }
    bare = InputProfile(each.name, each.levels, about.pop("edges", ()), ())
    binned, size = bins(bare, values), _bin_count(bare)
    shares = np.bincount(binned, minlength=size) / len(values)

    def counts(groups: np.ndarray, count: int) -> np.ndarray:
        return np.bincount(groups * size + binned, minlength=count * size).reshape(count, size)

    if periods is not None:
        finest = counts(periods, 2**halvings)
        coarser = (finest.reshape(2**n, -1, size).sum(axis=1) for n in range(1, halvings + 1))
        about["by_period"] = _rounded(
            np.sqrt([_squared_shifts(each, shares)[0].max(initial=0) for each in coarser])
        )
    if sources is not None:
        squares, rows = _squared_shifts(counts(sources, sources.max() + 1), shares)
        about["by_source"] = math.sqrt(max(np.average(squares, weights=rows), 0))
    return InputProfile(each.name, each.levels, bare.edges, shares.tolist(), **about)


def _squared_shifts(counts: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of `[group, bin]` counts, less what luck explains, and the rows of those groups."""
    counts = counts[counts.any(axis=1)]
    rows = counts.sum(axis=1)
    shifts = distance(counts / rows[:, None], shares)
    return shifts**2 - chance_distance(shares, 1 / rows) ** 2, rows


def _edges(ordered: np.ndarray) -> np.ndarray:
    """Each lies between two values, so that rounding moves no row and no cell is stored."""
    steps = np.flatnonzero(np.diff(ordered)) + 1
    steps = steps[(steps >= _LEAST_BIN_ROWS) & (steps <= len(ordered) - _LEAST_BIN_ROWS)]
    if not len(steps):
        return np.zeros(0)
    nearest = np.searchsorted((steps[1:] + steps[:-1]) / 2, _CUTS * len(ordered))
    chosen = steps[np.unique(nearest)]
    return (ordered[chosen - 1] + ordered[chosen]) / 2


def _grid(ordered: np.ndarray) -> np.ndarray:
    """Round edges that reach well beyond the training rows, to where others may have moved."""
    low, high = np.quantile(ordered, [0.02, 0.98])
    reach = high - low or ordered[-1] - ordered[0] or 1
    width = float(f"{2.2 * reach / _DRAWN_BINS:.1g}")
    is_whole = np.allclose(ordered, ordered.round(), rtol=0, atol=1e-3) and reach >= 0.5
    width = max(round(width), 1) if is_whole else width
    first, last = (low - 0.6 * reach) // width - 1, (high + 0.6 * reach) // width + 2
    # Off the round numbers, on which measurements pile up.
    return np.arange(first, last + 1) * width - (0.5 if is_whole else width / 1000)


def _histogram(values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    places = np.clip((values - grid[0]) / (grid[1] - grid[0]), 0, len(grid) - 2)
    return np.bincount(places.astype(np.intp), minlength=len(grid) - 1)


def _bin_count(profile: InputProfile) -> int:
    return (len(profile.levels) or len(profile.edges) + 1) + 1


def _rounded(values: np.ndarray) -> list[float]:
    return values.round(4).tolist()
