"""`wildtab check`: whether a model still suits new rows."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
from rich.console import Console

from wildtab_jax.analysis.shift.alarm import judge
from wildtab_jax.analysis.shift.inputs import inputs_of
from wildtab_jax.analysis.shift.reliance import importance, made_up_donors
from wildtab_jax.analysis.shift.rows import Scoring
from wildtab_jax.analysis.shift.tally import Piece, Tally
from wildtab_jax.commands.choose import RunFilter, latest_study, load_predictor
from wildtab_jax.commands.new_rows import Reader
from wildtab_jax.commands.profile import best_profile
from wildtab_jax.config import Data, parse_reading
from wildtab_jax.config.schema import overlay
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.files import atomic, check_writable
from wildtab_jax.data.reading.column import File
from wildtab_jax.data.reading.files import describe_skipped, find_files, naming, open_file
from wildtab_jax.data.reading.names import column_key, find_column
from wildtab_jax.data.reading.typed import Frame, open_frame
from wildtab_jax.predict.folder import DESCRIPTION
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.predict.writing import table_writer
from wildtab_jax.report.check import Check, check_page, print_check
from wildtab_jax.store.profile import Profile

REFIT = 3  # the exit code that goes with that verdict
_PAGE, _TABLES = "report.html", ("inputs.csv", "sources.csv")
_SOURCE = "data.source"


def check(
    model: Path | Predictor,
    rows: str | Frame,
    output: Path | None,
    wanted: RunFilter,
    own: Mapping[str, Any],
    overrides: Mapping[str, Any],
    console: Console,
) -> Check:
    """Prints what it finds, and with an `output` folder writes a page and two tables there.

    Args:
        rows: A table, or the path of its files.
        overrides: How the rows are read, and `data.source` for a model that does not know it.
    """
    reading = parse_reading({name: each for name, each in overrides.items() if name != _SOURCE})
    files = find_files(rows, "--input") if isinstance(rows, str) else []
    if output:
        _check_output(output, files)
    predictor = model if isinstance(model, Predictor) else load_predictor(model, wanted, own)
    is_workdir = isinstance(model, Path) and not (model / DESCRIPTION).exists()
    study = latest_study(model)[1] if isinstance(model, Path) and is_workdir else None
    profile = _with_source(best_profile(predictor, study), overrides.get(_SOURCE))
    trained = Data(**overlay({}, profile.settings)["data"])
    given = Data(**{"encoding": predictor.reading["encoding"], **reading})
    reader, notes = Reader(predictor, profile, trained, given), list[str]()

    def pieces() -> Iterator[Piece]:
        for path in files or [Path("the DataFrame")]:
            skipped: Counter[str] = Counter()
            with naming(path, given):
                file = (
                    open_file(path, predictor.inputs, given, is_new=True)
                    if isinstance(rows, str)
                    else open_frame(rows)
                )
                if _SOURCE in overrides:
                    _require_source(file, str(overrides[_SOURCE]))
                yield from reader.pieces(file, skipped)
            notes.extend(describe_skipped(path, skipped))

    inputs = inputs_of(predictor.encodings)
    tally = Tally(profile, inputs, Scoring.by(predictor.metric, profile.rarest))
    for piece in pieces():
        tally.add(piece)
        if not profile.importance:
            donors = made_up_donors(inputs, predictor.width)
            shares = importance(predictor.outputs, inputs, piece.inputs, donors)
            profile = dataclasses.replace(profile, importance=shares)
    if not tally.rows:
        raise UserError(f"{rows if files else 'The DataFrame'} has a header, but no rows.")

    result = Check(judge(tally, profile), predictor.target, [*notes, *reader.notes])
    if output:
        _write(result, output)
    print_check(console, result, output and output / _PAGE)
    return result


def _with_source(profile: Profile, source: Any) -> Profile:
    if source is None:
        return profile
    if stored := profile.settings.get(_SOURCE):
        if column_key(stored) == column_key(str(source)):
            return profile
        raise UserError(f"This model's sources are in {stored!r}. Leave out {_SOURCE}.")
    return dataclasses.replace(profile, settings={**profile.settings, _SOURCE: str(source)})


def _require_source(file: File, name: str) -> None:
    for cells in itertools.islice(file.pieces(Counter()), 1):
        find_column(_SOURCE, name, cells.column_names)


def _check_output(output: Path, files: list[Path]) -> None:
    if output.exists() and not output.is_dir():
        raise UserError(f"--output {output} is a file. Name a folder, for a page and two tables.")
    if any(output.resolve() / name == each.resolve() for each in files for name in _TABLES):
        raise UserError(
            f"--output {output} holds the input, which it would replace. Choose another."
        )
    present = [name for name in (_PAGE, *_TABLES) if (output / name).exists()]
    if present and not _is_ours(output / _TABLES[0]):
        raise UserError(f"--output {output} has a {present[0]} of another kind. Choose another.")


def _is_ours(inputs: Path) -> bool:
    if not inputs.is_file():
        return False
    with inputs.open("rb") as file:
        return file.read(100).startswith(b"input,shift,importance")


def _write(result: Check, output: Path) -> None:
    check_writable(output, "--output")
    for name, table in zip(_TABLES, (result.inputs, result.sources), strict=True):
        with atomic(output / name) as path, table_writer(path) as write:
            write(pa.Table.from_pandas(table.reset_index(), preserve_index=False), path)
    with atomic(output / _PAGE) as path:
        path.write_text(check_page(result), encoding="utf-8", errors="replace")
