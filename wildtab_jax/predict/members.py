"""One trained model, as a function of encoded rows."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from flax.traverse_util import unflatten_dict
from scipy.special import softmax

from wildtab_jax import baselines, config, models
from wildtab_jax.models.extractor import Extractor
from wildtab_jax.records import Arrays, Run, Snapshot
from wildtab_jax.trainer import programs

# From one of `blocks` to `[row, output]` standardised values or probabilities.
Forward = Callable[[np.ndarray], np.ndarray]

# Rows go through a network in chunks that fit a cache, and to a thread in blocks of those.
_CHUNK_ROWS, _MOST_CHUNKS, _BLOCK_VALUES = 256, 32, 2**20


class Member(NamedTuple):
    run: Run
    step: int  # or its number of trees
    share: float
    weights: Arrays

    @classmethod
    def of(cls, snapshot: Snapshot, evaluation: int, share: float) -> "Member":
        record = snapshot.record
        return cls(record.run, record.evaluations[evaluation], share, snapshot.weights[evaluation])


def forward(
    member: Member, settings: config.Model, classes: int, extractor: Extractor | None
) -> Forward:
    if member.run.id.is_baseline:
        scores = baselines.installed(member.run.id.model).load(member.weights, classes)
    else:
        scores = _network(member, settings, classes or 1, extractor)
    return (lambda block: softmax(scores(block), axis=1)) if classes else scores


def blocks(inputs: np.ndarray) -> list[np.ndarray]:
    size = _block_rows(inputs)
    return [inputs[start : start + size] for start in range(0, len(inputs), size)]


def _network(
    member: Member, settings: config.Model, outputs: int, extractor: Extractor | None
) -> Forward:
    model = models.build_model(settings, outputs, member.run, extractor)
    model = models.at_true_shape(model, member.weights)
    space = models.model_space(settings, extractor)
    hparams = {name: np.asarray(member.run.hparams[name]) for name in space}
    weights, hparams = jax.device_put((unflatten_dict(member.weights, sep="/"), hparams))

    def scores(block: np.ndarray) -> np.ndarray:
        # Blocks are filled out to one shape, so that any number of rows needs one program.
        missing, count = _block_rows(block) - len(block), -(-len(block) // _CHUNK_ROWS)
        whole = np.pad(block, [(0, missing), (0, 0)]) if missing else block
        chunks = whole.reshape(-1, _CHUNK_ROWS, block.shape[1])
        found = np.asarray(programs.predict(model, weights, hparams, chunks, count))
        return found.reshape(-1, outputs)[: len(block)]

    return scores


def _block_rows(inputs: np.ndarray) -> int:
    chunks = _BLOCK_VALUES // (inputs.shape[1] * _CHUNK_ROWS)
    return _CHUNK_ROWS * min(max(chunks, 1), _MOST_CHUNKS)
