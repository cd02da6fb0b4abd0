"""From a table's columns to a model's inputs. Everything here is fitted on training rows alone."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from wildtab_jax.data.labels import label_key
from wildtab_jax.data.numbers import is_blank, to_numbers
from wildtab_jax.data.times import looks_like_dates

# Loggers and exports write these where they have no reading.
_NINES = [999, 999.9, 9999, 9999.9, 99999, 999999, 9999999]
_SENTINELS = np.array(
    [
        *_NINES,
        *np.negative([99, 99.9, 99.99, 999.99, 9999.99, *_NINES]),
        -32768,
        32767,
        65535,
        -(2**31),
        2**31,
        1e20,
    ]
)
_FAR = 3  # times the spread of the other values
_LINEAR_RANGE = 6.0  # standard deviations
_MIN_LEVEL_ROWS = 5
_MAX_LEVELS = 64
ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|index|key|code|no|nr)\W*$|^(unnamed|column \d))|[a-z](Id|ID)$"
)


@dataclasses.dataclass(frozen=True)
class Number:
    """Standardises a column so that no outlier or sentinel can swamp the rest of it.

    Attributes:
        sentinels: Codes such as -9999 that lie far from the other values, and so mean "missing".
        flags_missing: Whether a second input marks the missing values, which are set to the mean.
        extremes: The least and greatest value in training.
        unit: What followed the numbers in the file, if anything did.
    """

    column: str
    mean: float
    scale: float
    sentinels: Sequence[float]
    flags_missing: bool
    extremes: Sequence[float]
    unit: str = ""

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    def encode(self, values: pd.Series) -> np.ndarray:
        numbers = to_numbers(values)
        missing = ~np.isfinite(numbers) | is_among(numbers, self.sentinels)
        scores = (numbers - self.mean) / self.scale
        scores[missing] = 0
        # Beyond the linear range values keep their order, but grow only as a logarithm.
        far = np.abs(scores) > _LINEAR_RANGE
        excess = np.abs(scores[far]) - _LINEAR_RANGE
        scores[far] = np.copysign(_LINEAR_RANGE + np.log1p(excess), scores[far])
        return np.column_stack([scores, missing]) if self.flags_missing else scores[:, None]

    def is_unfamiliar(self, values: pd.Series) -> np.ndarray:
        """Whether each value lies beyond those in training, or is missing where none was."""
        numbers = to_numbers(values)
        missing = ~np.isfinite(numbers) | is_among(numbers, self.sentinels)
        low, high = self.extremes
        slack = 1e-6 * self.scale  # for a value that has been through single precision
        beyond = (numbers < low - slack) | (numbers > high + slack)
        return np.where(missing, not self.flags_missing, beyond)


@dataclasses.dataclass(frozen=True)
class Category:
    """One input for each common level, centred so that a rare or unseen level is the average."""

    column: str
    levels: Sequence[str]
    shares: Sequence[float]

    @property
    def width(self) -> int:
        return len(self.levels)

    def encode(self, values: pd.Series) -> np.ndarray:
        table = np.vstack([np.eye(self.width) - self.shares, np.zeros(self.width)])
        return table.astype(np.float32)[self._indices(values)]

    def is_unfamiliar(self, values: pd.Series) -> np.ndarray:
        return self._indices(values) < 0

    def _indices(self, values: pd.Series) -> np.ndarray:
        codes, levels = _levels(values)
        return pd.Index(self.levels).get_indexer(levels)[codes]


@dataclasses.dataclass(frozen=True)
class Ignored:
    column: str
    reason: str


_ID_OR_TEXT = "an id or free text, with too few repeated values"
DROPPED = "in data.drop"
Encoding = Number | Category
_KINDS = {"number": Number, "category": Category, "ignored": Ignored}


def to_json(fitted: Encoding | Ignored) -> dict[str, Any]:
    return {"kind": type(fitted).__name__.lower(), **dataclasses.asdict(fitted)}


def from_json(fields: Mapping[str, Any]) -> Encoding | Ignored:
    return _KINDS[fields["kind"]](**{name: fields[name] for name in fields if name != "kind"})


def encode(
    encodings: Sequence[Encoding], read: Callable[[str], pd.Series], rows: int
) -> np.ndarray:
    """`[row, input]`. It works in float64 and stores float32, one column at a time."""
    values, start = np.empty((rows, sum(each.width for each in encodings)), np.float32), 0
    for each in encodings:
        values[:, start : start + each.width] = each.encode(read(each.column))
        start += each.width
    return values


def fit_column(values: pd.Series, categorical: bool = False) -> Encoding | Ignored:
    """Chooses a column's encoding from its training rows."""
    name = str(values.name)
    if not categorical and _holds_numbers(values):
        numbers = to_numbers(values)
        return (
            Ignored(name, "an id or row number")
            if _is_id(name, numbers)
            else fit_number(name, numbers)
        )
    if not categorical and looks_like_dates(values):
        return Ignored(name, "dates")
    if values.is_unique:
        return Ignored(name, _ID_OR_TEXT)
    codes, levels = _levels(values)
    counts = pd.Series(levels[codes]).value_counts().sort_index()
    if len(counts) == 1:
        return Ignored(name, "constant in training" if counts.index[0] else "empty in training")
    common = counts[counts >= _MIN_LEVEL_ROWS].nlargest(_MAX_LEVELS).sort_index()
    if len(common) < 2:
        return Ignored(name, _ID_OR_TEXT)
    return Category(name, tuple(common.index), tuple((common / common.sum()).tolist()))


