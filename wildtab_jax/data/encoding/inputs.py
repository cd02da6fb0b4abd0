"""A column of numbers or labels as a model's inputs, by an encoding that has been fitted."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from wildtab_jax.data.encoding.labels import Spelling, are_among, level_indices
from wildtab_jax.data.encoding.quantity import Quantity, among_words
from wildtab_jax.data.reading.column import Column, Positions
from wildtab_jax.data.reading.numbers import parse_cell

LINEAR_RANGE = 6.0  # standard deviations
_FLAGS = {"false": "0", "true": "1", "0": "false", "1": "true"}


@dataclasses.dataclass(frozen=True)
class Number:
    """Standardises a column so that no outlier can swamp the rest of it.

    Attributes:
        flags_missing: Whether a second input marks the missing values, which are set to the mean.
        extremes: The least and greatest value in training.
    """

    column: str
    mean: float
    scale: float
    flags_missing: bool
    extremes: Sequence[float]
    reading: Quantity

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def names(self) -> list[str]:
        return [self.column, f"{self.column}: missing"][: self.width]

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    def encode(self, cells: Column, rows: Positions) -> tuple[np.ndarray, np.ndarray]:
        """`[row, width]` inputs, and whether each row's cell is unlike any in training."""
        numbers, is_stray = self.reading.read(cells, rows), self.reading.strays(cells)[rows]
        for word in ("false", "true") if tuple(self.extremes) == (0, 1) and is_stray.any() else ():
            is_flag = among_words(cells, [word])[rows]
            numbers[is_flag], is_stray[is_flag] = float(_FLAGS[word]), False
        missing = np.isnan(numbers)
        scores = (numbers - self.mean) / self.scale
        scores[missing] = 0
        # Beyond the linear range values keep their order, but grow only as a logarithm.
        far = np.abs(scores) > LINEAR_RANGE
        excess = np.abs(scores[far]) - LINEAR_RANGE
        scores[far] = np.copysign(LINEAR_RANGE + np.log1p(excess), scores[far])
        low, high = self.extremes
        slack = 1e-6 * self.scale  # for a value that has been through single precision
        unfamiliar = (numbers < low - slack) | (numbers > high + slack) | is_stray
        if self.flags_missing:
            return np.column_stack([scores, missing]), unfamiliar
        return scores[:, None], unfamiliar | missing

    def decode(self, inputs: np.ndarray) -> np.ndarray:
        """From `[row, width]` inputs back to the column's units, with NaN where it was missing."""
        scores = inputs[:, 0].astype(np.float64)
        # With no flag, a missing value shows only as the mean. A round mean may be a real value.
        is_round = np.isclose(self.mean, float(f"{self.mean:.3g}"), rtol=1e-9)
        missing = inputs[:, 1] > 0 if self.flags_missing else (scores == 0) & ~is_round
        far = np.abs(scores) > LINEAR_RANGE
        excess = np.expm1(np.abs(scores[far]) - LINEAR_RANGE)
        scores[far] = np.copysign(LINEAR_RANGE + excess, scores[far])
        return np.where(missing, np.nan, self.mean + self.scale * scores)


@dataclasses.dataclass(frozen=True)
class Category:
    """One input for each common level, centred so that a rare or unseen level is the average.

    Attributes:
        by_value: Whether an unknown cell with a number in it finds the level of that number.
            Export format 1 stored the level 4WD as 4.
        rare: The `label_digests` of the levels that training had, but gave no input.
    """

    column: str
    levels: Sequence[str]
    shares: Sequence[float]
    reading: Spelling
    by_value: bool = False
    rare: str = ""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def names(self) -> list[str]:
        return [f"{self.column}={level}" for level in self.levels]

    @property
    def width(self) -> int:
        return len(self.levels)

    def encode(self, cells: Column, rows: Positions) -> tuple[np.ndarray, np.ndarray]:
        """`[row, width]` inputs, and whether each row's cell is a label that training lacked."""
        indices = level_indices(cells, rows, self.reading, self.levels)
        if (unknown := indices < 0).any():
            aliases = self._aliases(cells)
            found = level_indices(cells, rows, self.reading, list(aliases))
            indices[unknown] = np.array([*aliases.values(), -1])[found[unknown]]
        table = np.vstack([np.eye(self.width) - self.shares, np.zeros(self.width)])
        if (is_new := indices < 0).any() and self.rare:
            is_new &= ~are_among(cells, rows, self.reading, self.rare)
        return table.astype(np.float32)[indices], is_new

    def decode(self, inputs: np.ndarray) -> np.ndarray:
        """From `[row, width]` inputs back to each row's level index, with NaN for none."""
        return np.where(inputs.max(axis=1) > 0, inputs.argmax(axis=1), np.nan)

    def _aliases(self, cells: Column) -> dict[str, int]:
        """Other keys for the levels, with their indices. True and false are 1 and 0."""
        indices = {level: index for index, level in enumerate(self.levels) if level}
        if indices.keys() in ({"0", "1"}, {"false", "true"}):
            return {_FLAGS[level]: index for level, index in indices.items()}
        if not self.by_value:
            return {}
        values = {parse_cell(level)[:2]: index for level, index in indices.items()}
        spellings = {cell: parse_cell(cell) for cell in cells.text.spellings.to_pylist()}
        found = {
            self.reading.key(cell): (value / (100 if unit == "%" else 1), "")
            for cell, (value, unit, _) in spellings.items()
        }
        return {key: values[value] for key, value in found.items() if value in values}


@dataclasses.dataclass(frozen=True)
class Ignored:
    column: str
    reason: str
