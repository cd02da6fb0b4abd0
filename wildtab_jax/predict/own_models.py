"""A user's own models, whose code is never stored and so may have changed since training."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax
import numpy as np

from wildtab_jax.core.errors import UserError
from wildtab_jax.models.forward import blocks
from wildtab_jax.predict.predictor import Predictor

_WITNESS_ROWS = 16


def with_own(predictor: Predictor, own: Mapping[str, Any]) -> Predictor:
    """The predictor with the `own` models that it needs. Refuses those that have changed."""
    needed = {each.family(own).own_code for each in predictor.members} - {None}
    if not needed:
        return predictor
    whole = dataclasses.replace(
        predictor, own={name: dataclasses.replace(own[name]) for name in needed}
    )
    try:
        agrees = not whole.witness or np.allclose(probe_outputs(whole), whole.witness, 1e-3, 1e-4)
    except flax.errors.FlaxError:  # its weights have other names or shapes now
        agrees = False
    if not agrees:
        raise UserError(f"The code of the model {', '.join(needed)} has changed since training.")
    return whole


def probe_outputs(predictor: Predictor) -> list[float]:
    """What the first member of each own model gives for fixed inputs, to store as a `witness`.

    Unlike a digest of the code, it outlives versions of JAX.
    """
    own, width = predictor.own, predictor.width
    firsts = {each.family(own).own_code: each for each in reversed(predictor.members)}
    inputs = 3 * np.sin(np.arange(_WITNESS_ROWS * width, dtype=np.float32) ** 1.5)
    functions = (firsts[name].load(predictor.target, own) for name in sorted(filter(None, firsts)))
    outputs = [
        np.concatenate([*map(each, blocks(inputs.reshape(-1, width)))]) for each in functions
    ]
    return np.clip(outputs, -1e30, 1e30).ravel().tolist()
