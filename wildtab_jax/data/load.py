"""From the `data` settings to a data set."""

import dataclasses

from wildtab_jax.config import Data
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.data.reading.files import read_table
from wildtab_jax.data.shifts.prepare import load_shifts
from wildtab_jax.data.table import from_table


def load_dataset(settings: Data) -> Dataset:
    if settings.name:
        return load_shifts(settings)
    table, notes = read_table(str(settings.path), settings)
    dataset = from_table(table, settings)
    return dataclasses.replace(dataset, notes=[*notes, *dataset.notes])
