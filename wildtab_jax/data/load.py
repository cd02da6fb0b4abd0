"""From the `data` settings to a data set."""

import dataclasses

import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.data.dataset import Dataset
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


def load_whole(settings: Data, frame: pd.DataFrame | None = None) -> Dataset:
    """With every row in the training split, and no other split."""
    if settings.name:
        return load_shifts(settings, refit=True)
    table, _ = read_table(str(settings.path) if frame is None else frame, settings)
    return from_table(table, settings, fold=None)
