"""Boosted trees as ONNX's tree ensemble, which gives their `[row, output]` raw scores."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import spox.opset.ai.onnx.ml.v3 as ml

from wildtab_jax.baselines.interface import all_classes
from wildtab_jax.core.records import Arrays
from wildtab_jax.onnx.tensor import Tensor


def xgboost_scores(weights: Arrays, x: Tensor) -> Tensor:
    """From XGBoost's JSON, since onnxmltools gets several outputs, and two classes, wrong."""
    import xgboost

    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(weights["ubj"]))
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    # A leaf keeps its value where a branch keeps its threshold.
    left, right, features, values = (
        np.concatenate([tree[name] for tree in model["trees"]])
        for name in ("left_children", "right_children", "split_indices", "split_conditions")
    )
    sizes = [len(tree["left_children"]) for tree in model["trees"]]
    starts, outputs = np.cumsum([0, *sizes[:-1]]), np.array(model["tree_info"])
    trees = np.repeat(np.arange(len(sizes)), sizes)
    nodes, is_leaf = np.arange(len(trees)) - starts[trees], left < 0

    # What the scores start from hangs on the objective and the version, so one row shows it.
    row = xgboost.DMatrix(np.zeros((1, x.shape[1]), np.float32), nthread=1)
    reached = starts + booster.predict(row, pred_leaf=True).ravel().astype(int)
    base = booster.predict(row, output_margin=True).ravel() - np.bincount(outputs, values[reached])
    return _ensemble(
        x,
        base,
        nodes_treeids=trees,
        nodes_nodeids=nodes,
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LT"),
        nodes_featureids=np.where(is_leaf, 0, features),
        nodes_values=values,
        nodes_truenodeids=np.maximum(left, 0),
        nodes_falsenodeids=np.maximum(right, 0),
        target_treeids=trees[is_leaf],
        target_nodeids=nodes[is_leaf],
        target_ids=outputs[trees[is_leaf]],
        target_weights=values[is_leaf],
    )


def catboost_scores(weights: Arrays, classes: int, x: Tensor) -> Tensor:
    """The trees of CatBoost's own export, without the probabilities that it makes of them."""
    import catboost

    model = catboost.CatBoost().load_model(blob=weights["cbm"].tobytes())
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(path := Path(folder, "model.onnx"), format="onnx")
        ensemble = onnx.load(path).graph.node[0]
    found = {
        each.name.replace("class_", "target_"): onnx.helper.get_attribute_value(each)
        for each in ensemble.attribute
    }
    arrays = {name: found[name] for name in found if name.startswith(("nodes_", "target_"))}
    arrays["nodes_modes"] = [each.decode() for each in arrays["nodes_modes"]]
    base = np.array(found.get("base_values", [0.0]))
    if classes:
        present = model.classes_.astype(int)
        arrays["target_ids"] = present[arrays["target_ids"]]
        base = all_classes(base[None], present, classes)[0]
    return _ensemble(x, base, **arrays)


def _ensemble(x: Tensor, base: np.ndarray, **arrays: Any) -> Tensor:
    lists = {name: np.asarray(array).tolist() for name, array in arrays.items()}
    scores = ml.tree_ensemble_regressor(
        x.var, n_targets=len(base), base_values=base.tolist(), **lists
    )
    return Tensor(x.graph, scores)
