"""A file of new rows, a piece at a time, in the form that the fitted encodings take.

Nothing is inferred here that could give a cell another value beside other cells.
"""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.data.encoding.calendar import Calendar, Gap
from wildtab_jax.data.encoding.columns import Encoding
from wildtab_jax.data.encoding.context import Bin, Label, Moment
from wildtab_jax.data.encoding.inputs import Category, Number
from wildtab_jax.data.encoding.quantity import Quantity, split_missing
from wildtab_jax.data.encoding.times import Time, as_format
from wildtab_jax.data.reading import limits
from wildtab_jax.data.reading.column import MIXED, Column, File, Part, Table, typed_text
from wildtab_jax.data.reading.files import without_empty
from wildtab_jax.data.reading.names import column_key, find_column, label_key, spelt_as_in
from wildtab_jax.data.reading.numbers import marks_shown, only_mark, two_way_cell, unit_key
from wildtab_jax.data.reading.totals import SUMMARY
from wildtab_jax.data.reading.typed import simplified


def column_names(encodings: Sequence[Encoding], only_needed: bool = False) -> list[str]:
    """The columns that the encodings read. A source is not needed, nor most often a time."""
    needed = (each for each in encodings if not only_needed or getattr(each, "matters", True))
    return list(dict.fromkeys(name for each in needed for name in each.columns))


def with_settings(encodings: Sequence[Encoding], settings: Data) -> list[Encoding]:
    """The encodings, with the units and missing codes that the user gives for the new rows."""
    settings, edited = spelt_as_in(column_names(encodings), settings), []

    def amended(reading: Time) -> Time:
        formats = [as_format(settings.date_format)] if settings.date_format else reading.formats
        return dataclasses.replace(
            reading, formats=formats, zone=settings.time_zone or reading.zone
        )

    for each in encodings:
        typed, unit = (settings.for_column(field, each.column) for field in ("missing", "unit"))
        if isinstance(each, Category | Label) and typed:
            missing = (*each.reading.missing, *map(label_key, typed))
            each = dataclasses.replace(
                each, reading=dataclasses.replace(each.reading, missing=missing)
            )
        elif isinstance(each, Number | Bin) and (typed or unit):
            (codes, words), stored = split_missing(typed or ()), each.reading
            reading = dataclasses.replace(
                stored,
                bare=unit_key(unit or stored.bare),
                codes=(*stored.codes, *codes),
                words=(*stored.words, *words),
            )
            each = dataclasses.replace(each, reading=reading)
        elif isinstance(each, Calendar):
            # Training's times were those of this zone, if they named none.
            zone = each.zone or (None if each.reading.is_zoned else settings.time_zone)
            each = dataclasses.replace(each, zone=zone, reading=amended(each.reading))
        elif isinstance(each, Moment) and not each.reading.number:
            each = dataclasses.replace(each, reading=amended(each.reading))
        elif isinstance(each, Gap):
            each = dataclasses.replace(each, readings=list(map(amended, each.readings)))
        edited.append(each)
    return edited


def read_pieces(
    file: File, encodings: Sequence[Encoding], settings: Data, skipped: Counter[str]
) -> Iterator[tuple[pa.Table, Table]]:
    """Each piece as the file has it, and its input columns under the names that training saw."""
    names = column_names(encodings)
    settings = spelt_as_in(set(names), settings)
    numbers = [each for each in encodings if isinstance(each, Number)]
    readings = {each.column: each.reading for each in encodings if isinstance(each, Number | Bin)}
    readings |= {
        each.column: each.reading.number
        for each in encodings
        if isinstance(each, Moment) and each.reading.number
    }
    expected = {
        name: _expected_marks(name, each, file, settings) for name, each in readings.items()
    }
    settled = functools.cache(lambda: _settle_marks(file, encodings, expected, settings))
    sums, rows = np.zeros((2, len(numbers))), 0
    for cells, is_last in _bounded(file, names, skipped):
        if settings.totals == "skip":
            is_total = Column("", [Part(simplified(cells[0]))]).matches(SUMMARY)
            skipped["totals"] += int(is_total.sum())
            if not len(cells := cells.filter(~is_total)):
                continue
        table = _columns(_inputs(cells, encodings), file, expected, settled)
        if file.is_sheet and not settings.totals:
            values = [table[each.column].numbers.values for each in numbers]
            sums += [
                [np.nansum(each) for each in values],
                [(each == each).sum() for each in values],
            ]
            rows += len(cells)
            if is_last and rows > 2 and _ends_in_total(cells, table, encodings, sums):
                skipped["totals"] += 1
                cells = cells[:-1]
        yield _as_written(cells), table


