"""Fits a `Calibration` to held-out rows, apart for new and known sources."""

import dataclasses
import math

import numpy as np

from wildtab_jax.core.records import COVERAGE
from wildtab_jax.data.encoding.context import USUAL_HORIZON
from wildtab_jax.predict.calibration import Band, Calibration, Situation, sharpened
from wildtab_jax.recipe.blend import Evidence

_TAIL = (1 - COVERAGE) / 2
# The knots lie amid the rows between these quantiles of the prediction, if there are enough.
_EDGES, _KNOT_ROWS = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99), 100
_BY_SPREAD, _GROWTHS = 0.3, (1.0, 4.0, 16.0)
_SHRINKING_ROWS = 200
# What the next sources and the next period may hold that these did not.
_FEW_SOURCES, _NO_NEW_SOURCES, _FEW_PERIODS, _LATER = 0.5, 1.3, 1.5, 1.1
_LEAST_HORIZON, _BLIND_HORIZON = 0.05, 0.75
_POWERS, _POWER_PRIOR = np.geomspace(0.5, 1.5, 23), 50
_TINY = 1e-9


def calibrate(evidence: Evidence, shares: np.ndarray, base: Calibration) -> Calibration:
    """`base` with its sharpness or its bands, for the blend with these `[2, member]` shares."""
    blended, spreads = evidence.blended(shares)
    kinds = [evidence.of_kind(is_known) for is_known in (False, True)]
    if blended.shape[1] > 1:
        powers = [_sharpness(blended[rows], evidence.targets[rows]) for rows in kinds]
        return dataclasses.replace(base, sharpness=powers)
    predictions = base.apply(blended, evidence.is_known)[:, 0]
    rows = Situation(predictions, spreads, evidence.horizons, evidence.novelties)
    new, known = (
        _band(rows.take(own), evidence.targets[own], evidence.folds[own], base.floor)
        for own in kinds
    )
    sizes = np.bincount(evidence.sources[~evidence.is_known]).astype(float)
    doubt = _NO_NEW_SOURCES
    if len(kinds[0]) == sizes.sum():
        doubt = 1 + _FEW_SOURCES * np.square(sizes).sum() / sizes.sum() ** 2
    return dataclasses.replace(base, bands=[_scaled(new, _LATER * doubt), _scaled(known, _LATER)])


def for_any_horizon(calibration: Calibration) -> Calibration:
    """If the time is the order of the rows, no new row can say how late it is."""
    bands = [
        _scaled(
            band, math.sqrt((1 + band.growth * _BLIND_HORIZON) / (1 + band.growth * USUAL_HORIZON))
        )
        for band in calibration.bands
    ]
    return dataclasses.replace(calibration, bands=bands)


