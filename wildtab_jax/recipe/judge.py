"""How good the recipe's model is, from rows that neither trained it nor chose its blend."""

from typing import NamedTuple

import numpy as np

from wildtab_jax.baselines.constant import constant_prediction
from wildtab_jax.core.metrics import ESTIMATES, Metric, metrics_of
from wildtab_jax.core.target import Target
from wildtab_jax.predict.calibration import Calibration, Situation
from wildtab_jax.recipe.blend import Evidence, choose_shares
from wildtab_jax.recipe.calibrate import calibrate
from wildtab_jax.recipe.fitting import Workshop
from wildtab_jax.recipe.folds import Examples, joined, source_groups

_GROUPS = 3


class HeldOut(NamedTuple):
    """The folds' held-out rows. A row of a known source may be there once for each fold.

    Attributes:
        predictions: `[row, output]` standardised values or probabilities.
        constants: Likewise, of the constant that suits each fold's training rows best.
        bounds: `[2, row]` standardised ends of the intervals. None for classes.
    """

    examples: Examples
    is_known: np.ndarray
    folds: np.ndarray
    predictions: np.ndarray
    constants: np.ndarray
    bounds: np.ndarray | None


def judge(
    shop: Workshop, evidence: Evidence, screened: np.ndarray, base: Calibration, metric: Metric
) -> HeldOut:
    """Each third of the rows is predicted by a blend and a calibration from the other two.

    Args:
        screened: The positions of the rows that dropped draws, which are left out.
    """
    rows, target = joined([each.held_out for each in shop.folds]), shop.target
    groups = _groups(rows)
    predictions, bounds = np.zeros(evidence.predictions.shape[1:]), np.zeros((2, len(groups)))
    for group in np.unique(groups):
        own, others = evidence.take(groups == group), evidence.take(groups != group)
        shares = choose_shares(others, target, metric)
        calibration, (blended, spreads) = calibrate(others, shares, base), own.blended(shares)
        predictions[groups == group] = blended = calibration.apply(blended, own.is_known)
        if calibration.bands:
            situation = Situation(blended[:, 0], spreads, own.horizons, own.novelties)
            bounds[:, groups == group] = calibration.bounds(situation, own.is_known)
    known = [target.standardise(shop.table.targets[each.training]) for each in shop.folds]
    estimates = ESTIMATES[str(metric.loss)]
    constants = np.array([constant_prediction(each, target, estimates) for each in known])
    kept = ~np.isin(rows.rows, screened)
    return HeldOut(
        rows.take(kept),
        evidence.is_known[kept],
        evidence.folds[kept],
        predictions[kept],
        constants[evidence.folds[kept]],
        None if target.classes else bounds[:, kept],
    )


def scores(held_out: HeldOut, target: Target, has_sources: bool) -> dict[str, float]:
    """Under names like `new_sources_mae`, `known_sources_coverage` and `held_out_constant_mae`."""
    kinds = {"new_sources": ~held_out.is_known, "known_sources": held_out.is_known}
    targets, found = target.standardise(held_out.examples.targets), {}
    for kind, rows in (kinds if has_sources else {"held_out": held_out.is_known}).items():
        if not rows.any():
            continue
        found[f"{kind}_rows"] = rows.sum()
        for metric in (each for each in metrics_of(target.task) if each.loss):
            for name, values in (("", held_out.predictions), ("constant_", held_out.constants)):
                score = metric.score(target.as_outputs(values[rows]), targets[rows], target)
                found[f"{kind}_{name}{metric.name}"] = score
        if held_out.bounds is not None:
            lower, upper = held_out.bounds[:, rows]
            found[f"{kind}_coverage"] = np.mean(
                (lower - 1e-6 <= targets[rows]) & (targets[rows] <= upper)
            )
            found[f"{kind}_width"] = target.scale * np.mean(upper - lower)
    return {name: float(value) for name, value in found.items() if np.isfinite(value)}


def _groups(rows: Examples) -> np.ndarray:
    """By source, or with too few of those by position. A row's copies always stay together."""
    groups = source_groups(rows.sources)
    if np.bincount(groups, minlength=_GROUPS).min() > len(groups) / 20:
        return groups
    _, ranks = np.unique(rows.rows, return_inverse=True)
    return ranks * _GROUPS // (ranks.max() + 1)
