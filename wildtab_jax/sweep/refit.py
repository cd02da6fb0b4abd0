"""A method's chosen runs, trained again on every row."""

import dataclasses
import itertools

from rich.console import Console

from wildtab_jax.config import Config
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.metrics import METRICS, default_metric
from wildtab_jax.core.records import HELD_OUT_SPLITS, Run, RunId, Snapshot
from wildtab_jax.data.dataset import Dataset, Split
from wildtab_jax.data.encoding.columns import used
from wildtab_jax.planning.search import make_search
from wildtab_jax.predict.members import Member
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.sweep.pool import train_to_end

_WATCHED_ROWS = 500
_MOST_CHANGE = 8  # in the target's spread


def refit(predictor: Predictor, config: Config, whole: Dataset, console: Console) -> Predictor:
    """Each member keeps its settings, its length and its share."""
    training = whole.splits["train"]
    spread = whole.target.scale / predictor.target.scale
    if not 1 / _MOST_CHANGE < spread < _MOST_CHANGE:
        raise UserError(
            f"{predictor.target.name!r} varies {spread:.3g} times as much as in the search, so its "
            "intervals would mean nothing. Check its units, or run a search on this table."
        )
    console.print(f"Refitting on {len(training.rows):,} rows.")
    # Nothing is held out or chosen. Scores on these rows serve only to notice a run that diverges.
    some = slice(None, None, max(1, len(training.rows) // _WATCHED_ROWS))
    domains = training.domains[some].remove_unused_categories()
    watched = Split(training.inputs[some], training.targets[some], domains, training.rows[some])
    dataset = dataclasses.replace(
        whole, splits=whole.splits | dict.fromkeys(HELD_OUT_SPLITS, watched)
    )
    # Any metric will do for that, but one of ranking could find a single class in those rows.
    metric = (
        default_metric(whole.target, training.targets, is_papers=True)
        if whole.target.classes
        else METRICS[str(config.metric)]
    )
    plan = make_search(dataclasses.replace(config, metric=metric.name), [dataset]).latest

    snapshots: dict[RunId, Snapshot] = {}
    by_length = sorted(predictor.members, key=lambda member: member.step)
    for step, group in itertools.groupby(by_length, key=lambda member: member.step):
        runs = [
            Run(each.run.id, plan.family(each.run).stopping_at(each.run.hparams, step))
            for each in group
        ]
        snapshots |= train_to_end(dataclasses.replace(plan, evaluations=(step,)), runs)
    healthy = [each for each in predictor.members if snapshots[each.run.id].weights]
    if not healthy:
        raise UserError("Every model diverged when it was trained again. Export without --refit.")
    total = sum(each.share for each in healthy)
    members = [
        Member.of(snapshots[each.run.id], 0, each.share / total, each.model) for each in healthy
    ]
    caveat = (
        f"Refitted on {len(training.rows):,} rows, with none held out. "
        "Its scores and intervals come from before the refit."
    )
    return dataclasses.replace(
        predictor,
        members=members,
        reading={**predictor.reading, **whole.readings},
        target=whole.target,
        encodings=used(whole.columns),
        notes=[*predictor.notes, caveat],
    )
