"""Ridge regression, or for classes its logistic counterpart."""

import warnings
from collections.abc import Callable, Mapping

import numpy as np

from wildtab_jax.baselines.interface import Fitted, Problem, all_classes
from wildtab_jax.records import Arrays


def fit_ridge(problem: Problem, hparams: Mapping[str, float]) -> Fitted:
    """`alpha` weighs the squared norm against the mean loss, so that it suits any row count."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    alpha = hparams["alpha"] * len(problem.targets)
    if problem.classes:
        # Stopping early is one more regulariser, and validation judges the result.
        warnings.filterwarnings("ignore", category=ConvergenceWarning)
        model = LogisticRegression(max_iter=200)
        # scikit-learn 1.10 replaced C by its reciprocal.
        strength = {"alpha": alpha} if "alpha" in model.get_params() else {"C": 1 / alpha}
        model.set_params(**strength).fit(problem.inputs, problem.targets)
        kernel, bias = model.coef_.T, model.intercept_
        if len(model.classes_) == 2:  # one score, for the second class against the first
            kernel, bias = np.pad(kernel, [(0, 0), (1, 0)]), np.pad(bias, (1, 0))
        bias = all_classes(bias[None], model.classes_, problem.classes)[0]
        kernel = kernel @ np.eye(problem.classes)[model.classes_]
    else:
        model = Ridge(alpha).fit(problem.inputs, problem.targets)
        kernel, bias = model.coef_[:, None], np.array([model.intercept_])
    weights = {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}
    return Fitted(lambda inputs, _: load_ridge(weights, problem.classes)(inputs), lambda _: weights)


def load_ridge(weights: Arrays, classes: int) -> Callable[[np.ndarray], np.ndarray]:
    return lambda inputs: inputs @ weights["kernel"] + weights["bias"]
