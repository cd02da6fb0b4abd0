"""A data set split and encoded, ready to train on. Every kind of data ends up here."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.data.domains import assign_domains
from wildtab_jax.data.encoding import Encoding, Ignored, moments
from wildtab_jax.data.split import check_sizes
from wildtab_jax.data.times import show_time
from wildtab_jax.errors import UserError
from wildtab_jax.records import SPLITS

_MAX_INPUTS = 10_000
_MAX_ENCODED_CELLS = 10**9


class Rows(NamedTuple):
    """What is known of each row apart from its inputs."""

    positions: np.ndarray  # among the data rows of the files
    splits: np.ndarray  # an index into SPLITS, or UNUSED
    targets: np.ndarray  # in their own units, or class indices with -1 for an unseen class
    sources: pd.Categorical | None
    times: np.ndarray | None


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

    @property
    def has_mape(self) -> bool:
        """A percentage error means nothing where targets reach or cross zero."""
        return bool(self.targets.min() > 0 or self.targets.max() < 0)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The five splits, and what was fitted on the training one.

    Attributes:
        fingerprint: Changes with any value, split or domain that a run could see.
        roles: What each of the target, source and time columns is, in words.
        notes: What the user should know about how the table was used.
        caveat: What every output must say, if the files are not what they stand for.
    """

    splits: dict[str, Split]
    columns: Sequence[Encoding | Ignored]
    target_mean: float
    target_scale: float
    fingerprint: str
    roles: Mapping[str, str] = dataclasses.field(default_factory=dict)
    notes: Sequence[str] = ()
    classes: Sequence[str] = ()
    caveat: str = ""

    @property
    def task(self) -> str:
        return "classification" if self.classes else "regression"


def assemble(
    rows: Rows, make_inputs: Callable[[np.ndarray], Inputs], classes: Sequence[str]
) -> Dataset:
    """`make_inputs` takes the positions of the rows to encode, in their final order."""
    check_sizes(rows.splits)
    domains = assign_domains(rows.splits, rows.sources, rows.times)
    sorting = {name: np.argsort(domains.by_split[name].codes, kind="stable") for name in SPLITS}
    members = {
        name: np.flatnonzero(rows.splits == i)[sorting[name]] for i, name in enumerate(SPLITS)
    }
    inputs = make_inputs(rows.positions[np.concatenate(list(members.values()))])

    digest, splits, start = hashlib.sha256(inputs.digest.encode()), {}, 0
    for name, each in members.items():
        splits[name] = split = Split(
            inputs.values[start : start + len(each)],
            rows.targets[each],
            domains.by_split[name][sorting[name]],
            rows.positions[each],
            []
            if rows.sources is None
            else list(rows.sources[each].remove_unused_categories().categories),
            []
            if rows.times is None
            else [show_time(end(rows.times[each])) for end in (np.min, np.max)],
        )
        digest.update(split.targets.tobytes() + split.domains.codes.tobytes())
        start += len(each)
    if not np.ptp(splits["train"].targets):
        raise UserError(
            "The target is the same in every training row, so there is nothing to learn."
        )
    mean, scale = (0.0, 1.0) if classes else moments(splits["train"].targets)
    return Dataset(
        splits,
        inputs.columns,
        mean,
        scale,
        digest.hexdigest(),
        notes=domains.notes,
        classes=classes,
    )


def encode_inputs(
    columns: Sequence[Encoding | Ignored], read: Callable[[str], pd.Series], positions: np.ndarray
) -> Inputs:
    """Works in float64 and stores float32, one column at a time."""
    encodings = [each for each in columns if not isinstance(each, Ignored)]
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
    values, start = np.empty((len(positions), width), np.float32), 0
    for encoding in encodings:
        column = read(encoding.column).take(positions)
        values[:, start : start + encoding.width] = encoding.encode(column)
        start += encoding.width
    return Inputs(values, columns, hashlib.sha256(values.data).hexdigest())
