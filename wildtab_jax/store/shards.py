"""One Orbax checkpoint that holds the snapshots of many runs.

Orbax's cost grows with the number of checkpoints and leaves, far more than with their size. So a
shard packs its runs' scores into one array for each dtype, and their weights likewise.
"""

import math
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wildtab_jax.core.files import atomic
from wildtab_jax.core.records import Arrays, Record, Run, RunId, Snapshot
from wildtab_jax.store.orbax import ocp, quietly
from wildtab_jax.store.upgrade import name_metrics

# Where each array lies in the packed one of its dtype: name -> [dtype, offset, shape].
Index = dict[str, Any]
_SCORES = ("errors", "cells", "radii", "curves")


def write_shard(path: Path, snapshots: Sequence[Snapshot]) -> None:
    scores, arrays = _Packer(), _Packer()
    entries = [
        {
            "id": record.id._asdict(),
            "hparams": dict(record.run.hparams),
            "step": record.step,
            "finished": record.finished,
            "evaluations": record.evaluations,
            **{field: scores.add(getattr(record, field)) for field in _SCORES},
            "metric_names": list(next(iter(record.metrics.values()), ())),
            "metrics": scores.add(
                {
                    split: np.column_stack(list(each.values()))
                    for split, each in record.metrics.items()
                }
            ),
            "weights": {str(evaluation): arrays.add(each) for evaluation, each in weights.items()},
            "state": arrays.add(state),
        }
        for record, weights, state in snapshots
    ]
    # Runs that diverged at once leave no weights, and Orbax saves no empty tree.
    parts = {"scores": scores.packed(), "arrays": arrays.packed()}
    parts = {name: part for name, part in parts.items() if part}
    metadata = {"runs": entries, "checksums": {name: _checksum(parts[name]) for name in parts}}
    try:
        with quietly(), atomic(path) as scratch, _context():
            ocp.save_checkpointables(scratch, parts, custom_metadata=metadata)
    except (OSError, ValueError) as error:  # TensorStore raises the second for a full disk
        code = re.search(r"(?:os_error_code='|Errno )(\d+)", str(error))
        raise OSError(
            f"Cannot save to {path.parent}: {os.strerror(int(code[1])) if code else error}.\n"
            "Earlier saves are safe. Put that right, and run the same command to resume."
        ) from error


def read_records(path: Path) -> list[Record]:
    """The shard's scores, without reading its weights."""
    return _read(path)[1]


def read_snapshots(path: Path) -> list[Snapshot]:
    metadata, records = _read(path)
    entries, packed = metadata["runs"], _load(path, "arrays", metadata)
    return [
        Snapshot(
            record,
            {int(key): _unpack(packed, index) for key, index in entry["weights"].items()},
            _unpack(packed, entry["state"]),
        )
        for entry, record in zip(entries, records, strict=True)
    ]


class _Packer:
    def __init__(self) -> None:
        self._pieces: dict[str, list[np.ndarray]] = defaultdict(list)
        self._lengths: dict[str, int] = defaultdict(int)

    def add(self, arrays: Arrays) -> Index:
        index = {}
        for name, array in arrays.items():
            dtype = array.dtype.name
            index[name] = [dtype, self._lengths[dtype], array.shape]
            self._pieces[dtype].append(array.ravel())
            self._lengths[dtype] += array.size
        return index

    def packed(self) -> Arrays:
        return {dtype: np.concatenate(pieces) for dtype, pieces in self._pieces.items()}


def _unpack(packed: Arrays, index: Index) -> Arrays:
    return {
        name: packed[dtype][offset : offset + math.prod(shape)].reshape(shape)
        for name, (dtype, offset, shape) in index.items()
    }


def _read(path: Path) -> tuple[Any, list[Record]]:
    with quietly(), _context():
        metadata = ocp.checkpointables_metadata(path).custom_metadata
    packed = _load(path, "scores", metadata)
    return metadata, [
        Record(
            Run(RunId(**entry["id"]), entry["hparams"]),
            entry["step"],
            entry["finished"],
            evaluations=tuple(entry["evaluations"]),
            fold=0,
            metrics={
                split: name_metrics(each, entry.get("metric_names"))
                for split, each in _unpack(packed, entry["metrics"]).items()
            },
            **{field: _unpack(packed, entry.get(field, {})) for field in _SCORES},
        )
        for entry in metadata["runs"]
    ]


def _load(path: Path, part: str, metadata: Any) -> Arrays:
    if part not in metadata["checksums"]:
        return {}
    with quietly(), _context():
        packed = ocp.load_checkpointables(path, {part: None})[part]
    if _checksum(packed) != metadata["checksums"][part]:
        raise ValueError(f"{path} has changed since it was written")
    return packed


def _checksum(packed: Arrays) -> dict[str, int]:
    return {dtype: zlib.crc32(array.view(np.uint8).data) for dtype, array in packed.items()}


def _context() -> Any:
    context = ocp.Context()
    # With OCDBT, a checkpoint under a folder such as "runs [1]" saves but cannot be loaded.
    context.array.saving.use_ocdbt = False
    return context
