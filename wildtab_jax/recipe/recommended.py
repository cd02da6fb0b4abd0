"""A search's `recommended` row: the recipe on its training and validation rows, then scored."""

import functools
import hashlib

import numpy as np
from filelock import FileLock
from rich.console import Console

from wildtab_jax.core.errors import UserError
from wildtab_jax.core.files import atomic, remove_folder
from wildtab_jax.core.records import RECOMMENDED_RUN, VALID_SPLITS, Run, Snapshot
from wildtab_jax.planning.plan import Plan
from wildtab_jax.predict.folder import read_predictor, write_predictor
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.recipe import VERSION
from wildtab_jax.recipe.budget import Budget
from wildtab_jax.recipe.build import build
from wildtab_jax.store import recommended
from wildtab_jax.store.recommended import Recommended
from wildtab_jax.sweep import ledger
from wildtab_jax.sweep.device_data import DeviceData
from wildtab_jax.sweep.run import Sweep

_FULL_STEPS = 2000


def ensure_recommended(sweep: Sweep, console: Console) -> None:
    folder, plan = sweep.workdir / recommended.FOLDER, sweep.plan
    with FileLock(sweep.workdir / ".recommended.lock"):
        if _is_current(sweep):
            return
        console.print("Fitting the recommended predictor.")
        budget = Budget.usual(len(plan.dataset.splits["train"].rows), share_of_work(plan.steps))
        predictor = build(plan.dataset, plan.config, budget).predictor
        scores = _score(plan, predictor)
        remove_folder(folder)
        with atomic(folder) as scratch:
            write_predictor(scratch, predictor.scored([(scores.record, 0)]))
            recommended.write_scores(scratch, sweep.study, scores)


def share_of_work(steps: int) -> float:
    """A search of short runs is a trial, and gets a short recipe too."""
    return min(steps / _FULL_STEPS, 1)


def _is_current(sweep: Sweep) -> bool:
    scores = recommended.read_scores(sweep.workdir, sweep.study)
    if not scores or scores.context not in ("", _context_digest(sweep.plan)):
        return False
    try:
        read_predictor(sweep.workdir / recommended.FOLDER)
    except UserError:  # it is damaged
        return False
    return True


def _context_digest(plan: Plan) -> str:
    parts = (split.context for split in plan.dataset.splits.values() if split.context is not None)
    return hashlib.sha256(b"".join(each.tobytes() for each in parts)).hexdigest()


def _score(plan: Plan, predictor: Predictor) -> Recommended:
    """The only use of the test rows, once nothing is left to choose."""
    data, splits, target = DeviceData(plan), plan.dataset.splits, predictor.target
    forecast = functools.cache(lambda name: predictor.forecast(plan.dataset.as_new_rows(name)))
    valid, test = (
        {
            name: data.score_outputs(target.as_outputs(forecast(name).outputs), name)
            for name in names
        }
        for names in (VALID_SPLITS, plan.dataset.test_splits)
    )
    record = ledger.unscored(plan, data, Run(RECOMMENDED_RUN, {}), [plan.steps])
    snapshot = ledger.validated(Snapshot(record, {}, {}), 0, valid, dict, data)
    record = ledger.finished(ledger.tested(snapshot, 0, test)).latest.record

    covered, widths = [], []
    if not target.classes:
        split, (lower, upper) = splits["test_out"], forecast("test_out").bounds
        inside = (lower <= split.targets) & (split.targets <= upper)
        covered, widths = (
            np.bincount(split.domains.codes, each).tolist() for each in (inside, upper - lower)
        )
    members = [(*each.run.id, each.share) for each in predictor.members if each.share]
    return Recommended(record, members, 0.0, covered, widths, VERSION, _context_digest(plan))
