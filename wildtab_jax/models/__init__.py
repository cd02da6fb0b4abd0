"""The networks, each beside its family, with the search spaces of the paper's Appendix B.2."""

from collections.abc import Mapping
from typing import Any

from wildtab_jax import config
from wildtab_jax.core.families import find_family
from wildtab_jax.core.records import Run
from wildtab_jax.models.interface import Network


def build_model(
    settings: config.Model, outputs: int, run: Run, own: Mapping[str, Any] | None = None
) -> Network:
    """A run's network at its own shape. `own` has the user's definitions, by name."""
    return find_family(run.id.model, settings, own or {}).build(outputs, run.hparams)
