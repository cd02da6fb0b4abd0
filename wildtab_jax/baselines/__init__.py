"""Models from other libraries, each with a small random search of its own.

The libraries are slow to import, and one is optional, so each is imported when it is first used.
"""

import importlib.util

from wildtab_jax.baselines import linear, trees
from wildtab_jax.baselines.interface import Baseline
from wildtab_jax.errors import UserError
from wildtab_jax.spaces import Hyperparameter, log_uniform

_BOOSTING = {
    "trees": Hyperparameter(200, integer=True, limits=(1, 100_000)),
    "tree_depth": Hyperparameter(6, (3, 8), integer=True, limits=(1, 16)),
    "shrinkage": Hyperparameter(0.1, (0.03, 0.3), log=True, limits=(1e-6, 1)),
    "leaf_l2": log_uniform(1, 0.1, 100),
}
_SAMPLING = {
    "leaf_weight": log_uniform(1, 1, 100),
    "row_share": Hyperparameter(1, (0.5, 1), limits=(0.01, 1)),
    "column_share": Hyperparameter(1, (0.5, 1), limits=(0.01, 1)),
}
_RIDGE = {"alpha": Hyperparameter(1e-3, (1e-5, 1), log=True, limits=(1e-12, 1e6))}

BASELINES = {
    "ridge": Baseline(
        linear.fit_ridge, linear.load_ridge, _RIDGE, ("sklearn", "pip install scikit-learn"), 5e3
    ),
    "xgboost": Baseline(
        trees.fit_xgboost,
        trees.load_xgboost,
        _BOOSTING | _SAMPLING,
        ("xgboost", "pip install xgboost"),
        2e5,
    ),
    "catboost": Baseline(
        trees.fit_catboost,
        trees.load_catboost,
        _BOOSTING,
        ("catboost", "pip install catboost"),
        2e5,
    ),
}


def installed(name: str) -> Baseline:
    module, install = BASELINES[name].module
    if not importlib.util.find_spec(module):
        raise UserError(f"The baseline {name} is not installed. Install it with: {install}")
    return BASELINES[name]
