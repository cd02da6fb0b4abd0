"""From the `data` settings to a data set."""

import dataclasses
from collections.abc import Sequence

from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.data.encoding.columns import Encoding, used
from wildtab_jax.data.encoding.inputs import Category, Ignored, Number
from wildtab_jax.data.reading.files import read_table
from wildtab_jax.data.reading.names import find_column
from wildtab_jax.data.reading.typed import Frame
from wildtab_jax.data.roles import read_roles
from wildtab_jax.data.shifts.prepare import load_shifts
from wildtab_jax.data.table import from_table, input_cells


def load_folds(
    settings: Data, frame: Frame | None = None, with_cells: bool = False
) -> list[Dataset]:
    """From `frame` if there is one, and otherwise from where the settings point."""
    if settings.name:
        return [load_shifts(settings)]
    if not any(
        (settings.source, settings.time, settings.time_from_row_order, settings.split_column)
    ):
        raise UserError(
            "Nothing defines a shift to test on. Set data.source, data.time or both; "
            "or data.time_from_row_order=true; or data.split_column."
        )
    table, settings, notes = read_table(str(settings.path) if frame is None else frame, settings)
    roles = read_roles(table, settings)
    folds = (from_table(table, roles, settings, fold) for fold in range(settings.folds))
    return [
        dataclasses.replace(
            each,
            notes=[*notes, *each.notes],
            cells=input_cells(table, each) if with_cells else None,
        )
        for each in folds
    ]


def load_whole(
    settings: Data, frame: Frame | None = None, columns: Sequence[Encoding | Ignored] | None = None
) -> Dataset:
    """With every row in the training split.

    Args:
        columns: If given, no others are inputs, and these stay numbers or labels as they were.
            An ignored one is looked at afresh, and may be absent.
    """
    if settings.name:
        return load_shifts(settings, refit=True)
    if columns is not None:
        labels, numbers = (
            tuple(each.column for each in columns if isinstance(each, kind))
            for kind in (Category, Number)
        )
        settings = dataclasses.replace(settings, categorical=labels, numeric=numbers)
    table, settings, notes = read_table(str(settings.path) if frame is None else frame, settings)
    if columns is not None:
        names = (name for each in used(columns) for name in each.columns)
        kept = {find_column("the model's inputs", name, table) for name in names}
        kept |= {each.column for each in columns} - set(settings.drop)
        settings = dataclasses.replace(settings, drop=tuple(table.keys() - kept))
    dataset = from_table(table, read_roles(table, settings), settings, fold=None)
    return dataclasses.replace(dataset, notes=[*notes, *dataset.notes])
