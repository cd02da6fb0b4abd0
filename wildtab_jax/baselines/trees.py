"""Boosted trees. Each fit takes one thread, so that its result does not hang on the core count."""

import functools
import tempfile
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wildtab_jax.baselines.interface import Fitted, Problem, all_classes
from wildtab_jax.records import Arrays


def fit_xgboost(problem: Problem, hparams: Mapping[str, float]) -> Fitted:
    import xgboost

    objectives = {
        "mae": "reg:absoluteerror",
        "mse": "reg:squarederror",
        "cross_entropy": "multi:softprob",
    }
    params = {
        "objective": objectives[problem.loss],
        "num_class": problem.classes,
        "max_depth": hparams["tree_depth"],
        "eta": hparams["shrinkage"],
        "lambda": hparams["leaf_l2"],
        "min_child_weight": hparams["leaf_weight"],
        "subsample": hparams["row_share"],
        "colsample_bytree": hparams["column_share"],
        "seed": problem.seed,
        "nthread": 1,
    }
    rows = xgboost.QuantileDMatrix(problem.inputs, problem.targets, nthread=1)
    booster = xgboost.Booster(params, [rows])
    for tree in range(int(hparams["trees"])):
        booster.update(rows, tree)
        if problem.stopped():
            break

    return Fitted(
        functools.partial(_xgboost_scores, booster),
        lambda trees: {"ubj": np.frombuffer(booster[:trees].save_raw("ubj"), np.uint8)},
    )


def load_xgboost(weights: Arrays, classes: int) -> Callable[[np.ndarray], np.ndarray]:
    import xgboost

    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(weights["ubj"]))
    return functools.partial(_xgboost_scores, booster)


def _xgboost_scores(booster: Any, inputs: np.ndarray, trees: int = 0) -> np.ndarray:
    margins = booster.inplace_predict(inputs, iteration_range=(0, trees), predict_type="margin")
    return margins.reshape(len(inputs), -1)


def fit_catboost(problem: Problem, hparams: Mapping[str, float]) -> Fitted:
    import catboost

    model = catboost.CatBoost(
        {
            "loss_function": {"mae": "MAE", "mse": "RMSE", "cross_entropy": "MultiClass"}[
                problem.loss
            ],
            "iterations": hparams["trees"],
            "depth": hparams["tree_depth"],
            "learning_rate": hparams["shrinkage"],
            "l2_leaf_reg": hparams["leaf_l2"],
            "random_seed": problem.seed,
            "thread_count": 1,
            "allow_writing_files": False,
            "logging_level": "Silent",
        }
    )
    go_on = types.SimpleNamespace(after_iteration=lambda _: not problem.stopped())
    model.fit(np.asarray(problem.inputs), problem.targets, callbacks=[go_on])

    def weights(trees: int) -> Arrays:
        shorter = model.copy()
        shorter.shrink(trees)
        with tempfile.TemporaryDirectory() as folder:
            shorter.save_model(Path(folder, "model"))
            return {"cbm": np.fromfile(Path(folder, "model"), np.uint8)}

    return Fitted(functools.partial(_catboost_scores, model, problem.classes), weights)


def load_catboost(weights: Arrays, classes: int) -> Callable[[np.ndarray], np.ndarray]:
    import catboost

    model = catboost.CatBoost().load_model(blob=weights["cbm"].tobytes())
    return functools.partial(_catboost_scores, model, classes)


def _catboost_scores(model: Any, classes: int, inputs: np.ndarray, trees: int = 0) -> np.ndarray:
    scores = model.predict(np.asarray(inputs), "RawFormulaVal", ntree_end=trees, thread_count=1)
    return all_classes(scores, model.classes_.astype(int), classes) if classes else scores[:, None]
