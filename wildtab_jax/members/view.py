"""An encoded row as the members see it: skew taken out, the time held, and labels as histories.

A view is plain arrays, which each member stores among its weights:

    keep      [input] which of the encoded inputs pass through, in order
    bent      [skewed] which of those are skewed; `bends` has their zeros, knees, means and scales
    time      the time's place in an encoded row, or none; `clock` has two caps, a mean and a scale
    labels    [label] the places of the label indices, of which a source's is the last
    history_N [level, output] what label N's levels have added to a linear fit

The viewed row is the kept inputs, the held time, the free time, and each label's history.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wildtab_jax.core.records import Arrays
from wildtab_jax.data.encoding.columns import Encoding
from wildtab_jax.data.encoding.context import Bin, Label, source_input, time_input
from wildtab_jax.data.encoding.inputs import LINEAR_RANGE, Number
from wildtab_jax.members.link import knee_of, skewness

_SKEWED, _SAMPLE_ROWS = 1.0, 20_000
_HELD_AT = 0.97  # the share of the training rows that come before the time stops
# A trend is followed this many training periods ahead, and then held.
MOST_TREND = 0.5
MOST_EXCESS = 30.0  # of a standardised number beyond its linear range, as a logarithm


class Layout(NamedTuple):
    """Where an encoded row has each kind of input.

    Attributes:
        numbers: The places of the measurements.
        zeros: What a measurement of 0 is encoded as, or NaN if it can be negative.
        labels: The place of each label's index, with how many levels it has.
    """

    width: int
    numbers: np.ndarray
    zeros: np.ndarray
    labels: dict[int, int]
    source: int | None
    time: int | None

    @classmethod
    def of(cls, encodings: Sequence[Encoding]) -> "Layout":
        numbers, labels, place = {}, {}, 0
        for each in encodings:
            if isinstance(number := getattr(each, "days", each), Number):
                is_signed = number.extremes[0] < 0
                numbers[place] = np.nan if is_signed else -number.mean / number.scale
            elif isinstance(each, Label | Bin):
                labels[place] = len(each.levels)
            place += each.width
        places, zeros = np.array(list(numbers), int), np.array(list(numbers.values()), float)
        return cls(place, places, zeros, labels, source_input(encodings), time_input(encodings))

    @property
    def plain(self) -> np.ndarray:
        """The places of the inputs that are neither a label's index nor the time."""
        return np.setdiff1d(np.arange(self.width), [*self.labels, self.time or -1])


def fit_view(inputs: np.ndarray, layout: Layout, keep: np.ndarray, may_bend: bool) -> Arrays:
    """A view without histories, for the training rows' `[row, input]` values."""
    sample, bent, bends = inputs[:: 1 + len(inputs) // _SAMPLE_ROWS], [], []
    may = np.isin(layout.numbers, keep) & may_bend
    for place, zero in zip(layout.numbers[may], layout.zeros[may], strict=True):
        values = np.maximum(_unsquashed(sample[:, place]) - zero, 0)
        if skewness(values) > _SKEWED and len(np.unique(values)) > 2:
            linked = np.arcsinh(values / (knee := knee_of(values)))
            bent.append(np.searchsorted(keep, place))
            bends.append((zero, knee, linked.mean(), linked.std()))
    view = {"keep": keep, "bent": np.array(bent, int), "bends": np.reshape(bends, (-1, 4)).T}
    view |= {"time": np.zeros(0, int), "clock": np.zeros(4), "labels": np.zeros(0, int)}
    if layout.time is not None and (times := inputs[:, layout.time]).std() > 0:
        cap, end = np.quantile(times, _HELD_AT), times.max() + MOST_TREND * np.ptp(times)
        view["time"] = np.array([layout.time])
        view["clock"] = np.array([cap, end, times.mean(dtype=float), times.std(dtype=float)])
    return view


def apply_view(view: Arrays, inputs: np.ndarray) -> np.ndarray:
    """From encoded rows to `[row, feature]` in float32."""
    plain, (zero, knee, mean, scale) = inputs.take(view["keep"], axis=1), view["bends"]
    values = np.maximum(_unsquashed(plain[:, view["bent"]]) - zero, 0)
    plain[:, view["bent"]] = (np.arcsinh(values / knee) - mean) / scale
    times = np.zeros((len(inputs), 2))
    if len(view["time"]):
        times = np.minimum(inputs[:, view["time"]], view["clock"][:2]) - view["clock"][2]
        times /= view["clock"][3]
    histories = [
        view[f"history_{index}"][inputs[:, place].astype(int)]
        for index, place in enumerate(view["labels"])
    ]
    return np.concatenate([plain, times, *histories], axis=1, dtype=np.float32)


def _unsquashed(scores: np.ndarray) -> np.ndarray:
    """Undoes the logarithm that an encoding takes of a number far from the mean."""
    excess = np.clip(scores.astype(np.float64) - LINEAR_RANGE, 0, MOST_EXCESS)
    return np.minimum(scores, LINEAR_RANGE) + np.expm1(excess)
