"""What is predicted, and how it looks to the models: a standardised number, or class indices."""

import dataclasses
from collections.abc import Sequence

import numpy as np

REGRESSION, CLASSIFICATION = TASKS = "regression", "classification"


@dataclasses.dataclass(frozen=True)
class Target:
    """A number with its `mean` and `scale` in training, or else one of some `classes`.

    Attributes:
        kind: What predicted classes come back as: "text", "number" or "boolean".
    """

    name: str = ""
    classes: Sequence[str] = ()
    mean: float = 0.0
    scale: float = 1.0
    kind: str = "number"

    @property
    def task(self) -> str:
        return CLASSIFICATION if self.classes else REGRESSION

    @property
    def outputs(self) -> int:
        """How many values a model gives for each row."""
        return len(self.classes) or 1

    @property
    def labels(self) -> np.ndarray:
        """The classes, as the kind of value that the training table had."""
        if self.kind == "boolean":
            return np.array(self.classes) == "True"
        if self.kind == "number":
            return np.array(
                self.classes, float if any("." in each for each in self.classes) else int
            )
        return np.array(self.classes, object)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        """From the target's own units, or class indices, to what the models train on."""
        if self.classes:
            return values.astype(np.int32)
        return ((values - self.mean) / self.scale).astype(np.float32)

    def in_units(self, outputs: np.ndarray) -> np.ndarray:
        """From a model's `[row, 1]` standardised values to the target's own units."""
        return self.mean + self.scale * outputs[:, 0].astype(np.float64)

    def as_predictions(self, outputs: np.ndarray) -> np.ndarray:
        """From a model's `[..., output]` values to what is averaged: for classes, probabilities."""
        if not self.classes:
            return outputs
        with np.errstate(over="ignore", invalid="ignore"):
            odds = np.exp(outputs - outputs.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def as_outputs(self, predictions: np.ndarray) -> np.ndarray:
        """The reverse of `as_predictions`."""
        return np.log(np.maximum(predictions, 1e-30)) if self.classes else predictions
