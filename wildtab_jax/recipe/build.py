"""The recipe: try every draw on one fold, the good ones on the rest, and the best on all rows."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wildtab_jax.config import Config
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.metrics import ESTIMATES, Metric
from wildtab_jax.core.records import RECOMMENDED, VALID_SPLITS, Run
from wildtab_jax.data.dataset import Dataset, settled_metric
from wildtab_jax.data.encoding.columns import used
from wildtab_jax.members.view import Layout
from wildtab_jax.predict.calibration import Calibration
from wildtab_jax.predict.members import Member
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.recipe import VERSION
from wildtab_jax.recipe.blend import choose_shares, promising
from wildtab_jax.recipe.budget import Budget
from wildtab_jax.recipe.calibrate import calibrate, for_any_horizon
from wildtab_jax.recipe.draws import DRAWS
from wildtab_jax.recipe.fitting import Workshop, family_of
from wildtab_jax.recipe.folds import Fold, examples, joined, make_folds, most_held_out
from wildtab_jax.recipe.judge import HeldOut, judge, scores

_LEAST_ROWS = 10
# A second of work pays for this many cells of the table, up to what memory allows.
_CELLS_PER_SECOND, _MOST_CELLS, _ROW_CELLS, _LEAST_SAMPLE = 500_000, 4 * 10**7, 60, 5000
_LEAST_EFFORT, _EFFORT_STEP = 0.25, 0.9
_SLACK, _SCREENED_ROWS = 1.25, 1000
_SURVIVING = 0.8  # of the draws' work is usually left after the first fold
_SHARE_PER_SEED, _MOST_SEEDS = 0.1, 3


class Built(NamedTuple):
    """A predictor, with what it would have said of held-out rows that had no say in it."""

    predictor: Predictor
    held_out: HeldOut


def build(dataset: Dataset, config: Config, budget: Budget) -> Built:
    """Trains on the training split. Validation rows, if any, help to choose and to calibrate."""
    metric = settled_metric(config, dataset)
    loss = dataclasses.replace(config, metric=metric.name).loss
    shop = _workshop(dataset, loss, budget)
    target, final = shop.target, len(shop.folds) - 1
    judged = [index for index, fold in enumerate(shop.folds) if len(fold.held_out.rows)]
    draws, shop.effort = _affordable(shop, judged)
    shop.expected = _expected_cost(shop, draws, judged, shop.effort)

    # The first draw is quick, and is fitted whatever the time, so that there is always a model.
    shop.run([(draws[0], fold) for fold in range(final + 1)], lambda: None)
    shop.run([(run, 0) for run in draws], budget.guard(0.3))
    draws, screened = _screen(shop, shop.fitted(draws, [0]), metric)
    shop.run(list(itertools.product(draws, judged[1:])), budget.guard(0.6))
    draws = shop.fitted(draws, judged)
    shop.forget(range(final))
    shares = choose_shares(shop.evidence(draws, judged), target, metric)

    # The larger its share, the more seeds a draw gets. Every draw's first comes before the rest.
    most = shares.max(axis=0)
    seeds = np.ceil(most / _SHARE_PER_SEED).clip(0, _MOST_SEEDS) if shop.effort > 0.5 else most > 0
    runs = [
        _with_seed(draws[index], seed)
        for seed in range(_MOST_SEEDS)
        for index in np.argsort(-most, kind="stable")
        if seed < seeds[index] and (seed == 0 or family_of(draws[index]).is_random)
    ]
    shop.run([(run, final) for run in runs], budget.guard(1))
    # A draw that had a share but has no final fit, for lack of time, must give the share up.
    lost = [run for run in runs if run.id.seed == 0 and (run.id, final) not in shop.fits]
    if lost:
        draws = shop.fitted(draws, [final])
    evidence = shop.evidence(draws, judged)
    shares = choose_shares(evidence, target, metric) if lost else shares

    base = _uncalibrated(shop, dataset)
    held_out = judge(shop, evidence, screened, base, metric)
    calibration = calibrate(evidence, shares, base)
    if config.data.time_from_row_order:
        calibration = for_any_horizon(calibration)
    notes = [dataset.caveat] if dataset.caveat else []
    if (sampled := len(shop.table.rows)) < (rows := len(dataset.splits["train"].rows)):
        notes.append(f"It was trained on a random {sampled:,} of the {rows:,} rows.")
    predictor = Predictor(
        RECOMMENDED,
        target,
        metric.name,
        ESTIMATES[loss],
        [*used(dataset.columns), *dataset.context],
        {"encoding": config.data.encoding, **dataset.readings},
        _members(shop, draws, shares),
        radius=None,
        calibration=calibration,
        recipe=VERSION,
        scores=scores(held_out, target, has_sources=shop.layout.source is not None),
        notes=notes,
    )
    return Built(predictor, held_out)


def _workshop(dataset: Dataset, loss: str, budget: Budget) -> Workshop:
    layout, outputs = Layout.of([*used(dataset.columns), *dataset.context]), dataset.target.outputs
    if (count := len(dataset.splits["train"].rows)) < _LEAST_ROWS:
        raise UserError(
            f"A model needs at least {_LEAST_ROWS} training rows, and there are {count}."
        )
    cells = min(_CELLS_PER_SECOND * budget.work, _MOST_CELLS)
    most = max(int(cells / (_ROW_CELLS * max(outputs - 1, 1) + layout.width)), _LEAST_SAMPLE)
    table = examples(dataset.splits["train"], layout, most)
    parts = [table.take(np.arange(0))] + [
        examples(dataset.splits[name], layout, most_held_out(outputs) // 2)
        for name in VALID_SPLITS
        if name in dataset.splits
    ]
    validation = joined(parts)
    if layout.time:  # rows from within the training period would flatter every member
        validation = validation.take(validation.inputs[:, layout.time] > 0)
    folds = [*make_folds(table, layout, outputs), Fold(np.arange(len(table.rows)), validation)]
    return Workshop(table, folds, layout, dataset.target, loss, budget)


def _affordable(shop: Workshop, judged: Sequence[int]) -> tuple[list[Run], float]:
    """The draws and the effort that the budget pays for. Effort gives way first, and then draws."""
    draws, effort = list(DRAWS), shop.budget.most_effort
    while len(draws) > 1 and _expected_cost(shop, draws, judged, effort) > shop.budget.work:
        if effort > _LEAST_EFFORT:
            effort *= _EFFORT_STEP
        else:
            draws.pop()
    return draws, effort


def _expected_cost(
    shop: Workshop, draws: Sequence[Run], judged: Sequence[int], effort: float
) -> float:
    starts = sum({run.id.model: family_of(run).start_cost for run in draws}.values())
    later = [*judged[1:], len(shop.folds) - 1]
    return (
        starts
        + shop.cost(itertools.product(draws, [0]), effort)
        + _SURVIVING * shop.cost(itertools.product(draws, later), effort)
    )


def _screen(shop: Workshop, draws: list[Run], metric: Metric) -> tuple[list[Run], np.ndarray]:
    """Drops the poor draws by half of the first fold's rows, and says which rows those were."""
    rows = shop.folds[0].held_out.rows
    if len(rows) < _SCREENED_ROWS:
        return draws, rows[:0]
    half = np.arange(0, len(rows), 2)
    is_kept = promising(shop.evidence(draws, [0]).take(half), shop.target, metric, _SLACK)
    return [draws[0], *itertools.compress(draws[1:], is_kept[1:])], rows[half]


def _with_seed(run: Run, seed: int) -> Run:
    return run._replace(id=run.id._replace(seed=seed))


def _members(shop: Workshop, draws: Sequence[Run], shares: np.ndarray) -> list[Member]:
    """Each draw's shares are split among its seeds."""
    members, final = [], len(shop.folds) - 1
    for run, (new, known) in zip(draws, shares.T.tolist(), strict=True):
        own = shop.fitted((_with_seed(run, seed) for seed in range(_MOST_SEEDS)), [final])
        members += [
            shop.fits[each.id, final].member._replace(share=new / len(own), known=known / len(own))
            for each in own
            if new or known
        ]
    return members


def _uncalibrated(shop: Workshop, dataset: Dataset) -> Calibration:
    target, training = shop.target, dataset.splits["train"]
    if target.classes:
        return Calibration()
    numbers = shop.layout.numbers
    return Calibration(
        floor=-target.mean / target.scale if training.targets.min() >= 0 else None,
        numbers=numbers.tolist(),
        lows=training.inputs.min(axis=0)[numbers].tolist(),
        highs=training.inputs.max(axis=0)[numbers].tolist(),
    )
