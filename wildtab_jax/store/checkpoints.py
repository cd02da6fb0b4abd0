"""A workdir's runs, as a folder of shards that are only ever added and removed whole.

No shard is rewritten, so a crash loses only what was not yet saved, and several processes can
share a folder. Where shards overlap, the one that has taken a run furthest counts.
"""

import time
import uuid
from collections.abc import Collection, Sequence
from pathlib import Path

from wildtab_jax.files import SCRATCH_PREFIX, remove_folder
from wildtab_jax.records import Record, RunId, Snapshot
from wildtab_jax.store.shards import read_records, read_snapshots, write_shard

_KINDS = {True: "finished", False: "running"}
_ABANDONED_SECONDS = 3600


class Checkpoints:
    def __init__(self, workdir: Path) -> None:
        self._folder = workdir.resolve() / "checkpoints"
        self._shards: dict[Path, list[Record]] = {}

    def records(self) -> dict[RunId, Record]:
        """The furthest record of every run."""
        return {run: record for run, (record, _) in self._furthest().items()}

    def snapshots(self, runs: Collection[RunId]) -> dict[RunId, Snapshot]:
        """The furthest snapshot of each of `runs` that has one."""
        homes = {run: path for run, (_, path) in self._furthest().items() if run in runs}
        return {
            snapshot.record.run.id: snapshot
            for path in set(homes.values())
            for snapshot in read_snapshots(path)
            if homes.get(snapshot.record.run.id) == path
        }

    def save(self, snapshots: Sequence[Snapshot]) -> None:
        """Adds the snapshots, and then removes the shards that they leave with nothing to say."""
        self._folder.mkdir(parents=True, exist_ok=True)
        for finished, kind in _KINDS.items():
            # Kept apart, so that optimiser state leaves the disk once its runs have finished.
            if group := [each for each in snapshots if each.record.finished == finished]:
                path = self._folder / f"{kind}-{uuid.uuid4().hex}"
                write_shard(path, group)
                self._shards[path] = [snapshot.record for snapshot in group]
        self.prune()

    def prune(self) -> None:
        needed = {path for _, path in self._furthest().values()}
        for path in self._shards.keys() - needed:
            remove_folder(path)
        for path in self._folder.glob(f"{SCRATCH_PREFIX}*"):
            # A recent one may be another process's save in progress.
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                remove_folder(path)

    def _furthest(self) -> dict[RunId, tuple[Record, Path]]:
        paths = [path for kind in _KINDS.values() for path in self._folder.glob(f"{kind}-*")]
        self._shards = {path: self._shards.get(path) or read_records(path) for path in paths}
        # Every process breaks ties alike, so two never remove each other's copy of a run.
        copies = [(record, path) for path in sorted(paths) for record in self._shards[path]]
        copies.sort(key=lambda copy: (copy[0].finished, copy[0].step))
        return {record.run.id: (record, path) for record, path in copies}
