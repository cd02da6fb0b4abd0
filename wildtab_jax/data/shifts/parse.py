"""The CSV files of an archive or folder, parsed once into Parquet in the user's cache."""

import contextlib
import csv
import functools
import hashlib
import json
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.core.files import cached, user_path
from wildtab_jax.data.shifts.download import download, sha256
from wildtab_jax.data.shifts.published import PUBLISHED, Member, Published

_BLOCK_BYTES = 2**25
_CHECKS = 2  # raised when they grow stricter, so that a user's cached files are checked again
_DAMAGE = (pa.ArrowException, tarfile.TarError, zipfile.BadZipFile, zlib.error, csv.Error, EOFError)
_DUMMY_ROWS = 2  # in Weather's train file, which its published row count may or may not include

Opener = Callable[[], Any]


class Parsed(NamedTuple):
    """A data set's files in the cache.

    Attributes:
        rows: Of each file, in name order.
        caveat: Empty if the files are the published ones.
    """

    folder: Path
    columns: list[str]
    rows: dict[str, int]
    caveat: str

    def read(self, column: str) -> pd.Series:
        """One column of all the files, end to end."""
        chunks = []
        for name in self.rows:
            with pq.ParquetFile(self.folder / f"{name}.parquet") as file:
                chunks.append(file.read([column]))
        return pa.concat_tables(chunks).to_pandas()[column]

    def files(self) -> pd.Categorical:
        """The file that each row comes from."""
        return pd.Categorical(list(self.rows)).repeat(np.array(list(self.rows.values())))


def parse(name: str, path: str | None) -> Parsed:
    """The files at `path`, or else the published ones."""
    published = PUBLISHED[name]
    source = user_path(path).resolve() if path else None
    if source and not source.exists():
        raise UserError(f"data.path {path!r} does not exist.")
    identity: object = published.archive.sha256
    if source:
        files = sorted(source.rglob("*.csv")) if source.is_dir() else [source]
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        identity = [_CHECKS, stamps]

    def build(folder: Path) -> None:
        archive = source or download(published.archive)
        with _naming(f"{archive} as {published.archive.title}"):
            summary = _convert(archive, published, folder, verified=source is None)
        (folder / "summary.json").write_text(json.dumps(summary))

    folder = cached(f"{name}-parsed", identity, build)
    return Parsed(folder, **json.loads((folder / "summary.json").read_text()))


def _convert(source: Path, published: Published, folder: Path, verified: bool) -> dict[str, Any]:
    print(f"Parsing {source}. This is done once.", file=sys.stderr)
    rows, checksums = {}, {}
    with _openers(source) as openers:
        found = {name: _find(member, openers, source) for name, member in published.members.items()}
        headers = {}
        for path in found.values():
            with _naming(f"{path} in {source}"), openers[path]() as stream:
                headers[path] = next(csv.reader([stream.readline().decode("utf-8-sig").strip()]))
        columns = _columns(headers, published, source)
        for name, path in found.items():
            with _naming(f"{path} in {source}"), openers[path]() as stream:
                stream.readline()
                rows[name] = _write_parquet(stream, headers[path], folder / f"{name}.parquet")
            if published.members[name].sha256:
                with openers[path]() as stream:
                    checksums[name] = hashlib.file_digest(stream, "sha256").hexdigest()

    verified = verified or (source.is_file() and sha256(source) == published.archive.sha256)
    caveat = "" if verified else _caveat(published, rows, checksums, source)
    return {"columns": columns, "rows": rows, "caveat": caveat}


@contextlib.contextmanager
def _naming(file: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, UnicodeError, OSError) as error:
        raise UserError(f"Cannot parse {file}: {error}") from error


def _columns(headers: dict[str, list[str]], published: Published, source: Path) -> list[str]:
    """The columns to be used, which every file must hold once."""
    seen = [name for header in headers.values() for name in header if published.rest_are_inputs]
    columns = list(dict.fromkeys([*seen, *published.columns]))
    faults = []
    for path, header in headers.items():
        if absent := [name for name in columns if name not in header]:
            faults.append(f"{path} in {source} lacks the columns {listing(absent, 5)}.")
        if repeated := [name for name in columns if header.count(name) > 1]:
            faults.append(f"{path} in {source} repeats the columns {listing(repeated, 5)}.")
    if faults:
        raise UserError("\n".join(faults))
    return columns


def _caveat(
    published: Published, rows: dict[str, int], checksums: dict[str, str], source: Path
) -> str:
    differing = [
        member.ending
        for name, member in published.members.items()
        if checksums.get(name) != member.sha256 or not 0 <= rows[name] - member.rows <= _DUMMY_ROWS
    ]
    if differing:
        return f"These files differ from the published ones: {', '.join(differing)}."
    if checksums:
        return ""
    if source.is_file():
        return "This archive differs from the published one, though its row counts match."
    return "These files may differ from the published ones: only their row counts can be checked."


def _write_parquet(stream: IO[bytes], header: list[str], path: Path) -> int:
    types = {name: pa.string() if name == "climate" else pa.float64() for name in header}
    reader = pyarrow.csv.open_csv(
        stream,
        pyarrow.csv.ReadOptions(column_names=header, block_size=_BLOCK_BYTES),
        convert_options=pyarrow.csv.ConvertOptions(column_types=types),
    )
    rows = 0
    with pq.ParquetWriter(
        path, reader.schema, use_dictionary=["climate"], write_statistics=False
    ) as writer:
        for batch in reader:
            writer.write_batch(batch)
            rows += batch.num_rows
    return rows


@contextlib.contextmanager
def _openers(source: Path) -> Iterator[dict[str, Opener]]:
    """A way to open each file within, by its path. Nothing is ever extracted."""
    if source.is_dir():
        yield {
            file.as_posix(): functools.partial(file.open, "rb") for file in source.rglob("*.csv")
        }
    elif zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as zipped:
            yield {name: functools.partial(zipped.open, name) for name in zipped.namelist()}
    elif tarfile.is_tarfile(source):
        with tarfile.open(source) as tar:
            yield {
                each.name: functools.partial(tar.extractfile, each) for each in tar if each.isfile()
            }
    else:
        raise UserError(
            f"data.path must be the published archive or its folder, and {source} is neither."
        )


def _find(member: Member, openers: dict[str, Opener], source: Path) -> str:
    matches = [path for path in openers if f"/{path}".endswith(f"/{member.ending}")]
    if len(matches) != 1:
        raise UserError(f"{source} should hold one {member.ending}, and holds {len(matches)}.")
    return matches[0]
