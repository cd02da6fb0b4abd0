"""A user's table, as a benchmark of new sources and later times."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.target import CLASSIFICATION, Target
from wildtab_jax.data.context import fit_context
from wildtab_jax.data.dataset import Dataset, Inputs, Role, Rows, assemble, encode_inputs
from wildtab_jax.data.encoding.calendar import Calendar, Gap
from wildtab_jax.data.encoding.columns import Encoding, used
from wildtab_jax.data.encoding.fit import DROPPED, ID_NAME, ID_OR_TEXT, ROW_NUMBER, fit_column
from wildtab_jax.data.encoding.fit_dates import with_dates
from wildtab_jax.data.encoding.inputs import Category, Ignored, Number
from wildtab_jax.data.encoding.labels import fit_spelling, read_labels
from wildtab_jax.data.reading.column import Column, Table, map_columns
from wildtab_jax.data.reading.names import column_key, label_key
from wildtab_jax.data.remarks import column_notes, leak_notes, time_copy_notes
from wildtab_jax.data.roles import Roles, class_kind, drop_coded_targets, index_classes
from wildtab_jax.data.splitting import split
from wildtab_jax.data.splitting.sources import bin_edges, bin_sources, find_sources
from wildtab_jax.data.splitting.twins import keep_twins_together

# Each row's source, and the edges if sources are bins.
_Sources = tuple[pd.Categorical | None, np.ndarray | None]


def from_table(table: Table, roles: Roles, settings: Data, fold: int | None) -> Dataset:
    """One fold of a table. With no `fold`, every row trains."""
    known, notes, target = roles.values, list(roles.notes), table[str(settings.target)]
    positions = known.index.to_numpy()
    try:
        splits, (sources, edges), split_notes = _assign(roles, table, settings, fold)
        if fold is not None:
            splits = split.hold_out_in_domain(splits, settings)
            if settings.duplicates != "apart":
                training = positions[splits == split.TRAIN]
                splits, twin_notes = keep_twins_together(
                    splits,
                    lambda: _keys(table, known, training, settings),
                    bool(settings.duplicates),
                )
                notes += twin_notes
            splits = split.thin_training(splits, settings)
            split.check_sizes(splits)
    except UserError as error:  # the dropped rows may be the cause
        where = [f"In fold {fold} of data.folds={settings.folds}:"] if settings.folds > 1 else []
        raise UserError("\n".join([*notes, *where, str(error)])) from None
    readings = {"time": roles.time and dataclasses.asdict(roles.time)}
    if roles.task == CLASSIFICATION:
        targets, classes, target_notes = index_classes(known["target"], splits)
        predicted = Target(target.name, classes, kind=class_kind(target, classes))
    else:
        targets, classes, predicted = known["target"].to_numpy(), [], Target(target.name)
        splits, reading, target_notes = drop_coded_targets(target, positions, splits, settings)
        readings["target"] = dataclasses.asdict(reading)
    times = known["time"].to_numpy() if "time" in known else None
    rows = Rows(positions, splits, targets, sources, times)
    fitted = _fit_inputs(table, rows, settings)
    context, values = fit_context(fitted, table, rows, edges, roles.time, settings)
    rows = rows._replace(context=values)

    def make_inputs(positions: np.ndarray) -> Inputs:
        columns = fitted
        if settings.calendar is not False:
            training, known = rows.positions[splits == split.TRAIN], targets[splits == split.TRAIN]
            known = known == np.bincount(known).argmax() if classes else known
            columns = with_dates(columns, table, roles.time, training, known, settings)
        return encode_inputs(columns, table.__getitem__, positions)

    dataset = assemble(rows, make_inputs, predicted)
    notes += [*split_notes, *target_notes, *dataset.notes]
    notes += column_notes(dataset.columns, table, positions[splits != split.UNUSED], settings)
    notes += [*leak_notes(dataset), *time_copy_notes(dataset, rows)]
    described = _describe_roles(settings, rows, classes)
    return dataclasses.replace(
        dataset, roles=described, notes=notes, readings=readings, context=context
    )


def _assign(
    roles: Roles, table: Table, settings: Data, fold: int | None
) -> tuple[np.ndarray, _Sources, list[str]]:
    """Each row's block and source, and notes on them."""
    known = roles.values
    splits = np.full(len(known), split.TRAIN)
    if settings.split_column:
        merged = dataclasses.replace(settings, spellings="merge")
        names, _ = read_labels(table[settings.split_column], known.index.to_numpy(), merged)
        splits = split.from_labels(names, settings.split_column)
    if fold is None:
        splits = np.where(splits == split.UNUSED, splits, split.TRAIN)
    if fold is None or settings.split_column:
        return splits, _sources(known, settings, early=splits == split.TRAIN), []

    periods = [np.ones((3, len(known)), np.bool_)] * (fold + 1)  # of each fold up to this one
    if "time" in known:
        times = known["time"].to_numpy()
        periods = [split.time_blocks(times, roles.time, settings, each) for each in range(fold + 1)]
    sources, edges = _sources(known, settings, early=periods[0][0])
    if sources is None:
        return split.from_blocks(periods[fold]), (None, None), []

    named = [
        find_sources(f"data.{field}", getattr(settings, field), sources, edges)
        for field in ("valid_sources", "test_sources")
    ]
    tested = np.zeros(len(sources.categories), int)
    for each in periods:
        groups = split.source_blocks(sources, each, named, settings, tested)
        tested += groups[2]
    splits = split.from_blocks(periods[fold] & groups[:, sources.codes])
    if settings.folds > 1 and "time" in known:
        splits = split.add_backtest(splits, periods[fold], groups[:, sources.codes])
    shared = "valid_out and test_out share sources, and so differ in time alone."
    return splits, (sources, edges), [shared] if (groups[1] & groups[2]).any() else []


