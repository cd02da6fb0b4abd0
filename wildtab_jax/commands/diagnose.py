"""From a trained model and its data to the summaries that its page and `wildtab check` need."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from wildtab_jax.analysis.shift.diagnosis import diagnose, profile_of
from wildtab_jax.analysis.shift.inputs import inputs_of
from wildtab_jax.analysis.shift.movement import profile_inputs
from wildtab_jax.analysis.shift.promises import KNOWN, NEW, promise_of
from wildtab_jax.analysis.shift.rows import Rows, Scoring, some_of
from wildtab_jax.commands.choose import RunFilter, load_predictor
from wildtab_jax.commands.profile import predicted, table_settings
from wildtab_jax.config import Config
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.dataset import Dataset, Split
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.recipe.judge import HeldOut
from wildtab_jax.store.diagnosis import Diagnosis, read_diagnosis, write_diagnosis
from wildtab_jax.store.profile import Profile, Promise
from wildtab_jax.store.study import Study

_MOST_ROWS, _MOST_VALUES = 200_000, 20_000_000  # that are looked at, of each split
_LEAST_ROWS = 30


def ensure_diagnosis(workdir: Path, study: Study, dataset: Dataset, own: Mapping) -> None:
    """Stores the diagnosis of the model that `wildtab predict` would use, if there is none yet."""
    if read_diagnosis(workdir, study):
        return
    try:
        predictor = load_predictor(workdir, RunFilter(), own)
    except UserError:  # every run diverged, or the weights are those of a user's own estimator
        return
    rows = {
        name: predicted(predictor, _sample(dataset, name, predictor))
        for name in ("test_in", "valid_out", "test_out", "test_later")
        if name in dataset.splits
    }
    if not all(np.isfinite(np.asarray(each.predictions)).all() for each in rows.values()):
        return
    profile = _profile(predictor, dataset, study.config)
    scoring = Scoring.by(predictor.metric, profile.rarest)
    promises = _search_promises({name: promise_of(rows[name], scoring) for name in rows})
    parts = {
        "rows like the training ones": rows["test_in"],
        "valid_out, which chose the model": rows["valid_out"],
        _far_name(dataset.splits["train"], dataset.splits["test_out"]): rows["test_out"],
    }
    profile = dataclasses.replace(profile, promises=promises)
    write_diagnosis(workdir, study, _diagnose(predictor, profile, dataset, parts))


def with_profile(
    predictor: Predictor, dataset: Dataset, config: Config, held_out: HeldOut | None = None
) -> Predictor:
    """The predictor with a profile of `dataset`, on all of which it was trained.

    Its promises come from the `held_out` rows, and without those they stay as they were.
    """
    profile = _profile(predictor, dataset, config)
    promises = dict(predictor.profile.promises) if predictor.profile else {}
    if held_out:
        rows = _held_out_rows(predictor, dataset, held_out)
        scoring = Scoring.by(predictor.metric, profile.rarest)
        promises = {
            kind: promise_of(rows.take(own), scoring)
            for kind, own in ((NEW, ~held_out.is_known), (KNOWN, held_out.is_known))
            if own.any()
        }
    return dataclasses.replace(predictor, profile=dataclasses.replace(profile, promises=promises))


def diagnose_folds(predictor: Predictor, dataset: Dataset, held_out: HeldOut) -> Diagnosis:
    """The diagnosis of a predictor that has a profile, from the rows that its folds held out."""
    assert predictor.profile
    rows, is_known = _held_out_rows(predictor, dataset, held_out), held_out.is_known
    profile, when = predictor.profile, ""
    if rows.times is not None:
        # The finished model has trained on the held-out rows, and they are set against the others.
        training = _sample(dataset, "train", predictor)
        earlier = training.take(np.flatnonzero(training.times < rows.times.min()))
        if len(earlier.targets) >= _LEAST_ROWS:
            inputs = inputs_of(predictor.encodings)
            own = profile_inputs(inputs, Rows(earlier.inputs, earlier.targets))
            profile = dataclasses.replace(profile, inputs=own, rows=len(earlier.targets))
            when = " at later times"
    kinds = {f"known sources{when}": is_known, f"new sources{when}": ~is_known}
    if is_known.all() and rows.times is not None and when:
        is_latest = rows.times > np.sort(rows.times)[len(is_known) // 2]
        kinds = {"the earlier held-out rows": ~is_latest, "the latest rows": is_latest}
    parts = {name: rows.take(own) for name, own in kinds.items() if own.sum() >= _LEAST_ROWS}
    return _diagnose(
        predictor, profile, dataset, parts if len(parts) > 1 else {"the held-out rows": rows}
    )


def _profile(predictor: Predictor, dataset: Dataset, config: Config) -> Profile:
    split = dataset.splits["train"]
    return profile_of(
        Rows(split.inputs, split.targets, split.row_sources, split.times),
        _sample(dataset, "train", predictor),
        inputs_of(predictor.encodings),
        predictor.outputs,
        table_settings(config, predictor),
        len(predictor.target.classes),
    )


def _sample(dataset: Dataset, name: str, predictor: Predictor) -> Rows:
    split = dataset.splits[name]
    some = some_of(len(split.rows), min(_MOST_ROWS, _MOST_VALUES // dataset.width))
    inputs = split.with_context(some) if name == "train" else dataset.as_new_rows(name, some)
    rows = Rows(split.inputs[:, :0], split.targets, split.row_sources, split.times).take(some)
    # Only the recipe's models read the context.
    return rows._replace(inputs=np.ascontiguousarray(inputs[:, : predictor.width]))


def _held_out_rows(predictor: Predictor, dataset: Dataset, held_out: HeldOut) -> Rows:
    split, examples = dataset.splits["train"], held_out.examples
    order = np.argsort(split.rows)
    places = order[np.searchsorted(split.rows, examples.rows, sorter=order)]
    rows = Rows(split.inputs[:, :0], split.targets, split.row_sources, split.times).take(places)
    rows = rows._replace(inputs=examples.inputs, predictions=held_out.predictions, positions=places)
    if held_out.bounds is None:
        return rows
    predictions, bounds = map(predictor.in_units, (held_out.predictions, held_out.bounds.T))
    return rows._replace(predictions=predictions, bounds=bounds)


def _diagnose(
    predictor: Predictor, profile: Profile, dataset: Dataset, parts: Mapping[str, Rows]
) -> Diagnosis:
    scoring = Scoring.by(predictor.metric, profile.rarest)
    constant = scoring.constant(dataset.splits["train"].targets, predictor.target.outputs)
    inputs = inputs_of(predictor.encodings)
    return diagnose(predictor.name, profile, inputs, scoring, constant, parts)


def _search_promises(by_split: Mapping[str, Promise]) -> dict[str, Promise]:
    """The promises for new and for known sources, from those of a search's splits.

    Outside a backtest, the only later rows that a search scores are test_out's.
    """
    inside, outside = by_split["test_in"], by_split["test_out"]
    known = by_split.get("test_later", inside)
    if "test_later" not in by_split and outside.period_length and outside.error > inside.error:
        known = dataclasses.replace(
            outside, source_spread=inside.source_spread, by_source=inside.by_source
        )
    # test_out may have too few sources to show how they differ.
    spread = max(outside.source_spread, inside.source_spread)
    error = max(outside.error, inside.error)
    return {NEW: dataclasses.replace(outside, error=error, source_spread=spread), KNOWN: known}


def _far_name(training: Split, far: Split) -> str:
    times = far.times, training.times
    is_later = times[0] is not None and times[1] is not None and times[0].min() >= times[1].max()
    if not set(far.sources) <= set(training.sources):
        return "new sources at later times" if is_later else "new sources"
    return "later rows" if is_later else "the held-out rows"
