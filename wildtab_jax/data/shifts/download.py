"""An archive, fetched once into the user's cache."""

import contextlib
import hashlib
import re
import shutil
import sys
from pathlib import Path
from time import sleep

import requests
import urllib3
from filelock import FileLock
from tqdm import tqdm

from wildtab_jax import __version__
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.files import cache_folder
from wildtab_jax.data.shifts.published import LICENCE, Archive

# Zenodo turns away the default agent. A range counts encoded bytes, so we ask for no encoding.
_HEADERS = {"User-Agent": f"wildtab_jax/{__version__}", "Accept-Encoding": "identity"}
_RETRIES = 5  # in a row that get no further
_STALL_SECONDS, _LONGEST_WAIT_SECONDS = 60, 600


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
        try:
            staging.mkdir(exist_ok=True)
            # Whatever its name, since earlier versions chose one at random.
            partial = next(staging.iterdir(), staging / path.name)
            partial.touch()
            resumed, checksum = _fetch(archive, partial), sha256(partial)
            if resumed and checksum != archive.sha256:  # it may have changed between the pieces
                print(f"The pieces of {path.name} do not fit. Starting again.", file=sys.stderr)
                partial.write_bytes(b"")
                _fetch(archive, partial)
                checksum = sha256(partial)
        except OSError as error:
            raise UserError(
                f"Cannot write {path}: {error.strerror}.\n"
                "Make room and run again to resume, or set WILDTAB_CACHE to another folder."
            ) from error
        kept = path if checksum == archive.sha256 else path.with_name(f"rejected-{path.name}")
        partial.replace(kept)
        shutil.rmtree(staging)
    if kept != path:
        raise UserError(
            f"The download from {archive.url} is not the published file.\n"
            f"  expected SHA-256 {archive.sha256}\n  received SHA-256 {checksum}\n"
            f"Try again, or use it as it is with --config.data.path={kept}"
        )
    return path


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _fetch(archive: Archive, partial: Path) -> bool:
    """Completes `partial`, and says whether it was put together from several answers."""
    failures = furthest = 0
    while True:
        held, asked, cause, lasting = partial.stat().st_size, "", "an incomplete answer", False
        furthest = max(furthest, held)
        headers = _HEADERS | ({"Range": f"bytes={held}-"} if held else {})
        try:
            with requests.get(
                archive.url, headers=headers, stream=True, timeout=_STALL_SECONDS
            ) as response:
                status, asked = response.status_code, response.headers.get("Retry-After", "")
                if held and status == 416:  # nothing is left, and the checksum judges what we hold
                    return True
                if status not in (200, 206):
                    cause, lasting = f"HTTP {status}", status < 500 and status not in (408, 429)
                elif held and "text/html" in response.headers.get("Content-Type", ""):
                    cause = "a web page in its place"  # which must not replace what we hold
                elif _receive(response, partial, archive):
                    return status == 206
        except (requests.RequestException, urllib3.exceptions.HTTPError):
            cause = "no connection, or a broken one"

        # Against the furthest yet, or a server that always starts over would be tried for ever.
        failures = 0 if partial.stat().st_size > furthest else failures + 1
        wait: float = 2**failures - 1
        with contextlib.suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
            wait = max(wait, urllib3.Retry().parse_retry_after(asked))
        cause += f", Retry-After: {asked}" if asked else ""
        if failures > _RETRIES or wait > _LONGEST_WAIT_SECONDS or (lasting and not asked):
            raise UserError(
                f"Cannot download {archive.url} ({cause}).\nRun again later to resume, or fetch it "
                f"some other way and pass --config.data.path=path/to/{archive.file_name}"
            )
        print(f"{archive.file_name}: {cause}. Trying again in {wait:.0f} s.", file=sys.stderr)
        sleep(wait)


def _receive(response: requests.Response, partial: Path, archive: Archive) -> bool:
    """Writes the body where it belongs in `partial`, and says whether the file is now whole."""
    held, encoded = partial.stat().st_size, response.headers.get("Content-Encoding", "identity")
    start, total = 0, response.raw.length_remaining if encoded == "identity" else None
    if response.status_code == 206:
        span = re.match(r"bytes (\d+)-\d+/(\d*)", response.headers.get("Content-Range", ""))
        if not span or int(span[1]) > held or encoded != "identity":
            partial.write_bytes(b"")  # so that the next request is for the whole file
            return False
        start, total = int(span[1]), int(span[2]) if span[2] else None
    bar = tqdm(initial=start, total=total, unit="B", unit_scale=True, disable=None)
    with bar, partial.open("ab") as file:
        file.truncate(start)
        # Unlike `iter_content`, this hands over the bytes that came just before a break.
        while chunk := response.raw.read1(2**20, decode_content=True):
            bar.update(file.write(chunk))
    size = partial.stat().st_size
    # With no stated length a break looks like the end, so we ask until nothing more comes.
    return size >= total if total else size == held or sha256(partial) == archive.sha256
