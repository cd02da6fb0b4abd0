"""From the `data` settings to a data set."""

import dataclasses
from collections.abc import Sequence

import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.data.encoding import Category, Encoding
from wildtab_jax.data.labels import find_column
from wildtab_jax.data.reading.files import read_table
from wildtab_jax.data.shifts.prepare import load_shifts
from wildtab_jax.data.table import from_table


def load_folds(settings: Data, frame: pd.DataFrame | None = None) -> list[Dataset]:
    """From `frame` if there is one, and otherwise from where the settings point."""
    if settings.name:
        return [load_shifts(settings)]
    table, notes = read_table(str(settings.path) if frame is None else frame, settings)
    folds = (from_table(table, settings, fold) for fold in range(settings.folds))
    return [dataclasses.replace(each, notes=[*notes, *each.notes]) for each in folds]


def load_whole(
    settings: Data, inputs: Sequence[Encoding], frame: pd.DataFrame | None = None
) -> Dataset:
    """With every row in the training split, and just the columns of `inputs`, fitted afresh."""
    if settings.name:
        return load_shifts(settings, refit=True)
    labels = tuple(each.column for each in inputs if isinstance(each, Category))
    settings = dataclasses.replace(settings, categorical=labels)
    table, _ = read_table(str(settings.path) if frame is None else frame, settings)
    wanted = {find_column("the model's inputs", each.column, table) for each in inputs}
    settings = dataclasses.replace(settings, drop=tuple(set(table) - wanted))
    return from_table(table, settings, fold=None)
