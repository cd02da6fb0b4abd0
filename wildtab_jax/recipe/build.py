"""Builds the recommended predictor from a finished search, and only then scores it."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from filelock import FileLock

from wildtab_jax.analysis.selection import best_checkpoint
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.files import atomic, remove_folder
from wildtab_jax.core.records import RECOMMENDED, RECOMMENDED_RUN, VALID_SPLITS, Run, Snapshot
from wildtab_jax.planning.plan import Plan
from wildtab_jax.predict.folder import read_predictor, write_predictor
from wildtab_jax.predict.members import Member
from wildtab_jax.predict.predictor import Predictor, from_study
from wildtab_jax.recipe import blend
from wildtab_jax.store import recommended
from wildtab_jax.store.recommended import Recommended
from wildtab_jax.sweep import ledger
from wildtab_jax.sweep.device_data import DeviceData
from wildtab_jax.sweep.run import Sweep

# valid_out is thinned to this many rows, or to fewer if there are many classes.
_MOST_ROWS, _MOST_VALUES = 20_000, 200_000


def ensure_recommended(sweep: Sweep) -> bool:
    """Returns False if a candidate's weights cannot be read, so that it must be trained again."""
    folder = sweep.workdir / recommended.FOLDER
    with FileLock(sweep.workdir / ".recommended.lock"):
        if _is_current(sweep):
            return True
        wanted = {run.id for run in candidates(sweep.plan)}
        snapshots = sweep.checkpoints.snapshots(wanted)
        if sum(each.record.finished for each in snapshots.values()) < len(wanted):
            return False
        predictor = _choose(sweep, [snapshots[run] for run in sorted(wanted)])
        remove_folder(folder)
        if predictor:
            scores = _score(sweep.plan, predictor)
            with atomic(folder) as scratch:
                write_predictor(scratch, predictor.scored([(scores.record, 0)]))
                recommended.write_scores(scratch, sweep.study, scores)
    return True


def candidates(plan: Plan) -> list[Run]:
    """The runs of every family with a part in the blend. Of the objectives, ERM's if it has any."""
    objectives = {"erm"} if "erm" in plan.draws else set(plan.config.objectives)
    return [
        run
        for run in plan.runs
        if plan.family(run).blend_group
        and (plan.method(run.id) in objectives or plan.family(run) is not plan.methods.network)
    ]


def _is_current(sweep: Sweep) -> bool:
    if not recommended.read_scores(sweep.workdir, sweep.study):
        return False
    try:
        read_predictor(sweep.workdir / recommended.FOLDER)
    except UserError:  # it is damaged
        return False
    return True


def gather(sweep: Sweep, snapshots: Sequence[Snapshot]) -> tuple[Predictor, blend.Evidence]:
    """Every usable run as a member, and how each does on valid_out."""
    plan, dataset, target = sweep.plan, sweep.plan.dataset, sweep.plan.dataset.target
    # valid_in picks the checkpoints, which leaves valid_out fresh for calibration.
    choices = [(each, best_checkpoint(each.record, "average_in")) for each in snapshots]
    usable = [(each, choice) for each, choice in choices if choice]
    members = [Member.of(each, choice.evaluation, 1, plan.config.model) for each, choice in usable]
    everyone = from_study(sweep.study, RECOMMENDED, members, None, plan.methods.network.own)

    split = dataset.splits["valid_out"]
    count = min(len(split.rows), _MOST_ROWS, _MOST_VALUES // target.outputs)
    rows = np.linspace(0, len(split.rows) - 1, count).astype(int)
    predictions = np.reshape(everyone.each_output(split.inputs[rows]), (-1, count, target.outputs))
    kept = np.flatnonzero(np.isfinite(predictions).all(axis=(1, 2)))
    evidence = blend.Evidence(
        predictions[kept],
        np.array([plan.family(members[index].run).blend_group for index in kept]),
        np.array([usable[index][1].score for index in kept]),
        target.standardise(split.targets)[rows],
        split.domains.codes[rows],
        np.asarray(split.periods)[rows] // (2 if len(split.period_starts) > 4 else 1),
        has_time=bool(split.period),
        target=target,
        metric=plan.metric,
    )
    return dataclasses.replace(everyone, members=[members[index] for index in kept]), evidence


def _choose(sweep: Sweep, snapshots: Sequence[Snapshot]) -> Predictor | None:
    """None if every run diverged."""
    everyone, evidence = gather(sweep, snapshots)
    if not everyone.members:
        return None
    mixed, radius = blend.choose(evidence), None
    if not everyone.target.classes:
        floor = float(sweep.plan.dataset.splits["train"].targets.min())
        unchosen, targets = map(
            everyone.target.in_units, (blend.cross_fitted(evidence), evidence.targets[:, None])
        )
        radius = blend.calibrate(unchosen, targets, floor)
    shares = zip(everyone.members, mixed.shares.tolist(), strict=True)
    chosen = [member._replace(share=share) for member, share in shares if share]
    return dataclasses.replace(
        everyone, members=chosen, offset=mixed.offset, radius=radius, recipe=blend.VERSION
    )


def _score(plan: Plan, predictor: Predictor) -> Recommended:
    """The only use of the test rows, once nothing is left to choose."""
    data, splits = DeviceData(plan), plan.dataset.splits
    outputs = functools.cache(lambda name: predictor.outputs(splits[name].inputs))
    valid, test = (
        {
            name: data.score_outputs(predictor.target.as_outputs(outputs(name)), name)
            for name in names
        }
        for names in (VALID_SPLITS, plan.dataset.test_splits)
    )
    record = ledger.unscored(plan, data, Run(RECOMMENDED_RUN, {}), [plan.steps])
    snapshot = ledger.validated(Snapshot(record, {}, {}), 0, valid, dict, data)
    record = ledger.finished(ledger.tested(snapshot, 0, test)).latest.record

    covered, widths = [], []
    if predictor.radius:
        split, predictions = splits["test_out"], predictor.target.in_units(outputs("test_out"))
        radii = predictor.radius.at(predictions)
        inside = np.abs(predictions - split.targets) <= radii
        covered, widths = (
            np.bincount(split.domains.codes, each).tolist() for each in (inside, 2 * radii)
        )
    members = [(*each.run.id, each.share) for each in predictor.members]
    return Recommended(
        record, members, predictor.offset * predictor.target.scale, covered, widths, blend.VERSION
    )