def interval_scores(bounds: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's width plus its penalty for a miss (Gneiting and Raftery, 2007)."""
    lower, upper = bounds
    return upper - lower + np.maximum(np.maximum(lower - targets, targets - upper), 0) / _TAIL


def _sharpness(chances: np.ndarray, targets: np.ndarray) -> float:
    """The power with the least log loss, drawn towards 1 unless many rows speak for it."""
    rows = np.flatnonzero(targets >= 0)
    losses = [-np.log(sharpened(chances, power)[rows, targets[rows]]).sum() for power in _POWERS]
    return float(_POWERS[np.argmin(losses + _POWER_PRIOR * np.log(_POWERS) ** 2)])


def _band(rows: Situation, targets: np.ndarray, folds: np.ndarray, floor: float | None) -> Band:
    """Of a few rates of widening with the horizon, the best by interval score."""
    parts = _parts(rows.predictions)
    knots = [float(np.median(rows.predictions[each])) for each in parts]
    spreads = [float(rows.spreads[each].mean() + _TINY) for each in parts]
    residuals = targets - rows.predictions
    usual = np.interp(rows.predictions, knots, [abs(residuals[each]).mean() for each in parts])

    # A fold's bias is a shift in the level, and the next shift may as well go the other way.
    relative = residuals / (usual + _TINY)
    biases = _biases(relative, folds)
    drift = np.mean(biases**2) / max(np.mean(np.minimum((relative - biases) ** 2, 9)), _TINY)
    flipped = targets - 2 * biases * usual * (np.arange(len(targets)) % 2)
    targets = flipped if floor is None else np.where(targets > floor + 1e-6, flipped, targets)
    least = min(drift / max(rows.horizons.mean(), _LEAST_HORIZON), _GROWTHS[-1])
    growths = sorted({max(each, float(least)) for each in _GROWTHS})

    def score(band: Band) -> float:
        # Relative to the usual error, so that a few huge targets do not decide for all rows.
        bounds = rows.predictions + [[-1], [1]] * band.reaches(rows)
        return float(np.mean(interval_scores(bounds, targets) / (usual + _TINY)))

    by_spread = _BY_SPREAD if rows.spreads.any() else 0.0
    bands = (
        _with_widths(Band(knots, (), (), spreads, by_spread, each, floor), rows, targets, parts)
        for each in growths
    )
    # A few folds say little about how large such shifts can be.
    return _scaled(min(bands, key=score), 1 + _FEW_PERIODS * float(drift / (1 + drift)))


def _biases(residuals: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """`[row]`: how far the residuals of each row's fold lie to one side.

    Skew alone takes either their median or their mean off zero, so this is what the two share.
    """
    _, which = np.unique(folds, return_inverse=True)
    own = (residuals[which == each] for each in range(which.max() + 1))
    return np.array([np.median([0, np.median(each), each.mean()]) for each in own])[which]


def _parts(predictions: np.ndarray) -> list[np.ndarray]:
    """The rows around each knot, from low predictions to high."""
    order, starts = np.argsort(predictions, kind="stable"), [0]
    for start in (int(edge * len(order)) for edge in _EDGES):
        start = int(np.searchsorted(predictions[order], predictions[order[start]]))
        if min(start - starts[-1], len(order) - start) >= _KNOT_ROWS:
            starts.append(start)
    return np.split(order, starts[1:])


def _with_widths(band: Band, rows: Situation, targets: np.ndarray, parts: list[np.ndarray]) -> Band:
    """Each knot's own quantiles, drawn towards the shape of all, and then one conformal factor."""
    residuals = targets - rows.predictions
    scores = residuals / band.stretch(rows)
    scales = np.array([abs(scores[each]).mean() + _TINY for each in parts])
    pooled = np.concatenate(
        [scores[each] / scale for each, scale in zip(parts, scales, strict=True)]
    )
    own = np.array([np.quantile(scores[each], [_TAIL, 1 - _TAIL]) for each in parts])
    trust = np.array([[len(each) / (len(each) + _SHRINKING_ROWS)] for each in parts])
    ends = trust * own + (1 - trust) * scales[:, None] * np.quantile(pooled, [_TAIL, 1 - _TAIL])
    # A bias of the past need not last, so neither side may be much the shorter.
    below, above = np.maximum(ends * [-1, 1], 0.3 * np.ptp(ends, axis=1)[:, None] + _TINY).T
    if band.floor is not None:
        # Where many targets lie on the floor, an interval that stops just short misses them all.
        is_piled = [np.mean(targets[each] <= band.floor + 1e-6) > _TAIL for each in parts]
        highest = np.array([rows.predictions[each].max() for each in parts])
        below = np.where(is_piled, np.maximum(below, 3 * (highest - band.floor)), below)
    band = dataclasses.replace(band, below=below.tolist(), above=above.tolist())
    needed = np.max([-residuals, residuals] / band.reaches(rows), axis=0)
    level = min(1, COVERAGE * (1 + 1 / len(needed)))
    return _scaled(band, max(float(np.quantile(needed, level, method="inverted_cdf")), 0.5))


def _scaled(band: Band, factor: float) -> Band:
    below, above = (factor * np.array([band.below, band.above])).tolist()
    return dataclasses.replace(band, below=below, above=above)
