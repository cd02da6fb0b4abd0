"""Ridge regression, or for classes its logistic counterpart."""

import warnings
from collections.abc import Mapping

import numpy as np

from wildtab_jax.baselines.interface import Baseline, Fitted, Problem, all_classes
from wildtab_jax.core.families import Forward
from wildtab_jax.core.metrics import ESTIMATES, Metric
from wildtab_jax.core.records import Arrays
from wildtab_jax.core.target import Target
from wildtab_jax.spaces import Hyperparameter, Space


class Ridge(Baseline):
    cost = 5e3

    @property
    def space(self) -> Space:
        return {"alpha": Hyperparameter(1e-3, (1e-5, 1), log=True, limits=(1e-12, 1e6))}

    def estimates(self, metric: Metric, loss: str) -> str:
        return ESTIMATES["mse" if loss == "mae" else loss]

    def fit(self, problem: Problem, hparams: Mapping[str, float]) -> Fitted:
        weights = _fit_ridge(problem, hparams)
        predict = self.load(weights, hparams, problem.target)
        return Fitted(lambda inputs, _: predict(inputs), lambda _: weights)

    def load(self, weights: Arrays, hparams: Mapping[str, float], target: Target) -> Forward:
        return lambda inputs: inputs @ weights["kernel"] + weights["bias"]


def _fit_ridge(problem: Problem, hparams: Mapping[str, float]) -> Arrays:
    """`alpha` weighs the squared norm against the mean loss, so that it suits any row count."""
    from sklearn import linear_model
    from sklearn.exceptions import ConvergenceWarning

    alpha, classes = hparams["alpha"] * len(problem.targets), len(problem.target.classes)
    if classes:
        # Stopping early is one more regulariser, and validation judges the result.
        # `train_runs` puts the process's filters back, once its threads have ended.
        warnings.filterwarnings("ignore", category=ConvergenceWarning)
        model = linear_model.LogisticRegression(max_iter=200)
        # scikit-learn 1.10 replaced C by its reciprocal.
        strength = {"alpha": alpha} if "alpha" in model.get_params() else {"C": 1 / alpha}
        model.set_params(**strength).fit(problem.inputs, problem.targets)
        kernel, bias = model.coef_.T, model.intercept_
        if len(model.classes_) == 2:  # one score, for the second class against the first
            kernel, bias = np.pad(kernel, [(0, 0), (1, 0)]), np.pad(bias, (1, 0))
        bias = all_classes(bias[None], model.classes_, classes)[0]
        kernel = kernel @ np.eye(classes)[model.classes_]
    else:
        model = linear_model.Ridge(alpha).fit(problem.inputs, problem.targets)
        kernel, bias = model.coef_[:, None], np.array([model.intercept_])
    return {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}
