"""From the model's inputs, one for each column, to encoded rows and their `out_of_range` flags."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.data.encoding.calendar import Calendar, Gap
from wildtab_jax.data.encoding.columns import Encoding
from wildtab_jax.data.encoding.context import Bin, Label, Moment
from wildtab_jax.data.encoding.inputs import LINEAR_RANGE, Category, Number
from wildtab_jax.data.encoding.quantity import FRACTION, Quantity
from wildtab_jax.onnx.labels import level_numbers
from wildtab_jax.onnx.tensor import Graph, Tensor, lookup
from wildtab_jax.onnx.times import as_seconds, calendar_waves, gap_days

NUMBER, LABEL, DATE = np.float64, np.str_, np.int64
_FLAGS = {"false": "0", "true": "1", "0": "false", "1": "true"}


class Encoded(NamedTuple):
    """For each row.

    Attributes:
        inputs: `[row, input]` in float32.
        unfamiliar: `[row, column]`: whether the cell of each of `flagged` is unlike training's.
    """

    inputs: Tensor
    unfamiliar: Tensor
    flagged: list[str]


def input_types(encodings: Sequence[Encoding]) -> dict[str, type]:
    """The type of each column's input."""
    kinds: dict[str, set[type]] = defaultdict(set)
    for each in encodings:
        for name in each.columns:
            is_label = isinstance(each, Category | Label)
            kinds[name].add(LABEL if is_label else NUMBER if quantity_of(each) else DATE)
    if both := [name for name in kinds if LABEL in kinds[name] and len(kinds[name]) > 1]:
        raise UserError(
            f"The model reads {listing(both)} both as labels and as values, and an ONNX input has "
            "one type. Fit it with a copy of that column for one of them, or export without --onnx."
        )
    # A time that is read both as a number and as a date is a spreadsheet's serial number.
    return {name: NUMBER if NUMBER in own else own.pop() for name, own in kinds.items()}


def quantity_of(encoding: Encoding) -> Quantity | None:
    """How its column is read, if that is as numbers."""
    if isinstance(encoding, Moment):
        return encoding.reading.number
    return encoding.reading if isinstance(encoding, Number | Bin) else None


def is_percentage(reading: Quantity) -> bool:
    """Whether the input is 45 where training had 45%."""
    return reading.unit == "%" and reading.bare != FRACTION


def encode(graph: Graph, encodings: Sequence[Encoding]) -> Encoded:
    """Adds the inputs to the graph, and does what `columns.encode` does."""
    cells = {name: graph.input(name, kind) for name, kind in input_types(encodings).items()}
    starts = np.cumsum([0, *(each.width for each in encodings)])
    # The values of some places in the encoded row, and the flags of some encodings.
    values: list[tuple[Any, Sequence[int]]] = []
    flags: list[tuple[Any, Sequence[int]]] = []
    numbers = {}
    labels = {each.column: each for each in encodings if isinstance(each, Label)}
    for index, each in enumerate(encodings):
        if isinstance(each, Number | Gap):
            numbers[index] = each
            continue
        own, is_new = _encode_one(each, cells.get(each.column))
        values.append((own, range(starts[index], starts[index + 1])))
        if isinstance(each, Category) and each.rare and each.column in labels:
            # Rare levels are stored as checksums, which ONNX cannot take, but most are named here.
            is_new = is_new & (_encode_one(labels[each.column], cells[each.column])[0][:, 0] == 0)
        if is_new is not None:
            flags.append((is_new[:, None], [index]))
    if numbers:
        scores, missing, is_new = _encode_numbers(list(numbers.values()), cells)
        values.append((scores, starts[list(numbers)].tolist()))
        if wide := [place for place, each in enumerate(numbers.values()) if each.width > 1]:
            values.append((missing[:, wide], (starts[list(numbers)][wide] + 1).tolist()))
        flags.append((is_new, list(numbers)))
    flagged = [encodings[index].column for index in sorted(i for _, own in flags for i in own)]
    unfamiliar = _in_order(flags, np.bool_) if flags else np.zeros((1, 1), np.bool_)
    inputs = _in_order(values, np.float32)
    return Encoded(graph.for_each_row(inputs), graph.for_each_row(unfamiliar), flagged or [""])


