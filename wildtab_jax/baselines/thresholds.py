"""Where trees may split, so that a stored threshold is never a value from a training row."""

import numpy as np


def between_cells(cuts: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Moves each cut to near the middle of the gap between the two cells that it parts.

    Two cells with no float32 between them cannot be parted, so their cut goes to the next gap.

    Args:
        cuts: Each parts the cells below it from the rest. One that parts none is dropped.
        cells: One float32 input, for every training row.

    Returns:
        Distinct float32 thresholds in rising order, none of them equal to a cell.
    """
    values = np.unique(cells)
    below, above = values[:-1].astype(float), values[1:].astype(float)
    # Rounded, since from exact middles and one cell all its neighbours could be worked out.
    steps = 2 ** np.floor(np.log2((above - below) / 4))
    middles = (np.round((below + above) / 2 / steps) * steps).astype(np.float32)
    has_room = (below < middles) & (middles < above)
    gaps = np.unique(np.searchsorted(above[has_room], cuts[cuts > values[0]]))
    return middles[has_room][gaps[gaps < has_room.sum()]]
