"""Boosted trees. Each fit takes one thread, so that its result does not hang on the core count."""

import functools
import tempfile
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wildtab_jax.baselines.interface import Baseline, Fitted, Problem, all_classes
from wildtab_jax.baselines.thresholds import between_cells
from wildtab_jax.core.families import Forward
from wildtab_jax.core.records import Arrays
from wildtab_jax.core.target import Target
from wildtab_jax.spaces import Hyperparameter, Space, log_uniform

_BEYOND_CELLS = 1e38


class _Boosted(Baseline):
    cost = 2e5

    @property
    def space(self) -> Space:
        return {
            "trees": Hyperparameter(200, integer=True, limits=(1, 100_000)),
            "tree_depth": Hyperparameter(6, (3, 8), integer=True, limits=(1, 16)),
            "shrinkage": Hyperparameter(0.1, (0.03, 0.3), log=True, limits=(1e-6, 1)),
            "leaf_l2": log_uniform(1, 0.1, 100),
        }

    def length(self, hparams: Mapping[str, float]) -> int:
        return int(hparams["trees"])

    def stopping_at(self, hparams: Mapping[str, float], step: int) -> Mapping[str, float]:
        return {**hparams, "trees": step}


class XGBoost(_Boosted):
    needs = "xgboost", "xgboost"

    @property
    def space(self) -> Space:
        return {
            **super().space,
            "leaf_weight": log_uniform(1, 1, 100),
            "row_share": Hyperparameter(1, (0.5, 1), limits=(0.01, 1)),
            "column_share": Hyperparameter(1, (0.5, 1), limits=(0.01, 1)),
        }

    def fit(self, problem: Problem, hparams: Mapping[str, float]) -> Fitted:
        return _fit_xgboost(problem, hparams)

    def load(self, weights: Arrays, hparams: Mapping[str, float], target: Target) -> Forward:
        return load_xgboost(weights)


class CatBoost(_Boosted):
    needs = "catboost", "catboost"

    def fit(self, problem: Problem, hparams: Mapping[str, float]) -> Fitted:
        return _fit_catboost(problem, hparams)

    def load(self, weights: Arrays, hparams: Mapping[str, float], target: Target) -> Forward:
        import catboost

        model = catboost.CatBoost().load_model(blob=weights["cbm"].tobytes())
        return functools.partial(_catboost_scores, model, len(target.classes))


def _fit_xgboost(problem: Problem, hparams: Mapping[str, float]) -> Fitted:
    import xgboost

    objectives = {
        "mae": "reg:absoluteerror",
        "mse": "reg:squarederror",
        "cross_entropy": "multi:softprob",
    }
    params = {
        "objective": objectives[problem.loss],
        "num_class": len(problem.target.classes),
        "max_depth": hparams["tree_depth"],
        "eta": hparams["shrinkage"],
        "lambda": hparams["leaf_l2"],
        "min_child_weight": hparams["leaf_weight"],
        "subsample": hparams["row_share"],
        "colsample_bytree": hparams["column_share"],
        "seed": problem.seed,
        "nthread": 1,
    }
    bins = xgboost_bins(problem.inputs)
    rows = xgboost.QuantileDMatrix(problem.inputs, problem.targets, ref=bins, nthread=1)
    booster = xgboost.Booster(params, [rows])
    for tree in range(int(hparams["trees"])):
        booster.update(rows, tree)
        if problem.stopped():
            break

    return Fitted(
        functools.partial(_xgboost_scores, booster),
        lambda trees: {"ubj": np.frombuffer(booster[:trees].save_raw("ubj"), np.uint8)},
    )


def load_xgboost(weights: Arrays) -> Forward:
    import xgboost

    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(weights["ubj"]))
    return functools.partial(_xgboost_scores, booster)


def xgboost_bins(inputs: np.ndarray, most: int = 256) -> Any:
    """XGBoost's own bins, whose edges are training cells, with each edge moved between cells."""
    import xgboost

    starts, cuts = xgboost.QuantileDMatrix(inputs, max_bin=most, nthread=1).get_quantile_cut()
    columns = [
        np.append(cells.min(), between_cells(own, cells))
        for own, cells in zip(np.split(cuts, starts[1:-1]), inputs.T, strict=True)
    ]
    # Edges cannot be set. But given few enough values, it takes all but the least as its edges.
    longest = max(map(len, columns))
    edges = np.column_stack([np.pad(each, (0, longest - len(each)), "edge") for each in columns])
    return xgboost.QuantileDMatrix(edges, nthread=1)


def _xgboost_scores(booster: Any, inputs: np.ndarray, trees: int = 0) -> np.ndarray:
    margins = booster.inplace_predict(inputs, iteration_range=(0, trees), predict_type="margin")
    return margins.reshape(len(inputs), -1)


def _fit_catboost(problem: Problem, hparams: Mapping[str, float]) -> Fitted:
    import catboost

    params = {
        "loss_function": {"mae": "MAE", "mse": "RMSE", "cross_entropy": "MultiClass"}[problem.loss],
        "iterations": hparams["trees"],
        "depth": hparams["tree_depth"],
        "learning_rate": hparams["shrinkage"],
        "l2_leaf_reg": hparams["leaf_l2"],
        "random_seed": problem.seed,
        "thread_count": 1,
        "allow_writing_files": False,
        "logging_level": "Silent",
    }
    go_on = types.SimpleNamespace(after_iteration=lambda _: not problem.stopped())
    with tempfile.TemporaryDirectory() as folder:
        borders = Path(folder, "borders.tsv")
        _write_catboost_borders(problem, borders)
        model = catboost.CatBoost(params | {"input_borders": str(borders)})
        model.fit(np.asarray(problem.inputs), problem.targets, callbacks=[go_on])

    def weights(trees: int) -> Arrays:
        shorter = model.copy()
        shorter.shrink(trees)
        with tempfile.TemporaryDirectory() as folder:
            shorter.save_model(Path(folder, "model"))
            return {"cbm": np.fromfile(Path(folder, "model"), np.uint8)}

    return Fitted(functools.partial(_catboost_scores, model, len(problem.target.classes)), weights)


def _write_catboost_borders(problem: Problem, path: Path) -> None:
    """CatBoost's own lie between the cells of a sample, and so can fall on other rows' cells."""
    import catboost

    pool = catboost.Pool(np.asarray(problem.inputs), problem.targets, thread_count=1)
    pool.quantize(random_seed=problem.seed)
    pool.save_quantization_borders(str(path))
    own = np.array(path.read_text().split(), np.float32).reshape(-1, 2)
    # It counts a cell on a border as below it.
    columns, cuts = own[:, 0].astype(int), np.nextafter(own[:, 1], np.float32(np.inf))
    with path.open("w") as file:
        for column in np.unique(columns):
            borders = between_cells(cuts[columns == column], problem.inputs[:, column]).tolist()
            # A column left with none would get CatBoost's own again.
            file.writelines(f"{column}\t{border!r}\n" for border in borders or [_BEYOND_CELLS])


def _catboost_scores(model: Any, classes: int, inputs: np.ndarray, trees: int = 0) -> np.ndarray:
    scores = model.predict(np.asarray(inputs), "RawFormulaVal", ntree_end=trees, thread_count=1)
    return all_classes(scores, model.classes_.astype(int), classes) if classes else scores[:, None]
