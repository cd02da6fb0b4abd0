"""A new table's columns, in the form that the fitted encodings take."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from wildtab_jax.data.encoding import Category, Encoding, Number
from wildtab_jax.data.labels import column_key, find_column
from wildtab_jax.data.numbers import is_blank, respell_numbers, to_numbers
from wildtab_jax.data.reading.files import DECIMAL_MARKS, check_units
from wildtab_jax.data.reading.formats import Sheet
from wildtab_jax.errors import UserError, listing


def input_columns(sheet: Sheet, encodings: Sequence[Encoding], decimal: str | None) -> pd.DataFrame:
    """Under the names that training saw, however they are spelt or ordered here."""
    names, present = [each.column for each in encodings], set(map(column_key, sheet.table))
    if missing := [name for name in names if column_key(name) not in present]:
        raise UserError(
            f"the model needs {listing(missing)}, which it lacks. "
            f"Its columns are {listing(sheet.table)}."
        )
    written = sheet.table[[find_column("the input", name, sheet.table) for name in names]]
    written = written.set_axis(names, axis="columns")
    numbers = [each for each in encodings if isinstance(each, Number)]
    units = {column_key(each.column): each.unit for each in numbers if each.unit}
    check_units(written[[each.column for each in numbers]], units)

    # Labels that training knows stay as written. Others may be numbers in another spelling.
    unknown = {
        each.column: each.is_unfamiliar(written[each.column])
        for each in encodings
        if isinstance(each, Category)
    }
    settled = [name for name, rows in unknown.items() if not rows.any()]
    respelt = respell_numbers(
        written.drop(columns=settled), DECIMAL_MARKS[decimal], sheet.likely_decimal
    )
    columns = written.assign(**{each.column: respelt[each.column] for each in numbers})
    for name in unknown.keys() - set(settled):
        columns[name] = written[name].astype(str).mask(unknown[name], respelt[name].astype(str))
    for each in numbers:
        _check_numbers(columns[each.column], each)
    return columns


def _check_numbers(values: pd.Series, encoding: Number) -> None:
    """Stray text counts as missing, as in training, but not a whole column of it."""
    if not encoding.flags_missing and np.isnan(to_numbers(values)).all():
        text = values[~is_blank(values)].astype(str).unique()
        if len(text):
            raise UserError(
                f"column {values.name!r} must hold numbers, but has {listing(text, 3)}."
            )
