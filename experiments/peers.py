"""Other tools, as a data scientist would first try them. Each fit takes one core."""

import functools
import tempfile
from collections.abc import Callable
from typing import Any

import pandas as pd

# From rows to the same rows with a `prediction`, or with a `probability_<class>` for each class.
Predict = Callable[[pd.DataFrame], pd.DataFrame]


def autogluon(task: dict, past: pd.DataFrame, with_source: bool) -> Predict:
    """Its default preset for 90 s, without the fastai network, with the time as a column."""
    from autogluon.tabular import TabularPredictor

    metric, left_out = (
        "log_loss" if _has_classes(task) else "mae",
        [task["source"]] * (not with_source),
    )
    folder = tempfile.TemporaryDirectory()
    model = TabularPredictor(
        task["target"],
        None if _has_classes(task) else "regression",
        metric,
        folder.name,
        verbosity=0,
    ).fit(past.drop(columns=left_out), time_limit=90, num_cpus=1, excluded_model_types=["FASTAI"])
    model.kept_folder = folder  # its files must last as long as it does
    return functools.partial(_predict, task, model, lambda rows: rows.drop(columns=left_out))


def catboost(task: dict, past: pd.DataFrame, with_source: bool) -> Predict:
    """Its defaults, with the time as a number and its month, weekday and hour."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    def inputs(rows: pd.DataFrame) -> pd.DataFrame:
        table = _inputs(task, with_source, rows, with_time=True)
        return table.fillna(dict.fromkeys(_labels(table), ""))

    options = {"thread_count": 1, "silent": True, "allow_writing_files": False}
    model = (
        CatBoostClassifier(**options)
        if _has_classes(task)
        else CatBoostRegressor(loss_function="MAE", **options)
    )
    model.fit(inputs(past), past[task["target"]], cat_features=_labels(inputs(past)))
    return functools.partial(_predict, task, model, inputs)


def lightgbm(task: dict, past: pd.DataFrame, with_source: bool) -> Predict:
    """500 trees, with the time's month, weekday and hour."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    def inputs(rows: pd.DataFrame) -> pd.DataFrame:
        table = _inputs(task, with_source, rows, with_time=False)
        return table.astype(dict.fromkeys(_labels(table), "category"))

    options: dict[str, Any] = {"n_estimators": 500, "n_jobs": 1, "verbose": -1}
    model = (
        LGBMClassifier(learning_rate=0.02, **options)
        if _has_classes(task)
        else LGBMRegressor(objective="l1", learning_rate=0.05, **options)
    )
    return functools.partial(_predict, task, model.fit(inputs(past), past[task["target"]]), inputs)


PEERS = {
    tool.__name__ + "_with_source" * with_source: functools.partial(tool, with_source=with_source)
    for tool in (autogluon, catboost, lightgbm)
    for with_source in (False, True)
}


def _has_classes(task: dict) -> bool:
    return task["task"] == "classification"


def _labels(table: pd.DataFrame) -> list[str]:
    return table.select_dtypes(exclude="number").columns.tolist()


def _inputs(task: dict, with_source: bool, rows: pd.DataFrame, with_time: bool) -> pd.DataFrame:
    table = rows.drop(columns=[task["target"], task["time"], *[task["source"]] * (not with_source)])
    times = rows[task["time"]]
    if times.dtype.kind == "M":
        parts = {f"time_{part}": getattr(times.dt, part) for part in ("month", "weekday", "hour")}
        table, times = table.assign(**parts), times.dt.as_unit("s").astype("int64")
    return table.assign(time_itself=times) if with_time else table


def _predict(task: dict, model: Any, inputs: Callable, rows: pd.DataFrame) -> pd.DataFrame:
    if not _has_classes(task):
        return rows.assign(prediction=model.predict(inputs(rows)))
    chances = pd.DataFrame(model.predict_proba(inputs(rows)), rows.index, model.classes_)
    return rows.join(chances.add_prefix("probability_"))
