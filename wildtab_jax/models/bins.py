"""T-LR's bins: those of a decision tree on each input alone, fitted on training rows."""

import functools
import threading
from typing import NamedTuple

import numpy as np


class _Summary(NamedTuple):
    """Rows merged where a tree could not tell them apart. It grows the same, far sooner."""

    values: np.ndarray
    targets: np.ndarray
    counts: np.ndarray


class BinFitter:
    """Remembers its fits, so that all the objectives of a draw share one."""

    def __init__(self, inputs: np.ndarray, targets: np.ndarray, classifying: bool) -> None:
        """Regression `targets` must be standardised, since `min_gain` is in their units."""
        self._inputs, self._targets, self._classifying = inputs, targets, classifying
        self._summary = functools.cache(self._summarise)
        self._fits: dict[tuple, list[np.ndarray]] = {}
        self._locks: dict[tuple, threading.Lock] = {}

    def edges(self, max_leaves: int, min_leaf: int, min_gain: float) -> list[np.ndarray]:
        """For each input: its least value, the tree's thresholds, and its greatest value."""
        settings = max_leaves, min_leaf, min_gain
        with self._locks.setdefault(settings, threading.Lock()):
            if settings not in self._fits:
                columns = range(self._inputs.shape[1])
                self._fits[settings] = [self._fit(self._summary(i), *settings) for i in columns]
        return self._fits[settings]

    def _summarise(self, column: int) -> _Summary:
        values, groups = np.unique(self._inputs[:, column], return_inverse=True)
        if self._classifying:
            classes = int(self._targets.max()) + 1
            pairs, counts = np.unique(groups * classes + self._targets, return_counts=True)
            return _Summary(values[pairs // classes], pairs % classes, counts)
        counts = np.bincount(groups)
        return _Summary(values, np.bincount(groups, self._targets) / counts, counts)

    def _fit(
        self, summary: _Summary, max_leaves: int, min_leaf: int, min_gain: float
    ) -> np.ndarray:
        # Imported here because it takes a second, and only this model needs it.
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        thresholds = []
        rows = summary.counts.sum()
        if rows >= 2 * min_leaf:
            tree = (DecisionTreeClassifier if self._classifying else DecisionTreeRegressor)(
                max_leaf_nodes=max_leaves,
                min_weight_fraction_leaf=(min_leaf - 0.5) / rows,
                min_impurity_decrease=min_gain,
                random_state=0,
            )
            nodes = tree.fit(summary.values[:, None], summary.targets, summary.counts).tree_
            thresholds = nodes.threshold[nodes.feature == 0]
        return np.unique([summary.values[0], *thresholds, summary.values[-1]])
