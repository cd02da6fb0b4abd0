"""The sizes past which a table is refused, before it can exhaust the memory."""

from wildtab_jax.core.errors import UserError

PIECE_CELLS = 2**21  # handled at a time
LIMITS = {
    "columns": (5000, "columns"),
    "cells": (300_000_000, "cells"),
    "size": (5 * 10**9, "uncompressed bytes"),
    "line_size": (2**24, "characters in a row"),
    "workbook_size": (10**9, "uncompressed bytes in a workbook"),
}


def check_size(**amounts: int) -> None:
    for name, amount in amounts.items():
        limit, unit = LIMITS[name]
        if amount > limit:
            raise UserError(
                f"the table passes the limit of {limit:,} {unit}. "
                "Use a sample of its rows, or fewer columns."
            )
