"""A predictor's members, trained again on every row."""

import dataclasses
import itertools
import threading

from rich.console import Console

from wildtab_jax.config import Config
from wildtab_jax.data.dataset import Dataset, Split
from wildtab_jax.data.encoding.inputs import Ignored
from wildtab_jax.errors import UserError
from wildtab_jax.plan import Plan, make_plan
from wildtab_jax.predict.members import Member
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.records import HELD_OUT_SPLITS, Run, RunId, Snapshot
from wildtab_jax.sweep.ledger import Progress
from wildtab_jax.sweep.pool import train_runs
from wildtab_jax.sweep.tables import Tables

_WATCHED_ROWS = 500
_MOST_CHANGE = 8  # in the target's spread


def refit(predictor: Predictor, config: Config, whole: Dataset, console: Console) -> Predictor:
    """Each member keeps its settings, its length and its share."""
    training = whole.splits["train"]
    spread = whole.target_scale / predictor.target_scale
    if not 1 / _MOST_CHANGE < spread < _MOST_CHANGE:
        raise UserError(
            f"{predictor.target!r} varies {spread:.3g} times as much as in the search, so its "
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
    plan, tables = make_plan(config, dataset), Tables(dataset)

    snapshots: dict[RunId, Snapshot] = {}
    by_length = sorted(predictor.members, key=lambda member: member.step)
    for step, group in itertools.groupby(by_length, key=lambda member: member.step):
        runs = tuple(map(_at_its_length, group))
        snapshots |= _train(dataclasses.replace(plan, evaluations=(step,), runs=runs), tables)
    healthy = [each for each in predictor.members if snapshots[each.run.id].weights]
    if not healthy:
        raise UserError("Every model diverged when it was trained again. Export without --refit.")
    total = sum(each.share for each in healthy)
    members = [Member.of(snapshots[each.run.id], 0, each.share / total) for each in healthy]
    caveat = (
        f"Refitted on {len(training.rows):,} rows, with none held out. "
        "Its scores and intervals come from before the refit."
    )
    return dataclasses.replace(
        predictor,
        members=members,
        classes=whole.classes,
        reading={**predictor.reading, **whole.readings},
        target_mean=whole.target_mean,
        target_scale=whole.target_scale,
        encodings=[each for each in whole.columns if not isinstance(each, Ignored)],
        offset=0.0,  # it stood for the drift up to rows that are now trained on
        notes=[*predictor.notes, caveat],
    )


def _at_its_length(member: Member) -> Run:
    has_trees = member.run.id.is_baseline and "trees" in member.run.hparams
    return Run(
        member.run.id, {**member.run.hparams, **({"trees": member.step} if has_trees else {})}
    )


def _train(plan: Plan, tables: Tables) -> dict[RunId, Snapshot]:
    baselines = [run for run in plan.runs if run.id.is_baseline]
    latest: dict[RunId, Progress] = {}
    for news in train_runs(plan, tables, plan.batches(plan.runs), baselines, {}, threading.Event()):
        latest |= news
    return {run: progress.run for run, progress in latest.items()}
