"""The recipe's last step: from blended predictions to probabilities and intervals that hold.

Values are standardised. Whatever differs between new and known sources is a pair, in that order.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MOST_NOVELTY, NOVELTY_WIDENING = 6.0, 0.5  # in standard deviations, and for each of those
MOST_DISAGREEMENT = 10.0  # times the usual


class Situation(NamedTuple):
    """What tells how far off each row's prediction may be. Each is `[row]`.

    Attributes:
        spreads: How far the members lie from their blend, on average.
        horizons: How long after training the row is, in lengths of the training period.
        novelties: How far its measurements lie beyond their ranges in training.
    """

    predictions: np.ndarray
    spreads: np.ndarray
    horizons: np.ndarray
    novelties: np.ndarray

    def take(self, rows: np.ndarray) -> "Situation":
        return Situation(*(each[rows] for each in self))


@dataclasses.dataclass(frozen=True)
class Band:
    """How far an interval reaches `below` and `above` a prediction, at each of some `knots`.

    Attributes:
        spreads: The members' usual disagreement at each knot.
        by_spread: The share of the width that follows a row's own disagreement.
        growth: The variance of the error is taken to rise as 1 + growth * horizon.
        floor: If there is one, widths beyond the last knot keep their share of the distance to it.
    """

    knots: Sequence[float]
    below: Sequence[float]
    above: Sequence[float]
    spreads: Sequence[float]
    by_spread: float
    growth: float
    floor: float | None

    def stretch(self, rows: Situation) -> np.ndarray:
        """`[row]` factors on the widths at the knots."""
        beyond = 1.0
        if self.floor is not None and self.knots[-1] > self.floor:
            beyond = np.maximum((rows.predictions - self.floor) / (self.knots[-1] - self.floor), 1)
        usual = beyond * np.interp(rows.predictions, self.knots, self.spreads)
        disagreement = np.minimum(rows.spreads / usual, MOST_DISAGREEMENT)
        return (
            beyond
            * (1 + self.by_spread * (disagreement - 1))
            * np.sqrt(1 + self.growth * np.maximum(rows.horizons, 0))
            * (1 + NOVELTY_WIDENING * rows.novelties)
        )

    def reaches(self, rows: Situation) -> np.ndarray:
        """`[2, row]`: how far below and above each prediction its interval goes."""
        sides = [np.interp(rows.predictions, self.knots, each) for each in (self.below, self.above)]
        return self.stretch(rows) * sides


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Corrects a blend. Classes use `sharpness`, and a numeric target the other fields.

    Attributes:
        sharpness: The powers that probabilities are raised to.
        floor: No prediction or bound is lower. It is 0 in the target's units, or None.
        numbers: The places of the measurements in an encoded row, with their `lows` and `highs`.
    """

    sharpness: Sequence[float] = (1.0, 1.0)
    bands: Sequence[Band] = ()
    floor: float | None = None
    numbers: Sequence[int] = ()
    lows: Sequence[float] = ()
    highs: Sequence[float] = ()

    def apply(self, blended: np.ndarray, is_known: np.ndarray) -> np.ndarray:
        """`[row, output]` values raised to the floor, or probabilities sharpened."""
        if blended.shape[1] == 1:
            return blended if self.floor is None else np.maximum(blended, self.floor)
        new, known = self.sharpness
        return sharpened(blended, np.where(is_known, known, new)[:, None])

    def bounds(self, rows: Situation, is_known: np.ndarray) -> np.ndarray:
        """`[2, row]` lower and upper ends."""
        new, known = (band.reaches(rows) for band in self.bands)
        ends = rows.predictions + [[-1], [1]] * np.where(is_known, known, new)
        return ends if self.floor is None else np.maximum(ends, self.floor)


def sharpened(chances: np.ndarray, power: np.ndarray | float) -> np.ndarray:
    raised = np.maximum(chances, 1e-12) ** power
    return raised / raised.sum(axis=1, keepdims=True)


def novelties(numbers: np.ndarray, lows: Sequence[float], highs: Sequence[float]) -> np.ndarray:
    """`[row]`: the furthest that any of the `[row, number]` values lies beyond its range."""
    beyond = np.maximum(np.subtract(lows, numbers), np.subtract(numbers, highs))
    return np.minimum(beyond.max(axis=1, initial=0), MOST_NOVELTY)


def blend_and_spread(shares: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `[row, output]` blend of `[member, row, output]` predictions, and its `[row]` spread.

    Args:
        shares: `[member, row]`, or `[member, 1]`.
    """
    blended = (shares[..., None] * predictions).sum(axis=0)
    return blended, (shares * abs(predictions[..., 0] - blended[:, 0])).sum(axis=0)
