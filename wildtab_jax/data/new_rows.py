"""A new table's columns, in the form that the fitted encodings take."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from wildtab_jax.data.encoding import Category, Encoding, Number
from wildtab_jax.data.labels import column_key, find_column, label_key
from wildtab_jax.data.numbers import is_blank, respell_numbers, to_numbers
from wildtab_jax.data.reading.files import DECIMAL_MARKS, check_units
from wildtab_jax.data.reading.formats import Sheet
from wildtab_jax.errors import UserError, listing

_DIGITS = {"false": "0", "true": "1"}
_STRAY_CELLS = 20


def input_columns(
    sheet: Sheet, encodings: Sequence[Encoding], decimal: str | None, trained_on: str | None
) -> pd.DataFrame:
    """Under the names that training saw, however they are spelt or ordered here.

    Args:
        decimal: The user's word for the decimal mark, if any.
        trained_on: The mark in the training table, which settles cells such as 1,234 unless this
            file suggests the other.
    """
    names, present = [each.column for each in encodings], set(map(column_key, sheet.table))
    if missing := [name for name in names if column_key(name) not in present]:
        raise UserError(
            f"the model needs {listing(missing)}, which it lacks. "
            f"Its columns are {listing(sheet.table)}."
        )
    written = sheet.table[[find_column("the input", name, sheet.table) for name in names]]
    written = written.set_axis(names, axis="columns")
    written = written.assign(
        **{each.column: _as_trained(written[each.column], each) for each in encodings}
    )
    numbers = [each for each in encodings if isinstance(each, Number)]
    units = {column_key(each.column): each.unit for each in numbers if each.unit}
    check_units(written[[each.column for each in numbers]], units)

    # Labels that training knows stay as written. Others may be numbers in another spelling.
    unknown = {
        each.column: each.is_unfamiliar(written[each.column])
        for each in encodings
        if isinstance(each, Category)
    }
    hints = {sheet.likely_decimal, trained_on} - {None}
    settled = [name for name, rows in unknown.items() if not rows.any()]
    respelt = respell_numbers(
        written.drop(columns=settled),
        DECIMAL_MARKS[decimal],
        hints.pop() if len(hints) == 1 else None,
    )
    columns = written.assign(**{each.column: respelt[each.column] for each in numbers})
    for name in unknown.keys() - set(settled):
        columns[name] = written[name].astype(str).mask(unknown[name], respelt[name].astype(str))
    for each in numbers:
        _check_numbers(columns[each.column], each)
    return columns


def _as_trained(values: pd.Series, encoding: Encoding) -> pd.Series:
    """True and false are 1 and 0, whichever of those training saw."""
    if isinstance(encoding, Number):
        is_flag = tuple(encoding.extremes) == (0, 1) and values.dtype == "str"
        swaps = _DIGITS if is_flag else {}
    elif set(encoding.levels) - {""} == _DIGITS.keys():
        swaps = {digit: word for word, digit in _DIGITS.items()}
    else:
        swaps = _DIGITS if set(encoding.levels) - {""} == set(_DIGITS.values()) else {}
    if not swaps:
        return values
    text = values.astype(str)
    return text.map(
        {each: swaps.get(label_key(each), each) for each in text.dropna().unique()}
    ).astype(str)


def _check_numbers(values: pd.Series, encoding: Number) -> None:
    """Stray text counts as missing, as in training, but not a whole column of it."""
    if np.isnan(to_numbers(values)).all():
        text = values[~is_blank(values)].astype(str)
        if len(text) > (_STRAY_CELLS if encoding.flags_missing else 0):
            raise UserError(
                f"column {values.name!r} must hold numbers, but has {listing(text.unique(), 3)}."
            )
