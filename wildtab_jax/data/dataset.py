"""A table split and encoded, ready to train on."""

import dataclasses
import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.data.domains import assign_domains
from wildtab_jax.data.encoding import Encoding, Ignored, encode, fit_column
from wildtab_jax.data.split import assign_splits
from wildtab_jax.errors import UserError, unknown
from wildtab_jax.records import SPLITS


class Split(NamedTuple):
    """One split's rows, sorted by domain."""

    inputs: np.ndarray  # [row, input]
    targets: np.ndarray  # [row], in their own units
    domains: pd.Categorical  # [row]
    rows: np.ndarray  # [row], positions among the table's data rows

    @property
    def has_mape(self) -> bool:
        """A percentage error means nothing where targets reach or cross zero."""
        return bool(self.targets.min() > 0 or self.targets.max() < 0)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The five splits, and what was fitted on the training one.

    Attributes:
        fingerprint: Changes with any value, split or domain that a run could see.
        notes: What the user should know about how the table was used.
    """

    splits: dict[str, Split]
    encodings: tuple[Encoding, ...]
    target_mean: float
    target_scale: float
    fingerprint: str
    notes: tuple[str, ...]
    classes: tuple[str, ...] = ()

    @property
    def task(self) -> str:
        return "classification" if self.classes else "regression"


def load_dataset(settings: Data) -> Dataset:
    if settings.path is None or settings.target is None:
        raise UserError("Set data.path and data.target.")
    if not Path(settings.path).is_file():
        raise UserError(f"data.path {settings.path!r} is not a file.")
    return from_table(pd.read_parquet(settings.path), settings)


def from_table(table: pd.DataFrame, settings: Data) -> Dataset:
    roles = [name for name in (settings.target, settings.source, settings.time) if name]
    for name in (*roles, *settings.drop):
        if name not in table:
            raise unknown("column", name, table)
    table = table.reset_index(drop=True).dropna(subset=roles)
    sources = pd.Categorical(table[settings.source].astype(str)) if settings.source else None
    times = table[settings.time].values if settings.time else None
    assigned = assign_splits(sources, times, settings)
    domains = assign_domains(assigned.splits, sources, times)

    training = table[assigned.splits == SPLITS.index("train")]
    fitted = [fit_column(training[name]) for name in table if name not in (*roles, *settings.drop)]
    encodings = tuple(each for each in fitted if not isinstance(each, Ignored))
    digest = hashlib.sha256()
    splits = {}
    for index, name in enumerate(SPLITS):
        order = np.argsort(domains.by_split[name].codes, kind="stable")
        part = table[assigned.splits == index].iloc[order]
        split = splits[name] = Split(
            encode(encodings, part),
            part[settings.target].to_numpy(np.float64),
            domains.by_split[name][order],
            part.index.to_numpy(),
        )
        for array in (split.inputs, split.targets, split.domains.codes):
            digest.update(array)
    targets = splits["train"].targets
    notes = (*assigned.notes, *domains.notes)
    return Dataset(splits, encodings, targets.mean(), targets.std(), digest.hexdigest(), notes)
