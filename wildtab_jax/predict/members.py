"""One trained model, as a function of encoded rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from wildtab_jax import config
from wildtab_jax.core.families import Forward, find_family
from wildtab_jax.core.records import Arrays, Run, Snapshot
from wildtab_jax.core.target import Target


class Member(NamedTuple):
    """A run at one of its checkpoints.

    Attributes:
        model: The settings that its family was built with. Members may differ in them.
        known: Its share for a row of a known source, if that is not `share`.
    """

    run: Run
    step: int
    share: float
    weights: Arrays
    model: config.Model
    known: float | None = None

    @classmethod
    def of(cls, snapshot: Snapshot, evaluation: int, share: float, model: config.Model) -> "Member":
        step = snapshot.record.evaluations[evaluation]
        return cls(snapshot.run, step, share, snapshot.weights[evaluation], model)

    @property
    def shares(self) -> tuple[float, float]:
        """For a new source, and for a known one."""
        return self.share, self.share if self.known is None else self.known

    def family(self, own: Mapping[str, Any]) -> Any:
        return find_family(self.run.id.model, self.model, own)

    def load(self, target: Target, own: Mapping[str, Any]) -> Forward:
        """From one of `blocks` to `[row, output]` standardised values or probabilities."""
        outputs = self.family(own).load(self.weights, self.run.hparams, target)
        return lambda block: target.as_predictions(outputs(block))
