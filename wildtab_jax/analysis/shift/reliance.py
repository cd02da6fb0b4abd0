"""How much a model's predictions rely on each input."""

from collections.abc import Callable, Sequence

import numpy as np

from wildtab_jax.analysis.shift.inputs import Input
from wildtab_jax.data.encoding.inputs import Category, Number

Predict = Callable[[np.ndarray], np.ndarray]  # from encoded `[row, input]` to `[row, output]`

_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS, _LEADERS = 8, 400, 2**21, 16


def importance(
    predict: Predict, inputs: Sequence[Input], rows: np.ndarray, donors: np.ndarray | None = None
) -> dict[str, float]:
    """Each input's share of how far the predictions move when it is taken from another row.

    It needs no targets. Inputs that carry the same information share the credit as the model does.

    Args:
        rows: Encoded, as `[row, input]`.
        donors: The rows that the other values come from, if not those.
    """
    random, donors = np.random.default_rng(0), rows if donors is None else donors
    rows, donors = (each[random.integers(len(each), size=_MOST_ROWS)] for each in (rows, donors))
    plain = predict(rows)

    def affordable(count: int) -> int:
        return int(np.clip(_MOST_CELLS // (count * rows.shape[1]), _LEAST_ROWS, _MOST_ROWS))

    def changes(chosen: Sequence[Input]) -> np.ndarray:
        size, found = affordable(len(chosen)), []
        step = max(_MOST_CELLS // (size * rows.shape[1]), 1)
        for some in (chosen[start : start + step] for start in range(0, len(chosen), step)):
            altered = np.repeat(rows[None, :size], len(some), axis=0)
            for own, each in zip(altered, some, strict=True):
                columns = [*range(each.columns.start, each.columns.stop), *each.also]
                own[:, columns] = donors[:size, columns]
            outputs = predict(altered.reshape(-1, rows.shape[1])).reshape(len(some), size, -1)
            found.append(np.abs(outputs - plain[:size]).mean(axis=(1, 2)))
        return np.nan_to_num(np.concatenate(found))

    if not inputs:
        return {}
    moved = changes(inputs)
    if affordable(len(inputs)) < affordable(_LEADERS):  # few rows find the leaders of a wide table
        leaders = np.argsort(-moved)[:_LEADERS]
        moved[leaders] = changes([inputs[index] for index in leaders])
    shares = moved / (moved.sum() or 1)
    return {each.name: float(share) for each, share in zip(inputs, shares, strict=True)}


def made_up_donors(inputs: Sequence[Input], width: int) -> np.ndarray:
    """Encoded rows that vary as training's did. An input may well be constant in new rows."""
    random = np.random.default_rng(0)
    donors = np.zeros((_MOST_ROWS, width), np.float32)  # a calendar's waves average zero
    for each in inputs:
        if isinstance(each.encoding, Number):
            donors[:, each.columns.start] = random.normal(size=_MOST_ROWS)
        elif isinstance(each.encoding, Category):
            shares = np.array(each.encoding.shares)
            donors[:, each.columns] = (
                random.multinomial(1, shares / shares.sum(), _MOST_ROWS) - shares
            )
    return donors
