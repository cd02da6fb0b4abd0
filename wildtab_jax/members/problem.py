"""Some training rows, made ready once for all the members that are fitted on them."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from wildtab_jax.core.records import Arrays
from wildtab_jax.core.target import Target
from wildtab_jax.members.link import HUBER, Link, best_constant, fit_link, newton_terms
from wildtab_jax.members.view import Layout, apply_view, fit_view

PERIODS = 4
MOST_INPUTS = 500
_NEWTON_STEPS, _MOST_NEWTON_CELLS = 8, 2 * 10**7
_HISTORY_FOLDS, _MOST_HISTORY_OUTPUTS, _LARGE_LEVEL = 5, 8, 30


@dataclasses.dataclass(frozen=True)
class Problem:
    """Rows in order of time.

    Attributes:
        features: `[row, feature]`, as `view` gives them, but that no row is in its own history.
        targets: On the link's scale, or class indices.
        sources: `[row]` indices, which are all 0 if the table has no sources.
        measures: The features that are measurements, from the most to the least telling.
        source_features: How many of the last features are the source's history.
        width: A typical residual of a linear fit.
        capacity: The most rows that any fit on this table has.
    """

    view: Arrays
    link: Link
    loss: str
    outputs: int
    features: np.ndarray
    targets: np.ndarray
    sources: np.ndarray
    layout: Layout
    measures: np.ndarray
    source_features: int = 0
    width: float = 0.5
    capacity: int = 0
    _lock: Any = dataclasses.field(default_factory=threading.RLock)
    _kept: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @property
    def stored(self) -> Arrays:
        """What each member keeps of it."""
        return {"link": np.array(self.link, float)} | {f"view/{k}": v for k, v in self.view.items()}

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        """Whatever several members need is made by the first that asks."""
        with self._lock:
            if key not in self._kept:
                self._kept[key] = make()
        return self._kept[key]

    def mask(self, time: float, trend: float, source: float) -> np.ndarray:
        """`[feature]`: 0 for those of the held time, the free time and the source, if unwanted."""
        mask, first = np.ones(self.features.shape[1], np.float32), len(self.view["keep"])
        mask[first : first + 2] = time, trend
        mask[len(mask) - self.source_features :] = source
        return mask

    def period_sizes(self, recency: float) -> np.ndarray:
        """The lengths of `PERIODS` stretches that all end at the last row, and weigh the same.

        Each is `recency` times as long as the one before, so that 1 weighs all rows alike.
        """
        shrinking = recency if len(self.view["time"]) else 1.0
        return np.ceil(len(self.targets) * shrinking ** np.arange(PERIODS)).astype(int)

    def row_weights(self, recency: float) -> np.ndarray:
        ages = np.arange(len(self.targets))[::-1, None]
        sizes = self.period_sizes(recency)
        return ((ages < sizes) @ (len(ages) / PERIODS / sizes)).astype(np.float32)

    def linear(self, trend: float = 0, recency: float = 1, alpha: float = 1e-3) -> np.ndarray:
        """`[feature + 1, output]` weights of a ridge fit, which never knows the source."""
        fit = functools.partial(_fit_linear, self, self.mask(0, trend, 0), recency, alpha)
        return self.once(("linear", trend, recency, alpha), fit)


def make_problem(
    inputs: np.ndarray,
    values: np.ndarray,
    layout: Layout,
    target: Target,
    loss: str,
    may_bend: bool,
) -> Problem:
    """From encoded rows in order of time, and their targets in their own units."""
    link, own_loss = fit_link(values, target, loss, may_bend)
    outputs = target.outputs - (target.outputs == 2)
    targets = values.astype(np.int32) if target.classes else link.targets(values)
    sources = np.zeros(len(inputs)) if layout.source is None else inputs[:, layout.source]
    keep = _most_telling(inputs, layout.plain, targets, own_loss, outputs)
    view = fit_view(inputs, layout, keep, may_bend)
    measures = np.flatnonzero(np.isin(keep, layout.numbers))
    bare = Problem(
        view, link, own_loss, outputs, apply_view(view, inputs), targets,
        sources.astype(np.int32), layout, measures,
    )  # fmt: skip

    fitted = apply_linear(kernel := bare.linear(), bare.features)
    width = max(float(np.median(abs(fitted[:, 0] - targets))), 1e-3) if own_loss == HUBER else 1.0
    gradients, curvatures = newton_terms(own_loss, fitted, targets, 3 * width)
    common = np.argsort(-curvatures.sum(axis=0), kind="stable")[:_MOST_HISTORY_OUTPUTS]
    view, features = view | {"labels": np.array(list(layout.labels), int)}, [bare.features]
    for index, (place, levels) in enumerate(layout.labels.items()):
        codes = inputs[:, place].astype(int)
        found = [_history(codes, levels, -gradients[:, i], curvatures[:, i]) for i in common]
        view[f"history_{index}"], own = map(np.column_stack, zip(*found, strict=True))
        features.append(own)
    return dataclasses.replace(
        bare,
        view=view,
        features=np.concatenate(features, axis=1, dtype=np.float32),
        measures=measures[np.argsort(-abs(kernel[measures]).sum(axis=1), kind="stable")],
        source_features=0 if layout.source is None else len(common),
        width=width,
        _kept={},
    )


def viewed(weights: Arrays, inputs: np.ndarray) -> np.ndarray:
    """Encoded rows as the member with these weights sees them."""
    names = (name for name in weights if name.startswith("view/"))
    return apply_view({name.removeprefix("view/"): weights[name] for name in names}, inputs)


def apply_linear(kernel: np.ndarray, features: np.ndarray) -> np.ndarray:
    # Unlike a matrix product's, this sum for a row is the same however many rows there are.
    return np.einsum("rf,of->ro", features, np.ascontiguousarray(kernel[:-1].T)) + kernel[-1]


def _most_telling(
    inputs: np.ndarray, places: np.ndarray, targets: np.ndarray, loss: str, outputs: int
) -> np.ndarray:
    """Of very many inputs, the places of those that go most with the target."""
    if len(places) <= MOST_INPUTS:
        return places
    start = np.tile(best_constant(loss, targets, outputs), (len(targets), 1))
    gradients = newton_terms(loss, start, targets, 1.0)[0].astype(np.float32)
    strengths = np.linalg.norm((gradients - gradients.mean(axis=0)).T @ inputs, axis=0)
    strengths /= inputs.std(axis=0) + 1e-6
    return np.sort(places[np.argsort(-strengths[places], kind="stable")[:MOST_INPUTS]])


def _fit_linear(problem: Problem, mask: np.ndarray, recency: float, alpha: float) -> np.ndarray:
    """By a few of Newton's steps, on as many rows as can be afforded."""
    stride = 1 + problem.features.size * problem.outputs // _MOST_NEWTON_CELLS
    features, targets = problem.features[::stride], problem.targets[::stride]
    weights = problem.row_weights(recency)[::stride, None]
    used = np.flatnonzero(mask)
    rows = np.column_stack([features[:, used], np.ones(len(features), np.float32)])
    penalty = np.append(np.full(len(used), 3 + alpha * len(rows)), 1e-6)
    kernel = np.zeros((len(used) + 1, problem.outputs), np.float32)
    kernel[-1] = best_constant(problem.loss, targets, problem.outputs)
    # The classes of a softmax all move at once, and would overshoot together.
    rate = 1 if problem.outputs == 1 else 0.5
    for _ in range(_NEWTON_STEPS):
        outputs = rows @ kernel
        width = max(np.median(abs(outputs[:, 0] - targets)), 1e-3)
        gradients, curvatures = newton_terms(problem.loss, outputs, targets, width)
        slopes = rows.T @ (weights * gradients) + penalty[:, None] * kernel
        # One curvature for all classes, and no less than any of theirs, keeps this cheap.
        bound = (weights[:, 0] * curvatures.max(axis=1)).astype(np.float32)
        gram = (rows.T * bound) @ rows + np.diag(penalty)
        kernel -= rate * scipy.linalg.lu_solve(scipy.linalg.lu_factor(gram), slopes)
    whole = np.zeros((len(mask) + 1, problem.outputs), np.float32)
    whole[[*used, -1]] = kernel
    return whole


