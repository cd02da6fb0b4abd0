"""The profile that new rows are set against, also for a model that was stored without one."""

import dataclasses
from typing import Any

import numpy as np

from wildtab_jax.analysis.shift.inputs import inputs_of
from wildtab_jax.analysis.shift.movement import rough_profile
from wildtab_jax.analysis.shift.promises import NEW, rough_promise
from wildtab_jax.analysis.shift.rows import Rows, Scoring
from wildtab_jax.config import Config, Data, flatten
from wildtab_jax.core.records import KINDS
from wildtab_jax.data.splitting.sources import edges_of
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.store.profile import Profile, Promise
from wildtab_jax.store.study import Study

# They say where one table lay or how it was split, and do not hold for the next.
_NOT_KEPT = {
    *("name", "path", "task", "valid_sources", "test_sources", "valid_from", "test_from"),
    *("split_column", "split_seed", "folds", "valid_share", "train_fraction", "duplicates"),
}
_UNKNOWN_ROWS = 10_000


def table_settings(config: Config, predictor: Predictor) -> dict[str, Any]:
    """The fields that would fit such a model again, under their dotted names."""
    defaults = vars(Data())
    given = {
        name: value
        for name, value in vars(config.data).items()
        if name not in _NOT_KEPT and value != defaults[name]
    }
    return flatten({"data": {"target": predictor.target.name} | given, "metric": predictor.metric})


def predicted(predictor: Predictor, rows: Rows) -> Rows:
    outputs, bounds = predictor.forecast(rows.inputs)
    if predictor.target.classes:
        return rows._replace(predictions=outputs)
    has_bounds = not np.isnan(bounds).all()
    return rows._replace(
        predictions=predictor.in_units(outputs), bounds=bounds.T if has_bounds else None
    )


def best_profile(predictor: Predictor, study: Study | None) -> Profile:
    """The model's own, with what it lacks made up from its encodings, its scores and its study."""
    profile = predictor.profile or _bare_profile(predictor, study)
    # A search's profile is of its recommended predictor, which may read more than another method.
    stored = {each.name: each for each in profile.inputs}
    inputs = [
        stored.get(each.name) or rough_profile(each) for each in inputs_of(predictor.encodings)
    ]
    promises = profile.promises or _scored_promises(predictor)
    return dataclasses.replace(profile, inputs=inputs, promises=promises)


def _scored_promises(predictor: Predictor) -> dict[str, Promise]:
    """The worst of its held-out scores, for any source."""
    scoring = Scoring.by(predictor.metric)
    names = (f"{rows}_{scoring.metric.name}" for rows in ("test_in", "test_out", *KINDS))
    errors = [
        scoring.metric.flip(predictor.scores[name]) for name in names if name in predictor.scores
    ]
    return {NEW: rough_promise(max(errors), scoring)} if errors else {}


def _bare_profile(predictor: Predictor, study: Study | None) -> Profile:
    settings = table_settings(study.config if study else Config(), predictor)
    rows, sources, edges = _UNKNOWN_ROWS, {}, []
    if study:
        splits = study.data.splits
        rows, names = splits["train"].rows, splits["train"].sources
        sources = {name: max(rows // len(names), 1) for name in names}
        if study.config.data.source_bins:
            edges = edges_of(name for each in splits.values() for name in each.sources)
        # These were never the user's: they only keep an earlier release's reading.
        kept = tuple(f"{name}." for name in study.kept if name.startswith("data."))
        settings = {
            name: each for name, each in settings.items() if not f"{name}.".startswith(kept)
        }
    rarest = max(len(predictor.target.classes) - 1, 0)
    return Profile(settings, rows, sources, edges, 0.0, rarest, (), is_rough=True)
