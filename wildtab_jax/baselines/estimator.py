"""A user's own scikit-learn estimator or pipeline, as a baseline."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer

from wildtab_jax.baselines.interface import Baseline, Fitted, Problem, all_classes
from wildtab_jax.core.errors import UserError, in_users_code
from wildtab_jax.core.target import Target


class OwnEstimator(Baseline):
    """It is scored and compared, but nothing of it is stored."""

    cost = 2e4

    @property
    def _estimator(self) -> Any:
        return self.own[self.name].estimator

    def check(self) -> None:
        try:
            clone(self._estimator)
        except (TypeError, RuntimeError) as error:
            raise UserError(
                f"The baseline {self.name} is no scikit-learn estimator: {error}"
            ) from error

    def description(self) -> str:
        """Its class and every setting, for telling whether two searches agree."""
        settings = self._estimator.get_params(deep=True)
        plain = {name: each for name, each in settings.items() if not hasattr(each, "get_params")}
        return re.sub(r" at 0x\w+|\s+(?= )", "", f"{type(self._estimator).__name__} {plain}")

    def inputs(self, dataset: Any, split: str) -> pd.DataFrame:
        """The networks' inputs, or the table's own columns for a pipeline that picks from them."""
        steps = [self._estimator, *self._estimator.get_params(deep=True).values()]
        if any(isinstance(each, ColumnTransformer) for each in steps) and dataset.cells is not None:
            return dataset.cells.loc[dataset.splits[split].rows]
        # Some libraries refuse brackets and the like in a column's name.
        names = [re.sub(r'[\[\]{}<>",:]', "_", name) for name in dataset.input_names]
        is_unique = len(set(names)) == len(names)
        return pd.DataFrame(dataset.splits[split].inputs, columns=names if is_unique else None)

    def fit(self, problem: Problem, hparams: Mapping[str, float]) -> Fitted:
        model, target = clone(self._estimator), problem.target
        if is_classifier(model) != bool(target.classes):
            raise UserError(f"The baseline {self.name} is not an estimator for {target.task}.")
        unseeded = (name for name, value in model.get_params().items() if value is None)
        model.set_params(
            **{name: problem.seed for name in unseeded if name.endswith("random_state")}
        )
        values = target.labels[problem.targets] if target.classes else problem.values
        self._call(model.fit, problem.inputs, values)
        return Fitted(lambda inputs, _: self._call(_outputs, model, inputs, target), lambda _: {})

    def _call(self, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except MemoryError:
            raise
        except Exception as error:  # whatever the user's estimator raised
            raise UserError(f"The baseline {self.name} failed{in_users_code(error)}") from error


def _outputs(model: Any, inputs: pd.DataFrame, target: Target) -> np.ndarray:
    if not target.classes:
        return target.standardise(np.asarray(model.predict(inputs))).reshape(len(inputs), 1)
    if hasattr(model, "predict_proba"):
        logits = target.as_outputs(model.predict_proba(inputs))
    elif hasattr(model, "decision_function"):
        logits = model.decision_function(inputs).reshape(len(inputs), -1)
        logits = np.pad(logits, [(0, 0), (len(model.classes_) - logits.shape[1], 0)])
    else:
        logits = target.as_outputs(model.predict(inputs)[:, None] == model.classes_)
    return all_classes(logits, pd.Index(target.labels).get_indexer(model.classes_), target.outputs)
