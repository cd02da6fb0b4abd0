"""Applying a network: at a precision, and to any number of rows."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from wildtab_jax.core import xla

Hparams = Any

_MATMUL_PRECISIONS = {"float32": "highest", "tf32": "high", "bfloat16": xla.BFLOAT16}
SCORING_PRECISION = "float32"  # however a model was trained, so that its scores hold on any device
# Rows go through a network in chunks that fit a cache, and to a thread in blocks of those.
_CHUNK_ROWS, _MOST_CHUNKS, _BLOCK_VALUES = 256, 32, 2**20


def apply_model(
    precision: str,
    model: nn.Module,
    weights: Any,
    x: jax.Array,
    hparams: Hparams,
    key: jax.Array | None = None,
) -> Any:
    """Applies a model or one of its stages: in training if there is a `key` for dropout."""
    with jax.default_matmul_precision(_MATMUL_PRECISIONS[precision]):
        rngs = None if key is None else {"dropout": key}
        return model.apply(weights, x, hparams, train=key is not None, rngs=rngs)


def block_rows(inputs: int) -> int:
    """How many rows of so many inputs `predict_block` takes at most."""
    return _CHUNK_ROWS * min(max(_BLOCK_VALUES // (inputs * _CHUNK_ROWS), 1), _MOST_CHUNKS)


def blocks(inputs: np.ndarray) -> list[np.ndarray]:
    size = block_rows(inputs.shape[1])
    return [inputs[start : start + size] for start in range(0, len(inputs), size)]


def predict_block(model: Any, weights: Any, hparams: Hparams, block: np.ndarray) -> np.ndarray:
    """From `[row, input]` to `[row, output]`."""
    # Blocks are filled out to one shape, so that any number of rows needs one program.
    missing, count = block_rows(block.shape[1]) - len(block), -(-len(block) // _CHUNK_ROWS)
    whole = np.pad(block, [(0, missing), (0, 0)]) if missing else block
    found = _predict(model, weights, hparams, whole.reshape(-1, _CHUNK_ROWS, block.shape[1]), count)
    return np.asarray(found).reshape(-1, model.outputs)[: len(block)]


@xla.jit(static_argnames="model")
def _predict(
    model: Any, weights: Any, hparams: Hparams, chunks: jax.Array, count: Any
) -> jax.Array:
    def fill(chunk: jax.Array, outputs: jax.Array) -> jax.Array:
        _, found = apply_model(SCORING_PRECISION, model, weights, chunks[chunk], hparams)
        return outputs.at[chunk].set(found)

    return jax.lax.fori_loop(0, count, fill, jnp.zeros((*chunks.shape[:2], model.outputs)))
