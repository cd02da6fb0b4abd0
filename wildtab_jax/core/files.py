"""Writes that a crash cannot leave half done, and the user's cache."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs
from filelock import FileLock

from wildtab_jax import __version__
from wildtab_jax.core.errors import UserError

_SCRATCH_PREFIX = ".partial-"
_ABANDONED_SECONDS = 3600


@contextlib.contextmanager
def atomic(destination: Path) -> Iterator[Path]:
    """Yields a private path at which to build a file or folder, then renames it into place.

    What it replaces keeps its permissions.
    """
    scratch = _scratch_beside(destination)
    scratch.mkdir(mode=0o700)
    try:
        yield scratch / destination.name
        with contextlib.suppress(FileNotFoundError, PermissionError):
            shutil.copymode(destination, scratch / destination.name)
            if os.name == "posix":
                os.chown(scratch / destination.name, -1, destination.stat().st_gid)
        (scratch / destination.name).replace(destination)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_folder(folder: Path) -> None:
    """Removes a folder so that no reader sees part of it. Another process may get there first."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(_scratch_beside(folder)))


def flush_folder(folder: Path) -> None:
    """Returns once the folder's files would outlast a power cut, or another process removes it."""
    with contextlib.suppress(FileNotFoundError):
        for path in filter(Path.is_file, folder.rglob("*")):
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def folder_bytes(folder: Path) -> int:
    """The size of its files, or 0 if another process removes it meanwhile."""
    with contextlib.suppress(FileNotFoundError):
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return 0


def remove_abandoned(folder: Path) -> None:
    """Removes what killed writers left behind. A recent one may still be alive, and is spared."""
    for scratch in folder.glob(f"{_SCRATCH_PREFIX}*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                remove_folder(scratch)


def check_writable(folder: Path, flag: str = "--workdir") -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder}: {error.strerror}. Choose another {flag}."
        ) from error


def user_path(typed: str | os.PathLike[str]) -> Path:
    """Unlike `Path.expanduser`, this leaves alone a `~name` that is no user's."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111


def cache_folder(name: str) -> Path:
    """A private folder under `WILDTAB_CACHE`, or under the system's place for a user's caches."""
    root = os.environ.get("WILDTAB_CACHE") or platformdirs.user_cache_path("wildtab_jax")
    folder = user_path(root) / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def cached(name: str, identity: object, build: Callable[[Path], None]) -> Path:
    """A folder that `build` fills once for each JSON `identity`, however many jobs ask at once."""
    digest = hashlib.sha256(json.dumps([__version__, identity]).encode()).hexdigest()
    folder = cache_folder("data") / f"{name}-{digest[:16]}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            remove_abandoned(folder.parent)
            with atomic(folder) as scratch:
                scratch.mkdir()
                build(scratch)
    return folder


def _scratch_beside(path: Path) -> Path:
    return path.with_name(_SCRATCH_PREFIX + uuid.uuid4().hex)


def check_new_folder(output: Path) -> None:
    """Refuses an --output that holds anything, or that cannot be made."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"--output {output} already exists. Choose a new folder, or remove it.")
    check_writable(output.parent, "--output")
