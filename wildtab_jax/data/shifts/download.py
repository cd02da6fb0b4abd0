"""An archive, fetched once into the user's cache."""

import shutil
import sys
from pathlib import Path

import pooch
import requests
from filelock import FileLock

from wildtab_jax.data.shifts.published import LICENCE, Archive
from wildtab_jax.errors import UserError
from wildtab_jax.files import cache_folder

_RETRIES = 3


def download(archive: Archive) -> Path:
    """A file under the archive's own name has always passed its checksum."""
    path = cache_folder("downloads") / archive.file_name
    with FileLock(f"{path}.lock"):
        if path.exists():
            return path
        print(
            f"{archive.title}, by Malinin et al., is licensed under {LICENCE}.\n"
            f"Downloading it ({archive.size}) to {path.parent}",
            file=sys.stderr,
        )
        staging = Path(f"{path}.partial")
        shutil.rmtree(staging, ignore_errors=True)  # what a killed download left
        fetched = _fetch(archive, staging)
        # Checked here and not by pooch, which would fetch gigabytes again after a mismatch.
        checksum = pooch.file_hash(fetched)
        kept = path if checksum == archive.sha256 else path.with_name(f"rejected-{path.name}")
        fetched.replace(kept)
        staging.rmdir()
    if kept != path:
        raise UserError(
            f"The download from {archive.url} is not the published file.\n"
            f"  expected SHA-256 {archive.sha256}\n  received SHA-256 {checksum}\n"
            f"Try again, or use it as it is with --config.data.path={kept}"
        )
    return path


def _fetch(archive: Archive, folder: Path) -> Path:
    pooch.get_logger().setLevel("WARNING")
    name = archive.file_name
    fetcher = pooch.create(
        folder, "", registry={name: None}, urls={name: archive.url}, retry_if_failed=_RETRIES
    )
    try:
        downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=2**20)
        return Path(fetcher.fetch(name, downloader=downloader))
    except requests.RequestException as error:
        refused = error.response is not None
        cause = (
            f"HTTP {error.response.status_code}" if refused else "no connection, or a broken one"
        )
        raise UserError(
            f"Cannot download {archive.url} ({cause}).\n"
            f"Fetch it some other way, and pass --config.data.path=path/to/{name}"
        ) from error
