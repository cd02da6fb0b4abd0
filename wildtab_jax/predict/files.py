"""From files of rows to a file of the same rows with predictions, a piece at a time."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from wildtab_jax.config import Data
from wildtab_jax.data.reading.files import find_files, naming
from wildtab_jax.data.reading.formats import read_pieces
from wildtab_jax.errors import UserError
from wildtab_jax.files import atomic
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.predict.writing import check_output, table_writer


class Written(NamedTuple):
    rows: int
    out_of_range: int
    notes: list[str]


def predict_files(
    predictor: Predictor, source: str, output: Path, reading: Mapping[str, Any]
) -> Written:
    """`reading` overrides how the training table was read."""
    files = find_files(source, "--input")
    settings = Data(**{"encoding": predictor.reading["encoding"], **reading})
    check_output(output, files)
    rows, flagged, notes = 0, 0, []
    with atomic(output) as scratch, table_writer(scratch) as write, ThreadPoolExecutor(1) as pool:
        writing: Future | None = None
        for file in files:
            pieces = read_pieces(file, predictor.inputs, settings)
            while True:
                with naming(file, settings):
                    if (piece := next(pieces, None)) is None:
                        break
                    sheet, table = piece
                    added = predictor.added_columns(sheet, settings.decimal)
                for name, values in added.items():
                    table = table.append_column(name, pa.array(values))
                rows, flagged = rows + len(table), flagged + int(added["out_of_range"].sum())
                notes += [f"{file.name}: {note}" for note in sheet.notes]
                if writing:
                    writing.result()
                if len(table):
                    writing = pool.submit(write, table, file)
        if writing is None:
            raise UserError(f"{source} has a header, but no rows.")
        writing.result()
    return Written(rows, flagged, notes)