def _in_order(parts: Sequence[tuple[Any, Sequence[int]]], dtype: type) -> Any:
    order = np.argsort([place for _, places in parts for place in places])
    return np.concatenate([each for each, _ in parts], axis=1, dtype=dtype)[:, order]


def _encode_one(each: Category | Label | Bin | Calendar | Moment, cells: Any) -> tuple[Any, Any]:
    """`[row, width]` inputs, and `[row]` flags if it ever raises one."""
    if isinstance(each, Category):
        numbers = _numbered(each.levels)
        if numbers.keys() - {""} in ({"0", "1"}, {"false", "true"}):
            numbers |= {_FLAGS[level]: number for level, number in numbers.items() if level}
        found = level_numbers(cells, each.reading, numbers, each.by_value)
        table = np.vstack([np.zeros(each.width), np.eye(each.width) - each.shares])
        return lookup(table, np.float32)[found], found == 0
    if isinstance(each, Label):
        return level_numbers(cells, each.reading, _numbered(each.levels))[:, None], None
    if isinstance(each, Calendar):
        return calendar_waves(each, cells), ~np.isfinite(as_seconds(cells))
    if isinstance(each, Bin):
        values = _read(cells[:, None], [each.reading])
        indices = lookup(each.indices)[(values >= each.edges).sum(axis=1)]
        return np.where(np.isfinite(values), indices[:, None], 0), None
    if cells is None:
        return each.of(np.full((1, 1), np.nan)), None
    number = each.reading.number
    return each.of(_read(cells[:, None], [number]) if number else as_seconds(cells)[:, None]), None


def _numbered(levels: Sequence[str]) -> dict[str, int]:
    return {level: number for number, level in enumerate(levels, 1)}


def _read(values: Any, readings: Sequence[Quantity]) -> Any:
    """`[row, column]` on training's scale, with NaN for a code. Infinities stay as they are."""
    codes = [{*each.codes, *np.float32(each.codes).tolist()} for each in readings]  # type: ignore[arg-type, misc]
    table = np.full((max(map(len, codes)), len(codes)), np.nan)
    for column, own in enumerate(codes):
        table[: len(own), column] = sorted(own)
    for row in table:
        values = np.where(values == row, np.nan, values)
    divisors = [100.0 if is_percentage(each) else 1.0 for each in readings]
    return values / divisors if max(divisors) > 1 else values


def _encode_numbers(encodings: Sequence[Number | Gap], cells: dict[str, Any]) -> tuple[Any, ...]:
    """`Number.encode` for all at once, since an operator costs more to start than to run.

    Returns:
        `[row, column]` scores, whether each is missing, and whether it is unlike training's.
    """
    numbers = [each.days if isinstance(each, Gap) else each for each in encodings]
    columns = [
        gap_days(each, cells) if isinstance(each, Gap) else cells[each.column] for each in encodings
    ]
    values = _read(np.stack(columns, axis=1), [each.reading for each in numbers])
    means, scales, lows, highs = np.array([(x.mean, x.scale, *x.extremes) for x in numbers]).T
    is_given = np.isfinite(values)
    scores = np.where(is_given, (values - means) / scales, 0)
    linear = np.clip(scores, -LINEAR_RANGE, LINEAR_RANGE)
    scores = linear + np.sign(scores) * np.log1p(abs(scores - linear))
    is_outside = (values < lows - 1e-6 * scales) | (values > highs + 1e-6 * scales)
    is_never_missing = np.array([not each.flags_missing for each in numbers])
    return scores, ~is_given, (is_given & is_outside) | (~is_given & is_never_missing)
