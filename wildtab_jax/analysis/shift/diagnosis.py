"""All that is said of why a model's error rose, worked out while the rows are at hand."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from wildtab_jax.analysis.shift.batches import sums_by_time, with_batch_stderrs
from wildtab_jax.analysis.shift.few_labels import few_labels
from wildtab_jax.analysis.shift.inputs import Input
from wildtab_jax.analysis.shift.movement import Counts, by_priority, profile_inputs, rows_to_count
from wildtab_jax.analysis.shift.reliance import Predict, importance
from wildtab_jax.analysis.shift.rows import Rows, Scoring
from wildtab_jax.data.encoding.context import as_number
from wildtab_jax.data.encoding.times import show_time
from wildtab_jax.data.splitting.domains import block_starts
from wildtab_jax.data.splitting.sources import edges_of
from wildtab_jax.store.diagnosis import Diagnosis, Group, Part
from wildtab_jax.store.profile import Profile

LEAST_GROUP_ROWS = 5  # a smaller group's summary would come close to showing a row
_MOST_SOURCES, _MOST_PERIODS, _PERIOD_ROWS = 1000, 12, 30


def profile_of(
    training: Rows,
    sample: Rows,
    inputs: Sequence[Input],
    predict: Predict,
    settings: Mapping[str, Any],
    classes: int,
) -> Profile:
    """A model's training rows and what it relies on in them, as yet without its promises.

    Args:
        training: All of the rows, whose inputs are not read.
        sample: Some or all of them, with their inputs as the model takes them.
    """
    sizes = pd.Series(training.sources).value_counts(sort=False)
    is_binned = training.sources is not None and settings.get("data.source_bins")
    return Profile(
        settings,
        len(training.targets),
        sources={str(name): int(rows) for name, rows in sizes.items() if rows},
        source_edges=edges_of(sizes.index) if is_binned else (),
        span=0.0 if training.times is None else float(np.ptp(as_number(training.times))),
        rarest=_rarest(training.targets, classes),
        inputs=profile_inputs(inputs, sample),
        importance=importance(predict, inputs, sample.inputs),
    )


def diagnose(
    model: str,
    profile: Profile,
    inputs: Sequence[Input],
    scoring: Scoring,
    constant: np.ndarray,
    parts: Mapping[str, Rows],
) -> Diagnosis:
    """Describes held-out rows, and chooses nothing by them.

    Args:
        constant: The `[output]` prediction to beat.
        parts: Up to three sets of rows with predictions, under names in plain words, from the
            nearest to training to the furthest. The rise in error is from the first to the last.
    """
    # scikit-learn is slow to import, and a check does without it.
    from wildtab_jax.analysis.shift.decomposition import decompose

    *nearer, far = parts.values()
    sample = far.sample(rows_to_count(inputs)).inputs
    moves = (
        Counts(own).add(each.values(sample)).move(profile.rows)
        for each, own in zip(inputs, profile.inputs, strict=True)
    )
    return Diagnosis(
        model,
        scoring.metric.name,
        profile,
        [_part(name, rows, scoring, constant) for name, rows in parts.items()],
        by_priority(moves, profile.importance),
        decompose(nearer[0], far, scoring, inputs, profile.importance) if nearer else None,
        few_labels(far.distinct(), scoring),
    )


def groups_of(scores: pd.DataFrame) -> list[Group]:
    """From `Scoring.scores`."""
    fields = [each.name for each in dataclasses.fields(Group)][1:]
    return [Group(str(name), **each) for name, each in scores[fields].to_dict("index").items()]


def _part(name: str, rows: Rows, scoring: Scoring, constant: np.ndarray) -> Part:
    count = len(rows.targets)
    (whole,) = groups_of(_scores(rows, np.zeros(count), scoring).set_axis([name]))
    plain = scoring.errors(rows._replace(predictions=np.tile(constant, (count, 1))))
    rows, by_source, by_period = rows.distinct(), [], []

    def scores(groups: np.ndarray | pd.Categorical) -> pd.DataFrame:
        return _scores(rows, groups, scoring).query(f"rows >= {LEAST_GROUP_ROWS}")

    if rows.sources is not None:
        by_source = groups_of(scores(rows.sources).nlargest(_MOST_SOURCES, "rows"))
    if rows.times is not None:
        blocks = int(np.clip(len(rows.times) // _PERIOD_ROWS, 1, _MOST_PERIODS))
        starts = block_starts(rows.times, blocks)
        periods = scores(np.searchsorted(starts[1:], rows.times, side="right"))
        by_period = groups_of(periods.rename(index=lambda index: show_time(starts[index])))
    return Part(whole, float(scoring.metric.error(plain.mean())), by_source, by_period)


def _scores(rows: Rows, groups: np.ndarray | pd.Categorical, scoring: Scoring) -> pd.DataFrame:
    by_time = sums_by_time(scoring.residuals(rows), groups, rows.times)
    return with_batch_stderrs(scoring.scores(scoring.sums(rows, groups)), by_time)


def _rarest(targets: np.ndarray, classes: int) -> int:
    """Of two classes that are about even, the second is the one that people ask about."""
    if not classes:
        return 0
    counts = np.bincount(targets, minlength=classes)
    return 1 if classes == 2 and 2 * counts[0] > counts[1] else int(counts.argmin())