def _history(
    codes: np.ndarray, levels: int, pulls: np.ndarray, curvatures: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each level's standardised effect, and each row's as the other rows would give it.

    An effect is a Newton step on the level's rows, shrunk by how much levels differ beyond chance.
    """
    parts = np.random.RandomState(0).randint(_HISTORY_FOLDS, size=len(codes))
    cells, shape = codes * _HISTORY_FOLDS + parts, (levels + 1, _HISTORY_FOLDS)
    pull, weight = (
        np.bincount(cells, each * (codes > 0), np.prod(shape)).reshape(shape)
        for each in (pulls, curvatures)
    )
    pulled, weighed = pull.sum(axis=1), weight.sum(axis=1)
    noise = max(np.square(pulls).sum() / curvatures.sum(), 1e-12)
    seen = weighed > 0
    excess = np.sum(pulled[seen] ** 2 / weighed[seen] - noise) / max(weighed.sum(), 1e-12)
    prior = noise / max(excess, 1e-3 * noise)
    effects = pulled / (weighed + prior)
    without = (pulled[:, None] - pull) / (weighed[:, None] - weight + prior)
    # Among many rows one hardly counts, and a single value lets trees tell the level from others.
    is_large = np.bincount(codes, minlength=levels + 1) >= _LARGE_LEVEL
    without[is_large] = effects[is_large, None]
    scale = max(effects[codes].std(), 0.1 * noise**0.5)
    return (effects / scale).astype(np.float32), without[codes, parts] / scale
