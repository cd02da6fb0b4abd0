"""From the `data` settings to a data set."""

import dataclasses

import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.data.reading.files import read_table
from wildtab_jax.data.shifts.prepare import load_shifts
from wildtab_jax.data.table import from_table


def load_dataset(settings: Data, frame: pd.DataFrame | None = None) -> Dataset:
    """From `frame` if there is one, and otherwise from where the settings point."""
    if settings.name:
        return load_shifts(settings)
    table, notes = read_table(str(settings.path) if frame is None else frame, settings)
    dataset = from_table(table, settings)
    return dataclasses.replace(dataset, notes=[*notes, *dataset.notes])
