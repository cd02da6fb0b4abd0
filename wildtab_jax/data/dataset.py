"""A data set split and encoded, ready to train on. Every kind of data ends up here."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.config import Config
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.metrics import METRICS, Metric, default_metric
from wildtab_jax.core.records import ALL_SPLITS
from wildtab_jax.core.target import Target
from wildtab_jax.data.encoding.columns import Encoding, encode, used
from wildtab_jax.data.encoding.context import USUAL_HORIZON, Context, Moment
from wildtab_jax.data.encoding.fit import moments, varies
from wildtab_jax.data.encoding.inputs import Ignored
from wildtab_jax.data.encoding.times import show_time
from wildtab_jax.data.reading.column import Column
from wildtab_jax.data.splitting.domains import assign_domains, block_starts
from wildtab_jax.data.splitting.overview import split_map, target_histograms

_PERIODS = 8
_MAX_INPUTS = 10_000
_MAX_ENCODED_CELLS = 10**9


class Rows(NamedTuple):
    """What is known of each row apart from its inputs."""

    positions: np.ndarray  # among the data rows of the files
    splits: np.ndarray  # an index into ALL_SPLITS, or UNUSED
    targets: np.ndarray  # in their own units, or class indices with -1 for an unseen class
    sources: pd.Categorical | None
    times: np.ndarray | None
    context: np.ndarray | None = None  # [row, encoding], under `Dataset.context`


class Role(NamedTuple):
    """A column that is not an input, as the plan shows it."""

    column: str
    role: str
    kind: str = ""


class Inputs(NamedTuple):
    """The encoded rows in the order that was asked for, and how each column was treated."""

    values: np.ndarray  # [row, input]
    columns: Sequence[Encoding | Ignored]
    digest: str


class Split(NamedTuple):
    """One split's rows, sorted by domain."""

    inputs: np.ndarray  # [row, input]
    targets: np.ndarray  # [row]
    domains: pd.Categorical  # [row]
    rows: np.ndarray  # [row], positions among the data rows of the files
    sources: Sequence[str] = ()
    period: Sequence[str] = ()  # the first and last time
    # [row], for valid_out and the test splits: blocks of time, or failing that of row order
    periods: np.ndarray | None = None
    period_starts: Sequence[str] = ()
    context: np.ndarray | None = None  # [row, encoding], under `Dataset.context`
    row_sources: pd.Categorical | None = None  # [row], with the same categories in every split
    times: np.ndarray | None = None  # [row]

    @property
    def source_codes(self) -> np.ndarray | None:
        return None if self.row_sources is None else self.row_sources.codes

    def with_context(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A copy of some rows' inputs, followed by their context."""
        parts = (each[rows] for each in (self.inputs, self.context) if each is not None)
        return np.hstack(list(parts))

    def cells(self) -> np.ndarray:
        """Each row's position in a `[domain, period]` grid."""
        domains = self.domains.codes.astype(np.int32)
        return domains if self.periods is None else domains * _PERIODS + self.periods

    def cell_rows(self) -> np.ndarray:
        shape = len(self.domains.categories), 1 if self.periods is None else _PERIODS
        return np.bincount(self.cells(), minlength=shape[0] * shape[1]).reshape(shape)

    @property
    def has_mape(self) -> bool:
        """A percentage error means nothing where targets reach or cross zero."""
        return bool(self.targets.min() > 0 or self.targets.max() < 0)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The splits, and what was fitted on the training one.

    Attributes:
        fingerprint: Changes with any value, split or domain that a run could see.
        notes: What the user should know about how the table was used.
        caveat: What every output must say, if the files are not what they stand for.
        readings: How the target's and the time's cells were read, as plain JSON.
        overview: Summaries for the report's pictures.
        cells: The input columns of the rows in use, by position, if a user's pipeline wants them.
        context: What the recipe may know of a row beyond the inputs that all methods share.
    """

    splits: dict[str, Split]
    columns: Sequence[Encoding | Ignored]
    target: Target
    fingerprint: str
    roles: Sequence[Role] = ()
    notes: Sequence[str] = ()
    caveat: str = ""
    readings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    overview: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    cells: pd.DataFrame | None = None
    context: Sequence[Context] = ()

    @property
    def width(self) -> int:
        """How many inputs a row has."""
        return self.splits["train"].inputs.shape[1]

    @property
    def input_names(self) -> list[str]:
        return [name for each in used(self.columns) for name in each.names]

    @property
    def test_splits(self) -> list[str]:
        return [name for name in self.splits if name.startswith("test")]

    def as_new_rows(self, split: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A split's inputs and context as `predict` would find them, without the rows' order."""
        inputs = self.splits[split].with_context(rows)
        for index, each in enumerate(self.context):
            if isinstance(each, Moment) and not each.column:
                inputs[:, self.width + index] = USUAL_HORIZON
        return inputs


def settled_metric(config: Config, dataset: Dataset) -> Metric:
    """The user's, or else the default for this data."""
    default = default_metric(
        dataset.target, dataset.splits["train"].targets, bool(config.data.name)
    )
    return METRICS[config.metric or default.name]


def assemble(rows: Rows, make_inputs: Callable[[np.ndarray], Inputs], target: Target) -> Dataset:
    """`make_inputs` takes the positions of the rows to encode, in their final order."""
    domains = assign_domains(rows.splits, rows.sources, rows.times)
    sorting = {
        name: np.argsort(domains.by_split[name].codes, kind="stable") for name in domains.by_split
    }
    members = {
        name: np.flatnonzero(rows.splits == ALL_SPLITS.index(name))[order]
        for name, order in sorting.items()
    }
    inputs = make_inputs(rows.positions[np.concatenate(list(members.values()))])

    digest, splits, start = hashlib.sha256(inputs.digest.encode()), {}, 0
    for name, each in members.items():
        values = inputs.values[start : start + len(each)]
        split = Split(
            values, rows.targets[each], domains.by_split[name][sorting[name]], rows.positions[each]
        )
        splits[name] = split = _place(
            split, rows, each, with_periods=name not in ("train", "valid_in")
        )
        digest.update(split.targets.tobytes() + split.cells().tobytes())
        start += len(each)
    if not varies(splits["train"].targets):
        raise UserError(
            "The target is the same in every training row, so there is nothing to learn."
        )
    if not target.classes:
        mean, scale = moments(splits["train"].targets)
        target = dataclasses.replace(target, mean=mean, scale=scale)
    overview = {}
    if "test_out" in splits:  # a refit has only the training split
        overview["map"] = split_map(rows.splits, rows.sources, rows.times)
        overview["targets"] = target_histograms(rows.splits, rows.targets, target.classes)
    return Dataset(
        splits,
        inputs.columns,
        target,
        digest.hexdigest(),
        notes=domains.notes,
        overview=overview,
    )


def _place(split: Split, rows: Rows, members: np.ndarray, with_periods: bool) -> Split:
    """Adds where and when the split's rows are from."""
    if rows.sources is not None:
        sources = rows.sources[members]
        names = list(sources.remove_unused_categories().categories)
        split = split._replace(sources=names, row_sources=sources)
    if rows.context is not None:
        split = split._replace(context=rows.context[members])
    times = split.rows if rows.times is None else rows.times[members]
    if rows.times is not None:
        split = split._replace(period=[show_time(times.min()), show_time(times.max())], times=times)
    if not with_periods:
        return split
    starts = block_starts(times, _PERIODS)
    periods = np.searchsorted(starts[1:], times, side="right").astype(np.int32)
    return split._replace(periods=periods, period_starts=[show_time(start) for start in starts])


def encode_inputs(
    columns: Sequence[Encoding | Ignored], read: Callable[[str], Column], positions: np.ndarray
) -> Inputs:
    encodings = used(columns)
    width = sum(encoding.width for encoding in encodings)
    if not width:
        ignored = "".join(
            f"\n  {each.column!r}: {each.reason}"
            for each in columns[:10]
            if isinstance(each, Ignored)
        )
        raise UserError(f"No column is left to serve as an input.{ignored}")
    if width > _MAX_INPUTS or width * len(positions) > _MAX_ENCODED_CELLS:
        raise UserError(
            f"{len(positions):,} rows of {width:,} inputs pass the limit of {_MAX_INPUTS:,} inputs "
            f"or {_MAX_ENCODED_CELLS:,} values. List some columns in data.drop."
        )
    values, _ = encode(encodings, read, positions)
    return Inputs(values, columns, hashlib.sha256(values.data).hexdigest())