def _sources(known: pd.DataFrame, settings: Data, early: np.ndarray) -> _Sources:
    if settings.source_bins:
        values = known["source"].to_numpy()
        edges = bin_edges(settings.source_bins, values[early] if early.any() else values)
        return bin_sources(values, edges), edges
    if not settings.source:
        return None, None
    sources = known["source"].array.remove_unused_categories()
    if len(sources.categories) > len(sources) / 2:
        raise UserError(
            f"data.source {settings.source!r} has {len(sources.categories):,} values in "
            f"{len(sources):,} rows. If it is a measurement, set data.source_bins, say to 5."
        )
    return sources, None


def _input_names(table: Table, settings: Data) -> list[str]:
    """Sorted, so that the order of the columns in the file changes nothing."""
    # A binned source is a measurement like any other, as wind is in the paper.
    source = None if settings.source_bins else settings.source
    names = table.keys() - {settings.target, source, settings.time, settings.split_column}
    return sorted(names, key=lambda name: (column_key(name), name))


def _keys(
    table: Table, known: pd.DataFrame, training: np.ndarray, settings: Data
) -> Iterator[np.ndarray]:
    """What tells rows apart. An id does not, since a row saved twice may be given two."""
    for role in ("target", "source", "time"):
        if getattr(settings, role):
            key = getattr(known[role].array, "codes", known[role].to_numpy())
            yield key.astype(np.float32) if role == "target" else key
    for name in _input_names(table, settings):
        column = table[name]
        fitted, rows = fit_column(column, training, settings), known.index.to_numpy()
        # As they are read, since a second copy may be in another dialect or precision.
        if isinstance(fitted, Number):
            yield fitted.reading.read(column, rows).astype(np.float32)
        elif isinstance(fitted, Category) or fitted.reason not in (DROPPED, ROW_NUMBER, ID_OR_TEXT):
            keys = list(map(fit_spelling(name, settings).key, column.text.spellings.to_pylist()))
            yield pd.factorize(np.array(keys, object))[0][column.text.codes[rows]]


def _fit_inputs(table: Table, rows: Rows, settings: Data) -> list[Encoding | Ignored]:
    is_training = rows.splits == split.TRAIN
    training = rows.positions[is_training]
    fitted: list[Encoding | Ignored] = map_columns(
        lambda name: fit_column(table[name], training, settings),
        _input_names(table, settings),
        len(training),
    )
    for index, each in enumerate(fitted):
        may_name = isinstance(each, Category) or ID_NAME.search(each.column)
        if (
            may_name
            and rows.sources is not None
            and each.column not in (*settings.drop, *settings.numeric)
            and _names_the_source(table[each.column], training, rows.sources.codes[is_training])
        ):
            fitted[index] = Ignored(each.column, "another name for the source")
    return fitted


def _names_the_source(column: Column, rows: np.ndarray, sources: np.ndarray) -> bool:
    """With only a few sources, a true attribute could match them one to one by chance."""
    spellings, codes = column.text
    keys = pd.factorize(np.array(list(map(label_key, spellings.to_pylist())), object))[0][
        codes[rows]
    ]
    owners = np.full(len(spellings), -1)
    owners[keys] = sources
    is_owned = bool((owners[keys] == sources).all())
    return is_owned and 4 <= (owners >= 0).sum() == np.count_nonzero(np.bincount(sources))


def _describe_roles(settings: Data, rows: Rows, classes: list[str]) -> list[Role]:
    sources = 0 if rows.sources is None else len(rows.sources.categories)
    is_date = rows.times is not None and rows.times.dtype.kind == "M"
    described = (
        (settings.target, "target", f"{len(classes)} classes" if classes else "number"),
        (settings.source, "source", f"{sources:,} {'bins' if settings.source_bins else 'labels'}"),
        (settings.time, "time", "date" if is_date else "number"),
        (settings.split_column, "split", ""),
    )
    return [Role(name, role, kind) for name, role, kind in described if name]


def input_cells(table: Table, dataset: Dataset) -> pd.DataFrame:
    """The input columns as they were read, but not encoded, by the positions of the rows in use."""
    rows, cells = np.concatenate([each.rows for each in dataset.splits.values()]), {}
    for each in used(dataset.columns):
        column = table[each.column]
        if isinstance(each, Number):
            cells[each.column] = each.reading.read(column, rows)
        elif isinstance(each, Category):
            cells[each.column] = (
                column.text.spellings.take(column.text.codes[rows]).to_pandas().array
            )
        elif isinstance(each, Gap | Calendar):
            reading = each.readings[0] if isinstance(each, Gap) else each.reading
            cells[each.column] = reading.read(column, rows)
    return pd.DataFrame(cells, rows).replace("", None)
