"""Writes that a crash cannot leave half done."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

SCRATCH_PREFIX = ".partial-"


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


def _scratch_beside(path: Path) -> Path:
    return path.with_name(SCRATCH_PREFIX + uuid.uuid4().hex)
