"""One row, given as a dict, as the table that a predictor reads."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.data.reading.names import column_key

Row = Mapping[str, Any]


def as_table(row: Row, inputs: Sequence[str]) -> pa.Table:
    """A table of one row. Values that are not `inputs` may be anything, and are left empty."""
    if not row:
        raise UserError(f"it is empty, and the model reads {listing(inputs)}.")
    keys, cells = set(map(column_key, inputs)), []
    for name, value in row.items():
        is_input = column_key(str(name)) in keys
        if is_input and not pd.api.types.is_scalar(value):
            raise UserError(
                f"{name!r} must be one value, and is a {type(value).__name__}. "
                "For several rows, pass a DataFrame."
            )
        cells.append(_as_cell(value) if is_input else pa.nulls(1))
    return pa.table(cells, list(map(str, row)))


def _as_cell(value: Any) -> pa.Array:
    if pd.isna(value):
        return pa.nulls(1, pa.string())
    if isinstance(value, np.datetime64 | pd.Period):
        value = value.start_time if isinstance(value, pd.Period) else pd.Timestamp(value)
    try:
        return pa.array([value])
    except (pa.ArrowException, OverflowError, TypeError):  # as for an integer beyond 64 bits
        return pa.array([str(value)])
