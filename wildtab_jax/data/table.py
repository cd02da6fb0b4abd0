"""A user's table, as a benchmark of new sources and later times."""

import dataclasses

import numpy as np
import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.data import split
from wildtab_jax.data.dataset import Dataset, Inputs, Rows, assemble, encode_inputs
from wildtab_jax.data.encoding import (
    DROPPED,
    ID_NAME,
    Category,
    Encoding,
    Ignored,
    Number,
    fit_column,
)
from wildtab_jax.data.labels import column_key, label_key
from wildtab_jax.data.remarks import column_notes, leak_notes, time_copy_notes
from wildtab_jax.data.roles import ROLES, drop_coded_targets, index_classes, read_roles, spell_as_in
from wildtab_jax.data.sources import bin_edges, bin_sources, find_sources
from wildtab_jax.errors import UserError


def from_table(table: pd.DataFrame, settings: Data, fold: int | None = 0) -> Dataset:
    """`table` holds numbers, dates and text, with one row for each data row of the files.

    With no `fold`, every row trains.
    """
    settings = spell_as_in(table, settings)
    table = table.reset_index(drop=True)
    known, notes = read_roles(table, settings)
    try:
        splits, sources, split_notes = _assign(known, table, settings, fold)
        if fold is not None:
            splits = split.thin_training(split.hold_out_in_domain(splits, settings), settings)
            split.check_sizes(splits)
    except UserError as error:  # the dropped rows may be the cause
        where = [f"In fold {fold} of data.folds={settings.folds}:"] if settings.folds > 1 else []
        raise UserError("\n".join([*notes, *where, str(error)])) from None
    if settings.task == "classification":
        targets, classes, target_notes = index_classes(known["target"], splits)
    else:
        targets, classes = known["target"].to_numpy(), []
        splits, target_notes = drop_coded_targets(targets, splits)
    times = known["time"].to_numpy() if "time" in known else None
    rows = Rows(known.index.to_numpy(), splits, targets, sources, times)

    def make_inputs(positions: np.ndarray) -> Inputs:
        return encode_inputs(_fit_inputs(table, rows, settings), table.__getitem__, positions)

    dataset = assemble(rows, make_inputs, classes)
    notes += [*split_notes, *target_notes, *dataset.notes]
    notes += [*column_notes(dataset.columns, table), *leak_notes(dataset)]
    notes += time_copy_notes(dataset, rows)
    return dataclasses.replace(
        dataset,
        roles=_describe_roles(settings, rows, classes),
        notes=notes,
        decimal=table.attrs.get("decimal"),
    )


def _assign(
    known: pd.DataFrame, table: pd.DataFrame, settings: Data, fold: int | None
) -> tuple[np.ndarray, pd.Categorical | None, list[str]]:
    """Each row's block and source, and notes on them."""
    splits = np.full(len(known), split.TRAIN)
    if settings.split_column:
        splits = split.from_column(table[settings.split_column].take(known.index))
    if fold is None:
        splits = np.where(splits == split.UNUSED, splits, split.TRAIN)
    if fold is None or settings.split_column:
        return splits, _sources(known, settings, early=splits == split.TRAIN)[0], []

    periods = [np.ones((3, len(known)), np.bool_)] * (fold + 1)  # of each fold up to this one
    if "time" in known:
        times = known["time"].to_numpy()
        periods = [split.time_blocks(times, settings, each) for each in range(fold + 1)]
    sources, edges = _sources(known, settings, early=periods[0][0])
    if sources is None:
        return split.from_blocks(periods[fold]), None, []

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
    return splits, sources, [shared] if (groups[1] & groups[2]).any() else []


def _sources(
    known: pd.DataFrame, settings: Data, early: np.ndarray
) -> tuple[pd.Categorical | None, np.ndarray | None]:
    """Each row's source, and the edges if sources are bins."""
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


def _fit_inputs(table: pd.DataFrame, rows: Rows, settings: Data) -> list[Encoding | Ignored]:
    # A binned source is a measurement like any other, as wind is in the paper.
    roles = [role for role in ROLES if not (role == "source" and settings.source_bins)]
    names = set(table) - {getattr(settings, role) for role in roles}
    training = rows.splits == split.TRAIN
    fitted: list[Encoding | Ignored] = []
    # Sorted, so that the order of the columns in the file changes nothing.
    for name in sorted(names, key=lambda name: (column_key(name), name)):
        values = table[name].take(rows.positions[training])
        if name in settings.drop:
            fitted.append(Ignored(name, DROPPED))
            continue
        each = fit_column(values, categorical=name in settings.categorical)
        if (
            (isinstance(each, Category) or ID_NAME.search(name))
            and rows.sources is not None
            and _names_the_source(values, rows.sources[training])
        ):
            each = Ignored(name, "another name for the source")
        if isinstance(each, Number):
            each = dataclasses.replace(
                each, unit=table.attrs.get("units", {}).get(column_key(name), "")
            )
        fitted.append(each)
    return fitted


def _names_the_source(values: pd.Series, sources: pd.Categorical) -> bool:
    """With only a few sources, a true attribute could match them one to one by chance."""
    pairs = pd.DataFrame({"value": values.to_numpy(), "source": sources.codes}).drop_duplicates()
    pairs = pairs.assign(value=pairs["value"].map(label_key)).drop_duplicates()
    return len(pairs) >= 4 and pairs["value"].is_unique and pairs["source"].is_unique


def _describe_roles(settings: Data, rows: Rows, classes: list[str]) -> dict[str, str]:
    sources = 0 if rows.sources is None else len(rows.sources.categories)
    is_date = rows.times is not None and rows.times.dtype.kind == "M"
    described = {
        settings.target: f"target: {len(classes)} classes" if classes else "target: number",
        settings.source: f"source: {sources:,} {'bins' if settings.source_bins else 'labels'}",
        settings.time: f"time: {'date' if is_date else 'number'}",
        settings.split_column: "split",
    }
    return {name: role for name, role in described.items() if name}
