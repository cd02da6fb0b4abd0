"""One Orbax checkpoint that holds the snapshots of many runs.

Orbax's cost grows with the number of checkpoints and leaves, far more than with their size. So a
shard stacks its runs' scores, and packs all their weights into one array for each dtype.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from orbax.checkpoint import v1 as ocp

from wildtab_jax.files import atomic
from wildtab_jax.records import Arrays, Record, Run, RunId, Snapshot

# Where each array lies in the packed one of its dtype: name -> [dtype, offset, shape].
Index = dict[str, Any]

# Orbax warns of this at every save without OCDBT.
logging.getLogger("absl").addFilter(lambda record: "merge of OCDBT" not in str(record.msg))


def write_shard(path: Path, snapshots: Sequence[Snapshot]) -> None:
    pieces: dict[str, list[np.ndarray]] = defaultdict(list)
    lengths: dict[str, int] = defaultdict(int)

    def pack(arrays: Arrays) -> Index:
        index = {}
        for name, array in arrays.items():
            dtype = array.dtype.name
            index[name] = [dtype, lengths[dtype], array.shape]
            pieces[dtype].append(array.ravel())
            lengths[dtype] += array.size
        return index

    entries = [
        {
            "id": record.run.id._asdict(),
            "hparams": dict(record.run.hparams),
            "step": record.step,
            "finished": record.finished,
            "weights": {str(evaluation): pack(each) for evaluation, each in weights.items()},
            "state": pack(state),
        }
        for record, weights, state in snapshots
    ]
    records = [snapshot.record for snapshot in snapshots]
    contents: dict[str, Any] = {
        "scores": {
            "errors": _stack([record.errors for record in records]),
            "metrics": _stack([record.metrics for record in records]),
        }
    }
    if pieces:  # runs that diverged at once leave no weights
        contents["arrays"] = {dtype: np.concatenate(each) for dtype, each in pieces.items()}
    with atomic(path) as scratch, _context():
        ocp.save_checkpointables(scratch, contents, custom_metadata={"runs": entries})


def read_records(path: Path) -> list[Record]:
    """The shard's scores, without reading its weights."""
    return _read(path)[1]


def read_snapshots(path: Path) -> list[Snapshot]:
    entries, records = _read(path)
    packed = {}
    if any(entry["weights"] or entry["state"] for entry in entries):
        packed = _load(path, "arrays")

    def unpack(index: Index) -> Arrays:
        return {
            name: packed[dtype][offset : offset + math.prod(shape)].reshape(shape)
            for name, (dtype, offset, shape) in index.items()
        }

    return [
        Snapshot(
            record,
            {int(evaluation): unpack(index) for evaluation, index in entry["weights"].items()},
            unpack(entry["state"]),
        )
        for entry, record in zip(entries, records, strict=True)
    ]


def _read(path: Path) -> tuple[list[Any], list[Record]]:
    with _context():
        entries = ocp.checkpointables_metadata(path).custom_metadata["runs"]
    scores = _load(path, "scores")
    return entries, [
        Record(
            Run(RunId(**entry["id"]), entry["hparams"]),
            entry["step"],
            entry["finished"],
            {split: stacked[position] for split, stacked in scores["errors"].items()},
            {split: stacked[position] for split, stacked in scores["metrics"].items()},
        )
        for position, entry in enumerate(entries)
    ]


def _load(path: Path, part: str) -> Any:
    with _context():
        return ocp.load_checkpointables(path, {part: None})[part]


def _stack(by_run: Sequence[Any]) -> Arrays:
    return {split: np.stack([each[split] for each in by_run]) for split in by_run[0]}


def _context() -> Any:
    context = ocp.Context()
    # With OCDBT, a checkpoint under a folder such as "runs [1]" saves but cannot be loaded.
    context.array.saving.use_ocdbt = False
    return context
