"""`api.fit` as scikit-learn estimators. docs/serving.md is their manual."""

import contextlib
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from wildtab_jax import api
from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.core.target import CLASSIFICATION, REGRESSION
from wildtab_jax.data.reading.names import column_key, tidy

__all__ = ["WildTabClassifier", "WildTabRegressor"]


class InvalidInputError(UserError, ValueError):
    """Our error for a user's mistake, which is also the one that scikit-learn expects."""


class _WildTab(BaseEstimator):
    predictor_: api.Predictor

    def __init__(
        self,
        *,
        source: str | int | None = None,
        time: str | int | None = None,
        metric: str | None = None,
        seconds: float | None = None,
        settings: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.source = source
        self.time = time
        self.metric = metric
        self.seconds = seconds
        self.settings = settings
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.non_deterministic = self.seconds is not None
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def _fit(self, X: Any, values: np.ndarray, name: object, task: str) -> None:
        """`values` are the target's, and `name` is what it was called, if anything."""
        if hasattr(self, "predictor_"):
            del self.predictor_  # it would not suit the new columns, should this fit fail
        frame = self._as_frame(X, reset=True)
        check_consistent_length(frame, values)
        target = tidy(name) if isinstance(name, str) and tidy(name) else "target"
        while column_key(target) in map(column_key, frame):
            target = f"{target} to predict"
        settings = {"data.task": task, **({"metric": self.metric} if self.metric else {})}
        # The target is taken as it is: no value is a code, and no two labels are one.
        settings |= {f"data.missing.{target}": "()", f"data.spellings.{target}": "keep"}
        with _as_value_error():
            self.predictor_ = api.fit(
                pd.concat([frame, pd.Series(values, name=target)], axis=1),
                target=target,
                source=_column("source", self.source, frame),
                time=_column("time", self.time, frame),
                seconds=self.seconds,
                settings={**settings, **(self.settings or {})},
                quiet=not self.verbose,
            )

    def _added(self, X: Any) -> list[np.ndarray]:
        """The columns that `Predictor.predict` adds, in their order."""
        check_is_fitted(self)
        frame, read = self._as_frame(X, reset=False), set(map(column_key, self.predictor_.inputs))
        # A column that is not read may have the name of one that is added.
        frame = frame[[name for name in frame if column_key(name) in read]]
        with _as_value_error():
            return list(self.predictor_.added_columns(frame).values())

    def _as_frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """With each column's own type, under its name in `fit` or else as x0, x1 and so on."""
        if hasattr(X, "schema") and hasattr(X, "__arrow_c_stream__"):  # Polars or Arrow
            X = pa.table(X).to_pandas()
        if not isinstance(X, pd.DataFrame):
            X = check_array(X, dtype=None, ensure_all_finite="allow-nan", estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(self.n_features_in_)])
        return pd.DataFrame(X).infer_objects().set_axis(names, axis=1).reset_index(drop=True)


class WildTabRegressor(RegressorMixin, _WildTab):
    """The blend that `wildtab fit` trains, for a number.

    Args:
        source: The column of `X` that says where a row came from, by name or position.
        time: The column of `X` that says when, by name or position.
        metric: "mae" to predict the median, or "rmse" the mean. By default the target decides.
        seconds: A limit on the time. Without one, the same table always gives the same model.
        settings: Overrides of `configs/table.py`, as in `{"data.calendar": False}`.
        verbose: Whether to print the progress and the held-out scores.

    Attributes:
        predictor_: The `Predictor` that `api.fit` returned.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Trains on the rows of a DataFrame or array `X`, whose targets are `y`."""
        self._fit(X, _targets(y, self, np.float64), getattr(y, "name", None), REGRESSION)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The `[row]` predictions for `X`."""
        return self._added(X)[0]

    def predict_interval(self, X: Any) -> np.ndarray:
        """The `[row, 2]` lower and upper ends of the 90% intervals for `X`."""
        return np.column_stack(self._added(X)[1:3])


class WildTabClassifier(ClassifierMixin, _WildTab):
    """The blend that `wildtab fit` trains, for classes.

    Args:
        source: The column of `X` that says where a row came from, by name or position.
        time: The column of `X` that says when, by name or position.
        metric: What the blend is chosen by: "log_loss" by default, "accuracy" or "roc_auc".
        seconds: A limit on the time. Without one, the same table always gives the same model.
        settings: Overrides of `configs/table.py`, as in `{"data.calendar": False}`.
        verbose: Whether to print the progress and the held-out scores.

    Attributes:
        classes_: The labels, sorted.
        predictor_: The `Predictor` that `api.fit` returned.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Trains on the rows of a DataFrame or array `X`, whose classes are `y`."""
        check_classification_targets(labels := _targets(y, self, None))
        classes, indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise InvalidInputError(f"y has only one class, {listing(classes.tolist())}.")
        self._fit(X, _stored(classes)[indices], getattr(y, "name", None), CLASSIFICATION)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The `[row, class]` probabilities for `X`, in the order of `classes_`."""
        added, labels = self._added(X), self.predictor_.target.labels
        chances = np.zeros((len(added[0]), len(self.classes_)))
        places = pd.Index(_stored(self.classes_)).get_indexer(labels)
        chances[:, places] = np.column_stack(added[1 : 1 + len(labels)])
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The `[row]` likeliest classes for `X`."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


def _targets(y: Any, estimator: _WildTab, dtype: type | None) -> np.ndarray:
    if y is None:
        name = type(estimator).__name__
        raise InvalidInputError(f"{name} requires y to be passed, but the target y is None.")
    checked = check_array(y, dtype=dtype, ensure_2d=False, ensure_min_samples=2, input_name="y")
    return column_or_1d(checked, warn=True)


def _stored(classes: np.ndarray) -> np.ndarray:
    """What the predictor calls the classes: the same, or if it would alter any, their positions."""
    if classes.dtype.kind == "b" or (classes.dtype.kind in "iuf" and abs(classes).max() < 2**53):
        return classes.astype(int) if classes.dtype.kind == "f" else classes
    is_tidy = all(isinstance(each, str) and each and each == tidy(each) for each in classes)
    return classes.astype(object) if is_tidy else np.arange(len(classes))


def _column(role: str, given: str | int | None, frame: pd.DataFrame) -> str | None:
    if not isinstance(given, numbers.Integral):
        return given  # type: ignore[return-value]
    if not -frame.shape[1] <= given < frame.shape[1]:
        raise UserError(f"{role}={given} is no position among the {frame.shape[1]} columns of X.")
    return frame.columns[given]


@contextlib.contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise InvalidInputError(str(error)) from None