def _bounded(
    file: File, names: list[str], skipped: Counter[str]
) -> Iterator[tuple[pa.Table, bool]]:
    """Pieces of bounded size, and whether each is the last."""

    def slices() -> Iterator[pa.Table]:
        for cells in file.pieces(skipped):
            size = max(1, limits.PIECE_CELLS // max(1, cells.num_columns))
            yield from (cells.slice(start, size) for start in range(0, len(cells), size))

    for index, (cells, following) in enumerate(
        itertools.pairwise(itertools.chain(slices(), [None]))
    ):
        # A column without a name that is blank in one piece may not be in the next.
        is_whole = index == 0 and following is None
        yield without_empty(cells, names) if is_whole else cells, following is None


def _inputs(cells: pa.Table, encodings: Sequence[Encoding]) -> dict[str, pa.ChunkedArray]:
    present = dict(zip(cells.column_names, cells.columns, strict=True))
    by_key: dict[str, list[str]] = {}
    for name in present:
        by_key.setdefault(column_key(name), []).append(name)
    names = [name for name in column_names(encodings) if column_key(name) in by_key]
    needed = column_names(encodings, only_needed=True)
    if missing := [name for name in needed if column_key(name) not in by_key]:
        raise UserError(
            f"the model needs {listing(missing)}, which it lacks. It has {listing(present)}."
        )
    found = {name: find_column("the input", name, by_key[column_key(name)]) for name in names}
    return {name: simplified(present[found[name]]) for name in names}


def _expected_marks(name: str, stored: Quantity, file: File, settings: Data) -> set[str]:
    """Training's decimal mark holds for this file, unless its separator suggests the other."""
    suggested = {"": ".", ",": ".", ";": ","}.get(file.separator, stored.decimal)
    holds = stored.separator == file.separator or stored.decimal == suggested
    return settings.decimal_marks(name) or ({stored.decimal} if holds else set())


def _columns(
    inputs: dict[str, pa.ChunkedArray],
    file: File,
    expected: dict[str, set[str]],
    settled: Callable[[], dict[str, str]],
) -> Table:
    """The whole file is consulted only if some cell goes against what is expected of it."""
    marks = {}
    for name, mark in expected.items():
        if name in inputs and (text := typed_text(inputs[name])) is not None:
            is_as_expected = mark and marks_shown(text) <= mark
            marks[name] = min(mark) if is_as_expected else settled()[name]
    return {
        name: Column(name, [Part(cells, file.separator, marks.get(name, "."))])
        for name, cells in inputs.items()
    }


def _settle_marks(
    file: File, encodings: Sequence[Encoding], expected: dict[str, set[str]], settings: Data
) -> dict[str, str]:
    """Each number column's mark. Other cells may get 1,234 refused, but never read another way."""

    def texts() -> Iterator[tuple[str, pa.ChunkedArray]]:
        for cells in file.pieces(Counter()):
            inputs = _inputs(cells, encodings)
            typed = {name: typed_text(inputs[name]) for name in expected if name in inputs}
            yield from ((name, text) for name, text in typed.items() if text is not None)

    shown: dict[str, set[str]] = {name: set() for name in expected}
    for name, text in texts():
        shown[name] |= marks_shown(text)
    surprises = set().union(*(shown[name] - expected[name] for name in expected))
    marks = {
        name: settings.decimal_marks(name) or expected[name] | (shown[name] or surprises)
        for name in expected
    }
    if unsettled := {name for name in marks if len(marks[name]) != 1}:
        for name, text in texts():
            if name in unsettled:
                only_mark(marks[name], two_way_cell(text), name)
    return {
        name: max(shown[name] if name in unsettled else marks[name], default=".") for name in marks
    }


def _ends_in_total(
    cells: pa.Table, table: Table, encodings: Sequence[Encoding], sums: np.ndarray
) -> bool:
    """Whether the last row says so, has no label, and has only sums or means of the rows above."""
    first = Column("", [Part(simplified(cells[0][-1:]))])
    if not first.matches(SUMMARY)[0]:
        return False
    last = np.array(
        [table[each.column].numbers.values[-1] for each in encodings if isinstance(each, Number)]
    )
    above, counts = sums[0] - np.nan_to_num(last), np.maximum(sums[1] - 1, 1)
    adds_up = np.isclose(last, above, 1e-4) | np.isclose(last, above / counts, 1e-3, 0.005)
    labels = {
        table[each.column].cell(-1).strip() for each in encodings if isinstance(each, Category)
    }
    # A row may well equal the mean of rows that are all alike.
    is_plain = labels or np.isnan(last).all() or not np.allclose(last, above / counts, 1e-3, 0.005)
    return bool(
        (adds_up | np.isnan(last)).all() and labels <= {"", first.cell(0).strip()} and is_plain
    )


def _as_written(cells: pa.Table) -> pa.Table:
    for index, of in enumerate(cells.schema.types):
        if of == MIXED:
            cells = cells.set_column(
                index, cells.field(index).name, pc.struct_field(cells[index], "text")
            )
    return cells
