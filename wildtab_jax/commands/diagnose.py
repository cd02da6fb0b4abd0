"""From a trained model and its data to the summaries that its page and `wildtab check` need."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from wildtab_jax.analysis.shift.diagnosis import diagnose, profile_of
from wildtab_jax.analysis.shift.inputs import inputs_of
from wildtab_jax.analysis.shift.promises import KNOWN, NEW, promise_of
from wildtab_jax.analysis.shift.rows import Rows, Scoring
from wildtab_jax.commands.choose import RunFilter, load_predictor
from wildtab_jax.commands.profile import predicted, table_settings
from wildtab_jax.config import Config
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.dataset import Dataset, Split
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.store.diagnosis import Diagnosis, read_diagnosis, write_diagnosis
from wildtab_jax.store.profile import Profile, Promise
from wildtab_jax.store.study import Study

_MOST_ROWS, _MOST_VALUES = 200_000, 20_000_000  # that are predicted, of each held-out split


def ensure_diagnosis(workdir: Path, study: Study, dataset: Dataset, own: Mapping) -> None:
    """Of the model that `wildtab predict` would use, if the search has a usable one."""
    if read_diagnosis(workdir, study):
        return
    try:
        predictor = load_predictor(workdir, RunFilter(), own)
    except UserError:  # every run diverged, or the weights are those of a user's own estimator
        return
    splits, most = dataset.splits, min(_MOST_ROWS, _MOST_VALUES // dataset.width)
    rows = {
        name: predicted(predictor, rows_of(splits[name], predictor).sample(most))
        for name in ("test_in", "valid_out", "test_out", "test_later")
        if name in splits
    }
    if not all(np.isfinite(np.asarray(each.predictions)).all() for each in rows.values()):
        return
    training = rows_of(splits["train"], predictor)
    profile = profile_for(predictor, training, study.config)
    scoring = Scoring.by(predictor.metric, profile.rarest)
    promises = _search_promises({name: promise_of(rows[name], scoring) for name in rows})
    far = _far_name(splits["train"], splits["test_out"], _is_later(rows["test_out"], training))
    parts = {
        "rows like the training ones": rows["test_in"],
        "valid_out, which chose the model": rows["valid_out"],
        far: rows["test_out"],
    }
    diagnosis = _diagnose(
        predictor, dataclasses.replace(profile, promises=promises), training, parts
    )
    write_diagnosis(workdir, study, diagnosis)


def profile_for(predictor: Predictor, training: Rows, config: Config) -> Profile:
    """As yet without promises."""
    settings = table_settings(config, predictor)
    inputs = inputs_of(predictor.encodings)
    return profile_of(training, inputs, predictor.outputs, settings, len(predictor.target.classes))


def rows_of(split: Split, predictor: Predictor) -> Rows:
    inputs = split.with_context() if predictor.calibration else split.inputs
    return Rows(inputs, split.targets, split.domains if split.sources else None)


def _diagnose(
    predictor: Predictor, profile: Profile, training: Rows, parts: Mapping[str, Rows]
) -> Diagnosis:
    scoring = Scoring.by(predictor.metric, profile.rarest)
    constant = scoring.constant(training.targets, predictor.target.outputs)
    inputs = inputs_of(predictor.encodings)
    return diagnose(predictor.name, profile, inputs, scoring, constant, parts)


def _search_promises(by_split: Mapping[str, Promise]) -> dict[str, Promise]:
    """Outside a backtest, the only later rows that a search scores are test_out's."""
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


def _far_name(training: Split, far: Split, is_later: bool) -> str:
    if not set(far.sources) <= set(training.sources):
        return "new sources at later times" if is_later else "new sources"
    return "later rows" if is_later else "the held-out rows"


def _is_later(rows: Rows, training: Rows) -> bool:
    if rows.times is None or training.times is None:
        return False
    return bool(rows.times.min() >= training.times.max())
