"""Writes that a crash cannot leave half done."""

import contextlib
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

_SCRATCH_PREFIX = ".partial-"
_ABANDONED_SECONDS = 3600


@contextlib.contextmanager
def atomic(destination: Path) -> Iterator[Path]:
    """Yields a private path at which to build a file or folder, then renames it into place."""
    scratch = _scratch_beside(destination)
    scratch.mkdir()
    try:
        yield scratch / destination.name
        (scratch / destination.name).replace(destination)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_folder(folder: Path) -> None:
    """Removes a folder so that no reader sees part of it. Another process may get there first."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(_scratch_beside(folder)))


def remove_abandoned(folder: Path) -> None:
    """Removes what killed writers left behind. A recent one may still be alive, and is spared."""
    for scratch in folder.glob(f"{_SCRATCH_PREFIX}*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                remove_folder(scratch)


def _scratch_beside(path: Path) -> Path:
    return path.with_name(_SCRATCH_PREFIX + uuid.uuid4().hex)