def fit_number(name: str, numbers: np.ndarray) -> Number | Ignored:
    finite = numbers[np.isfinite(numbers)]
    if not len(finite):
        return Ignored(name, "empty in training")
    if len(finite) == len(numbers) and not np.ptp(finite):
        return Ignored(name, "constant in training")
    sentinels = find_sentinels(finite)
    known = finite[~is_among(finite, sentinels)]
    extremes = float(known.min()), float(known.max())
    return Number(name, *moments(known), sentinels, len(known) < len(numbers), extremes)


def find_sentinels(numbers: np.ndarray) -> tuple[float, ...]:
    """The codes for "missing" that lie far from these finite numbers, or alone below zero."""
    ordinary = numbers[~is_among(numbers, _SENTINELS)]
    reach = _FAR * np.ptp(ordinary) if len(ordinary) else 0
    if not reach:
        return ()
    outside = np.maximum(ordinary.min() - _SENTINELS, _SENTINELS - ordinary.max())
    is_code = (outside > reach) | ((_SENTINELS < 0) & (ordinary.min() >= 0))
    return tuple(_SENTINELS[is_code].tolist())


def is_among(numbers: np.ndarray, codes: Sequence[float] | np.ndarray) -> np.ndarray:
    among = np.abs(numbers) >= np.abs(_SENTINELS).min()  # spares most values the search
    # In single precision, so that 999.9 matches however it was stored.
    with np.errstate(over="ignore"):
        among[among] = np.isin(numbers[among].astype(np.float32), np.asarray(codes, np.float32))
    return among


def moments(numbers: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation, once any wild outliers have been drawn in."""
    low, high = np.quantile(numbers, [0.05, 0.95])
    if high > low:
        numbers = np.clip(numbers, low - _FAR * (high - low), high + _FAR * (high - low))
    return float(numbers.mean()), float(numbers.std() if np.ptp(numbers) else 0) or 1.0


def _holds_numbers(values: pd.Series) -> bool:
    """True in spite of a few cells of text, or of one remark that is repeated often."""
    if pd.api.types.is_numeric_dtype(values):
        return True
    filled = values[~is_blank(values)]
    is_number = ~np.isnan(to_numbers(filled))
    many_numbers = filled[is_number].nunique() > max(20, filled[~is_number].nunique())
    return bool(len(filled) and (is_number.mean() >= 0.9 or many_numbers))


def _is_id(name: str, numbers: np.ndarray) -> bool:
    """Whole numbers that never repeat, and either count the rows or are named as an id."""
    numbers = numbers[np.isfinite(numbers)]
    steps = np.diff(numbers)
    if not (ID_NAME.search(name) or (len(steps) > 0 and steps.min() == 1)):
        return False
    return not (numbers % 1).any() and len(np.unique(numbers)) == len(numbers)


def _levels(values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's index into some levels. A missing value is a level of its own."""
    codes, spellings = pd.factorize(values)
    return codes, np.array([*map(label_key, spellings.to_numpy()), ""], object)
