"""A workdir's runs, as a folder of shards that are only ever added and removed whole.

No shard is rewritten, so a crash loses only what was not yet saved, and several processes can
share a folder. Where shards overlap, the one that has taken a run furthest counts.
"""

import logging
import re
import time
import uuid
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import TypeVar

from wildtab_jax.core.files import flush_folder, folder_bytes, remove_abandoned, remove_folder
from wildtab_jax.core.records import Record, RunId, Snapshot
from wildtab_jax.store.shards import read_records, read_snapshots, write_shard

T = TypeVar("T")

_KINDS = {True: "finished", False: "running"}
# Each shard takes a fiftieth of a second to open, and is read whole for the sake of any one run.
_FEW_SHARDS, _MERGED_BYTES = 16, 2**27


class Checkpoints:
    def __init__(self, workdir: Path) -> None:
        self._folder = workdir.resolve() / "checkpoints"
        self._shards: dict[Path, list[Record]] = {}
        self._unreadable: set[Path] = set()

    def records(self) -> dict[RunId, Record]:
        """The furthest record of every run."""
        self._refresh()
        return {run: record for run, (record, _) in self._furthest().items()}

    def snapshots(self, runs: Container[RunId]) -> dict[RunId, Snapshot]:
        """The furthest snapshot of each of `runs` that has one."""
        self._refresh()
        homes = {run: path for run, (_, path) in self._furthest().items() if run in runs}
        found = {
            snapshot.id: snapshot
            for path in set(homes.values())
            for snapshot in self._read(read_snapshots, path)
            if homes.get(snapshot.id) == path
        }
        # If a shard could not be read, another may hold its runs.
        return found if len(found) == len(homes) else self.snapshots(runs)

    def save(self, snapshots: Sequence[Snapshot]) -> None:
        """Adds the snapshots, and then removes the shards that they leave with nothing to say."""
        self._folder.mkdir(parents=True, exist_ok=True)
        for finished, kind in _KINDS.items():
            # Kept apart, so that optimiser state leaves the disk once its runs have finished.
            if group := [each for each in snapshots if each.record.finished == finished]:
                self._add(kind, group)
        self._remove_superseded()

    def compact(self) -> None:
        """Merges the finished shards into a few, if they are many.

        A merged shard is on the disk before its parts are removed, so a kill loses nothing.
        """
        self._refresh()
        homes = {run: path for run, (_, path) in self._furthest().items()}
        finished = sorted({path for path in homes.values() if self._shards[path][0].finished})
        for parts in _mergeable(finished) if len(finished) > _FEW_SHARDS else ():
            snapshots = [
                snapshot
                for path in parts
                for snapshot in self._read(read_snapshots, path)
                if homes[snapshot.id] == path
            ]
            if snapshots:
                flush_folder(self._add(_KINDS[True], snapshots))
                self._remove_superseded()
        self._remove_superseded()  # what an earlier kill may have left

    def _add(self, kind: str, snapshots: Sequence[Snapshot]) -> Path:
        path = self._folder / f"{kind}-{time.time_ns():016x}{uuid.uuid4().hex[:16]}"
        write_shard(path, snapshots)
        self._shards[path] = [snapshot.record for snapshot in snapshots]
        return path

    def _remove_superseded(self) -> None:
        # Only among the shards already seen, so that many slices do not all read each other's.
        needed = {path for _, path in self._furthest().values()}
        for path in self._shards.keys() - needed:
            remove_folder(path)
            del self._shards[path]
        remove_abandoned(self._folder)

    def _refresh(self) -> None:
        # A shard that goes between listing and reading has a successor, which may be unlisted.
        while True:
            paths = {path for kind in _KINDS.values() for path in self._folder.glob(f"{kind}-*")}
            known, unreadable = self._shards, len(self._unreadable)
            read = {
                path: known.get(path) or self._read(read_records, path)
                for path in paths - self._unreadable
            }
            self._shards = {path: records for path, records in read.items() if records}
            if len(self._unreadable) == unreadable:
                return

    def _furthest(self) -> dict[RunId, tuple[Record, Path]]:
        # Every process breaks ties by name, so two never remove each other's copy of a run. The
        # later name wins, so a run that was trained again replaces its damaged copy.
        copies = [(record, path) for path, records in self._shards.items() for record in records]
        copies.sort(key=lambda copy: (copy[0].finished, copy[0].step, copy[1].name))
        return {record.id: (record, path) for record, path in copies}

    def _read(self, read: Callable[[Path], list[T]], path: Path) -> list[T]:
        try:
            return read(path)
        except Exception as error:  # Orbax raises many kinds
            if _is_out_of_memory(error):
                raise MemoryError(f"reading {path}") from error
            # It stays on the disk, in case the fault is a passing one.
            self._unreadable.add(path)
            self._shards.pop(path, None)
            if path.exists():  # otherwise another process has just superseded it
                logging.getLogger(__name__).warning(
                    "Cannot read %s. A search will train its runs again.", path
                )
            return []


def _mergeable(shards: Sequence[Path]) -> list[list[Path]]:
    """Groups of several shards that are small enough together."""
    groups: list[list[Path]] = []
    room = 0
    for path in shards:
        size = folder_bytes(path)
        if size > room or not groups:
            groups.append([])
            room = _MERGED_BYTES
        groups[-1].append(path)
        room -= size
    return [group for group in groups if len(group) > 1]


def _is_out_of_memory(error: BaseException | None) -> bool:
    """That says nothing of the shard. Orbax may have wrapped it in another error."""
    if error is None:
        return False
    said = re.search("RESOURCE_EXHAUSTED|Cannot allocate memory|bad_alloc", str(error))
    return isinstance(error, MemoryError) or bool(said) or _is_out_of_memory(error.__cause__)
