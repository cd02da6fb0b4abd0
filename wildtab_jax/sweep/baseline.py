"""One run of a baseline: fit, validate as its trees grow, and test."""

import functools
from collections.abc import Callable, Iterator, Sequence

from wildtab_jax.core.records import VALID_SPLITS, Run, Snapshot
from wildtab_jax.planning.plan import Plan, evenly_spaced
from wildtab_jax.sweep import ledger
from wildtab_jax.sweep.device_data import DeviceData, Scores
from wildtab_jax.sweep.ledger import Progress


def train_baseline(
    plan: Plan, data: DeviceData, run: Run, stopped: Callable[[], bool]
) -> Iterator[list[Progress]]:
    """There is nothing to save until it has finished."""
    family = plan.family(run)
    inputs = functools.cache(functools.partial(family.inputs, plan.dataset))
    problem = data.problem(inputs("train"), run.id.draw * 1000 + run.id.seed, stopped)
    fitted = family.fit(problem, run.hparams)
    stages = evenly_spaced(family.length(run.hparams), len(plan.evaluations))

    def score(evaluation: int, names: Sequence[str]) -> dict[str, Scores]:
        return {
            name: data.score_outputs(fitted.predict(inputs(name), stages[evaluation]), name)
            for name in names
        }

    snapshot = Snapshot(ledger.unscored(plan, data, run, stages), {}, {})
    for evaluation in range(len(stages)):
        if stopped():
            return
        # Any stage can be cut from the full model later, so none need be copied yet.
        snapshot = ledger.validated(
            snapshot, evaluation, score(evaluation, VALID_SPLITS), dict, data
        )
    for evaluation in snapshot.weights:
        snapshot = ledger.tested(snapshot, evaluation, score(evaluation, plan.dataset.test_splits))
    weights = {evaluation: fitted.weights(stages[evaluation]) for evaluation in snapshot.weights}
    yield [ledger.finished(snapshot._replace(weights=weights))]
