"""The estimators, by scikit-learn's conventions. experiments/estimator_checks.py has all checks."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from tests.helpers import make_table
from wildtab_jax import api
from wildtab_jax.estimators import WildTabClassifier, WildTabRegressor
from wildtab_jax.recipe import budget

TABLE = make_table(200, sites=4)
X, Y = TABLE.drop(columns="y"), TABLE["y"]
ROLES = {"source": "site", "time": "day"}
CHECKS = [
    "check_dataframe_column_names_consistency",
    "check_dont_overwrite_parameters",
    "check_estimators_empty_data_messages",
    "check_estimators_unfitted",
    "check_fit2d_1sample",
    "check_fit2d_predict1d",
    "check_methods_subset_invariance",
    "check_n_features_in_after_fitting",
    "check_no_attributes_set_in_init",
    "check_requires_y_none",
    "check_supervised_y_no_nan",
]


@pytest.fixture(scope="module", autouse=True)
def quick():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "_USUAL_WORK", 0.1)
        yield


@pytest.fixture(scope="module")
def fitted(quick):
    return WildTabRegressor(**ROLES).fit(X, Y)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("kind", [WildTabRegressor, WildTabClassifier])
def test_scikit_learns_own_checks(kind, check):
    getattr(estimator_checks, check)(kind.__name__, kind())  # each raises if it fails


def test_it_is_what_fit_gives(fitted):
    expected = api.fit(TABLE, target="y", **ROLES, quiet=True).predict(X)
    np.testing.assert_array_equal(fitted.predict(X), expected["prediction"])
    np.testing.assert_array_equal(fitted.predict_interval(X), expected[["lower", "upper"]])
    np.testing.assert_array_equal(fitted.predict(pl.from_pandas(X)), expected["prediction"])


def test_a_pickle_predicts_and_a_clone_starts_afresh(fitted):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))
    assert clone(fitted).get_params() == fitted.get_params()
    with pytest.raises(NotFittedError):
        clone(fitted).predict(X)


def test_cross_validation_over_sources(fitted):
    assert cross_val_score(fitted, X, Y, groups=X["site"], cv=GroupKFold(2)).min() > 0.8


def test_permutation_importance_finds_the_inputs_that_matter(fitted):
    means = permutation_importance(fitted, X, Y, n_repeats=2, random_state=0).importances_mean
    assert list(pd.Series(means, list(X)).nlargest(2).index) == ["a", "b"]


def test_after_a_scaler_in_a_pipeline_with_blanks():
    inputs = X[["a", "b"]].mask(np.eye(len(X), 2, dtype=bool))
    pipeline = make_pipeline(StandardScaler(), WildTabClassifier()).fit(inputs, Y > 52)
    assert pipeline.score(inputs, Y > 52) > 0.85 and pipeline.predict(inputs).dtype == bool


def test_an_array_of_objects_with_its_roles_by_position(fitted):
    model = WildTabRegressor(source=0, time=-4).fit(X.to_numpy(), Y.to_numpy())
    assert set(model.predictor_.inputs) == {f"x{index}" for index in range(5)}
    assert model.score(X.to_numpy(), Y) == pytest.approx(fitted.score(X, Y), abs=0.02)


@pytest.mark.parametrize(
    "classes",
    [["N/A", "a", "A"], ["1", "01", "1.0"], ["", "a ", "a"], [10, 9, -999], [2.0, 10.0, 2.0**60]],
)
def test_every_class_stays_itself(classes):
    labels = np.array(classes)[pd.qcut(X["a"], 3, labels=False)]
    model = WildTabClassifier().fit(X[["a"]], labels)
    assert model.classes_.tolist() == sorted(classes) and model.score(X[["a"]], labels) > 0.9


@pytest.mark.parametrize("name", ["A", "price.eur", "*", "self", None])
def test_no_name_is_in_the_way(name):
    inputs = pd.DataFrame({"a": X["a"], "prediction": X["b"], " target": X["kind"], "lower": 1})
    inputs.index = pd.Index(Y, name="leak")
    model = WildTabRegressor().fit(inputs, Y.rename(name))
    assert len(model.predictor_.inputs) == 3 and model.score(inputs, Y) > 0.8


def test_settings_and_the_metric_reach_the_fit():
    settings = {"data.drop": ["kind"], "data.missing": "-7"}
    predictor = WildTabRegressor(metric="rmse", settings=settings).fit(X.iloc[:, 2:], Y).predictor_
    assert (predictor.inputs, predictor.estimates) == (["a", "b"], "mean")
    assert list(predictor.encodings[0].reading.codes) == [-7]


@pytest.mark.parametrize(
    ("model", "targets", "message"),
    [
        (WildTabRegressor(source="sight"), Y, "Did you mean 'site'"),
        (WildTabRegressor(time=5), Y, "time=5 is no position among the 5 columns"),
        (WildTabRegressor(metric="accuracy"), Y, "accuracy"),
        (WildTabRegressor(), Y[:50], "inconsistent numbers of samples"),
        (WildTabClassifier(), Y, "continuous"),
        (WildTabClassifier(), Y > 0, "only one class"),
    ],
)
def test_a_mistake_is_a_value_error_that_names_it(model, targets, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, targets)
