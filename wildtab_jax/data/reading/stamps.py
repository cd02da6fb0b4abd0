"""Times as programs write them, which have one reading and which Arrow converts in bulk."""

import contextlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_DAY, _CLOCK = r"(19|20)\d\d-\d\d-\d\d", r"[ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_PATTERNS = {None: rf"^({_DAY}({_CLOCK})?)?$", "UTC": rf"^({_DAY}{_CLOCK}(Z|[+-]\d\d:\d\d))?$"}
_HEAD = 50  # cells that are looked at before all are


class Stamps(NamedTuple):
    times: np.ndarray  # [row], with NaT for an empty cell
    are_zoned: bool  # whether the cells name their zone, and the times are thus in UTC


def as_stamps(cells: pa.ChunkedArray) -> Stamps | None:
    """The times in a column of text, if it has some and all its other cells are empty."""
    for zone, pattern in _PATTERNS.items():
        fitting = (pc.match_substring_regex(each, pattern) for each in (cells[:_HEAD], cells))
        if all(pc.all(each, min_count=0).as_py() for each in fitting):
            with contextlib.suppress(pa.ArrowInvalid):  # a day that the calendar does not have
                filled = pc.if_else(pc.equal(cells, ""), None, cells)
                if filled.null_count < len(filled):
                    return Stamps(filled.cast(pa.timestamp("us", zone)).to_numpy(), bool(zone))
    return None
