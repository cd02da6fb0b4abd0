"""From a table's columns to a model's inputs. Everything here is fitted on training rows alone."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

# Loggers and exports write these where they have no reading.
_SENTINELS = np.outer([-1, 1], [99, 99.9, 999, 999.9, 9999, 9999.9, 99999, 999999, 9999999]).ravel()
_TAIL_SHARE = 0.01
_LINEAR_RANGE = 6.0  # standard deviations
_MIN_LEVEL_ROWS = 5
_MAX_LEVELS = 64


@dataclasses.dataclass(frozen=True)
class Number:
    """Standardises a column so that no outlier or sentinel can swamp the rest of it.

    Attributes:
        sentinels: Codes such as -9999 that lie far from the other values, and so mean "missing".
        flags_missing: Whether a second input marks the missing values, which are set to the mean.
    """

    column: str
    mean: float
    scale: float
    sentinels: tuple[float, ...]
    flags_missing: bool

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    def encode(self, values: pd.Series) -> np.ndarray:
        numbers = values.to_numpy(np.float64, na_value=np.nan)
        missing = ~np.isfinite(numbers) | _is_among(numbers, self.sentinels)
        scores = np.where(missing, 0, (numbers - self.mean) / self.scale)
        # Beyond the linear range values keep their order, but grow only as a logarithm.
        clipped = np.clip(scores, -_LINEAR_RANGE, _LINEAR_RANGE)
        scores = clipped + np.sign(scores) * np.log1p(np.abs(scores - clipped))
        return np.column_stack([scores, missing][: self.width])


@dataclasses.dataclass(frozen=True)
class Category:
    """One input for each common level, centred so that a rare or unseen level is the average."""

    column: str
    levels: tuple[str, ...]
    shares: tuple[float, ...]

    @property
    def width(self) -> int:
        return len(self.levels)

    def encode(self, values: pd.Series) -> np.ndarray:
        table = np.vstack([np.eye(self.width) - self.shares, np.zeros(self.width)])
        return table.astype(np.float32)[pd.Index(self.levels).get_indexer(_labels(values))]


@dataclasses.dataclass(frozen=True)
class Ignored:
    column: str
    reason: str


Encoding = Number | Category


def fit_column(values: pd.Series) -> Encoding | Ignored:
    """Chooses a column's encoding from its training rows."""
    name = str(values.name)
    if values.isna().all():
        return Ignored(name, "empty in training")
    if values.nunique(dropna=False) == 1:
        return Ignored(name, "constant in training")
    if pd.api.types.is_datetime64_any_dtype(values):
        return Ignored(name, "dates")
    if pd.api.types.is_numeric_dtype(values):
        return _fit_number(name, values.to_numpy(np.float64, na_value=np.nan))
    return _fit_category(name, values)


def encode(encodings: Sequence[Encoding], table: pd.DataFrame) -> np.ndarray:
    """`[row, input]`, worked out in float64 and stored in float32."""
    edges = np.cumsum([0] + [encoding.width for encoding in encodings])
    inputs = np.empty((len(table), edges[-1]), np.float32)
    for encoding, start in zip(encodings, edges, strict=False):
        inputs[:, start : start + encoding.width] = encoding.encode(table[encoding.column])
    return inputs


def _fit_number(name: str, numbers: np.ndarray) -> Number | Ignored:
    finite = numbers[np.isfinite(numbers)]
    if not len(finite):
        return Ignored(name, "empty in training")
    ordinary = finite[~_is_among(finite, _SENTINELS)]
    sentinels: tuple[float, ...] = ()
    if len(ordinary) and (reach := np.ptp(ordinary)):
        far = (ordinary.min() - 3 * reach > _SENTINELS) | (ordinary.max() + 3 * reach < _SENTINELS)
        sentinels = tuple(_SENTINELS[far].tolist())
    known = finite[~_is_among(finite, sentinels)]

    # The moments ignore how far the outermost values lie, unless they are all that varies.
    ends = (
        np.quantile(known, _TAIL_SHARE, method="higher"),
        np.quantile(known, 1 - _TAIL_SHARE, method="lower"),
    )
    body = np.clip(known, *ends) if ends[0] < ends[1] else known
    scale = float(body.std()) if np.ptp(body) else 1.0
    return Number(name, float(body.mean()), scale, sentinels, len(known) < len(numbers))


def _fit_category(name: str, values: pd.Series) -> Category | Ignored:
    counts = _labels(values).value_counts().sort_index()
    common = counts[counts >= _MIN_LEVEL_ROWS].nlargest(_MAX_LEVELS).sort_index()
    if not any(common.index):
        return Ignored(name, "an id or free text")
    return Category(name, tuple(common.index), tuple((common / common.sum()).tolist()))


def _labels(values: pd.Series) -> pd.Series:
    """A missing value is a level of its own."""
    return values.astype(str).fillna("")


def _is_among(numbers: np.ndarray, codes: Sequence[float] | np.ndarray) -> np.ndarray:
    # In single precision, so that 999.9 matches however it was stored.
    with np.errstate(over="ignore"):
        return np.isin(numbers.astype(np.float32), np.asarray(codes, np.float32))
