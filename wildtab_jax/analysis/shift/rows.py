"""Rows as plain arrays, and their errors summed over groups."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.core.metrics import METRICS, Metric
from wildtab_jax.core.target import CLASSIFICATION, Target


class Rows(NamedTuple):
    """Encoded rows. Held-out ones also have a model's predictions."""

    inputs: np.ndarray  # [row, input]
    targets: np.ndarray  # [row], in their own units, or class indices with -1 for an unseen class
    sources: pd.Categorical | None = None
    times: np.ndarray | None = None  # [row], dates or numbers
    predictions: np.ndarray | None = None  # [row, output], in those units, or probabilities
    bounds: np.ndarray | None = None  # [row, 2], of the intervals
    positions: np.ndarray | None = None  # [row], in the table, if several folds may hold one row

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows._make(None if each is None else each[rows] for each in self)

    def distinct(self) -> "Rows":
        """With each row once, since its copies are no further evidence."""
        if self.positions is None:
            return self
        return self.take(np.unique(self.positions, return_index=True)[1])

    def sample(self, most: int) -> "Rows":
        return self.take(some_of(len(self.targets), most)) if len(self.targets) > most else self


class Scoring(NamedTuple):
    """How a prediction is set against its target.

    Attributes:
        rarest: The class whose probability the bias is of.
    """

    metric: Metric
    rarest: int = 0

    @classmethod
    def by(cls, metric: str, rarest: int = 0) -> "Scoring":
        """A metric of ranks gives a row no error of its own, so log loss stands in for it."""
        return cls(METRICS[metric if METRICS[metric].row_error else "log_loss"], rarest)

    @property
    def has_classes(self) -> bool:
        return self.metric.task == CLASSIFICATION

    def errors(self, rows: Rows) -> np.ndarray:
        """`[row]`. `metric.error` takes their mean."""
        assert self.metric.row_error and rows.predictions is not None
        outputs = rows.predictions.astype(np.float64)
        outputs = np.log(np.maximum(outputs, 1e-30)) if self.has_classes else outputs
        return self.metric.row_error(outputs, rows.targets, 1) * self.metric.scale(Target())

    def residuals(self, rows: Rows) -> np.ndarray:
        """`[row]` predictions minus targets."""
        assert rows.predictions is not None
        if self.has_classes:
            return rows.predictions[:, self.rarest] - (rows.targets == self.rarest)
        return rows.predictions[:, 0] - rows.targets

    def levels(self, rows: Rows) -> np.ndarray:
        """`[row]`, what errors often grow with: the prediction, or for classes its doubt."""
        assert rows.predictions is not None
        return 1 - rows.predictions.max(axis=1) if self.has_classes else rows.predictions[:, 0]

    def constant(self, targets: np.ndarray, outputs: int) -> np.ndarray:
        """The `[output]` prediction with the least error on these targets."""
        if self.has_classes:
            return np.bincount(targets, minlength=outputs) / len(targets)
        return np.array([targets.mean() if self.metric.power == 2 else np.median(targets)])

    def sums(self, rows: Rows, groups: np.ndarray | pd.Categorical) -> pd.DataFrame:
        """A line for each group. Those of a file's pieces add up to the file's."""
        errors, residuals = self.errors(rows), self.residuals(rows)
        terms = {"rows": 1, "errors": errors, "errors_squared": errors**2}
        terms |= {"residuals": residuals, "residuals_squared": residuals**2}
        if self.has_classes:
            chances = residuals + (rows.targets == self.rarest)
            terms["least_variance"] = chances * (1 - chances)
        if rows.bounds is not None:
            lower, upper = rows.bounds.T
            terms["covered"] = (lower <= rows.targets) & (rows.targets <= upper)
        return pd.DataFrame(terms).groupby(groups, observed=True).sum()

    def scores(self, sums: pd.DataFrame) -> pd.DataFrame:
        """From `sums` to the fields of a `Group`, with the rows taken for independent."""
        means = sums.div(sums["rows"], axis=0)
        # Rows that all lack a rare class would otherwise seem to leave no doubt.
        least = means.get("least_variance", 0)
        variances = (means["residuals_squared"] - means["residuals"] ** 2).clip(lower=least)
        columns = {
            "rows": sums["rows"].astype(int),
            "error": self.metric.error(means["errors"]),
            "bias": means["residuals"],
            "bias_stderr": np.sqrt(variances / (sums["rows"] - 1).clip(lower=1)),
            "coverage": means.get("covered"),
        }
        return pd.DataFrame(columns)


def some_of(count: int, most: int) -> np.ndarray:
    """At random, since evenly spaced rows could fall in step with a cycle in the table."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))
