"""Boosted trees, which start from a constant or from a linear model."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from wildtab_jax.baselines.trees import load_xgboost, xgboost_bins
from wildtab_jax.core.records import Arrays, Run
from wildtab_jax.members.family import MemberFamily, Size
from wildtab_jax.members.link import best_constant, newton_terms
from wildtab_jax.members.problem import Problem, apply_linear

_LEAST_TREES, _MOST_RATE = 10, 0.5
_BINS, _FIRST_WIDTH = 128, 3.0


class TreesMember(MemberFamily):
    start_cost = 0.7

    def cost(self, hparams: Mapping[str, float], size: Size, effort: float) -> float:
        each = 2e-4 + size.rows * (6e-8 + 1e-9 * size.features) * hparams["depth"] / 6
        each += 3e-7 * size.measures * min(2 ** hparams["depth"], size.rows / hparams["leaf_rows"])
        return 4e-8 * size.rows * size.features + _trees(hparams, effort) * size.outputs * each

    def fit(self, problem: Problem, run: Run, effort: float, go_on: Callable[[], None]) -> Arrays:
        import xgboost

        hparams, trees = run.hparams, _trees(run.hparams, effort)
        kernel = np.zeros((problem.features.shape[1] + 1, problem.outputs), np.float32)
        kernel[-1] = best_constant(problem.loss, problem.targets, problem.outputs)
        if hparams["linear"]:
            kernel = problem.linear(hparams["trend"])
        start = apply_linear(kernel, problem.features)
        # A feature that is always zero is never split on, so predicting needs no mask.
        masked = problem.features * problem.mask(hparams["time"], 0, hparams["source"])
        bins = problem.once("bins", functools.partial(xgboost_bins, problem.features, _BINS))
        rows = xgboost.QuantileDMatrix(masked, np.zeros_like(start), ref=bins, nthread=1)
        weights = problem.row_weights(hparams["recency"])[:, None]

        def terms(width: float, outputs: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
            whole = start + outputs.reshape(start.shape)
            gradients, curvatures = newton_terms(problem.loss, whole, problem.targets, width)
            return weights * gradients, weights * curvatures

        curvature = terms(problem.width / 2, np.zeros_like(start), None)[1].mean()
        params = {
            "base_score": 0,
            "max_depth": int(hparams["depth"]),
            # Fewer trees each go further.
            "eta": min(hparams["reach"] / trees * min(effort, 1) ** 0.25, _MOST_RATE),
            "min_child_weight": max(hparams["leaf_rows"] * curvature, 1),
            "colsample_bynode": hparams["column_share"],
            "subsample": hparams["row_share"],
            "seed": run.id.seed * 1000 + run.id.draw,
            "nthread": 1,
        }
        booster = xgboost.Booster(params, [rows])
        for tree in range(trees):
            go_on()
            # Under a narrow loss from the start, a rare group far from the rest is never reached.
            width = problem.width / 2 + _FIRST_WIDTH * max(1 - 3 * tree / trees, 0) ** 2
            booster.update(rows, tree, functools.partial(terms, width))
        return {"kernel": kernel, "ubj": np.frombuffer(booster.save_raw("ubj"), np.uint8)}

    def outputs(self, weights: Arrays) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        trees = load_xgboost(weights)
        return lambda features, _: apply_linear(weights["kernel"], features) + trees(features)


def _trees(hparams: Mapping[str, float], effort: float) -> int:
    return max(_LEAST_TREES, round(hparams["trees"] * effort))
