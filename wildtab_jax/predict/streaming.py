"""From files of rows to a file of the same rows with predictions, a piece at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.files import atomic
from wildtab_jax.core.threads import made_ahead
from wildtab_jax.data.reading.files import describe_skipped, find_files, naming, open_file
from wildtab_jax.data.reading.names import column_key
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.predict.writing import check_output, table_writer


class Written(NamedTuple):
    rows: int
    out_of_range: int
    notes: list[str]


def predict_files(
    predictor: Predictor, source: str, output: Path, reading: Mapping[str, Any], overwrite: bool
) -> Written:
    """Writes the rows of `source` to `output` with their predictions, and says what it wrote.

    Args:
        source: A file, a folder or a glob.
        reading: Fields of `Data` that override how the training table was read.
        overwrite: Whether `output` may replace a file that predict did not write.
    """
    files = find_files(source, "--input")
    settings = Data(**{"encoding": predictor.reading["encoding"], **reading})
    check_output(output, files, overwrite)
    rows, flagged, notes, absent = 0, 0, [], set[str]()

    def pieces(path: Path) -> Iterator[tuple[pa.Table, dict[str, np.ndarray]]]:
        skipped: Counter[str] = Counter()
        with naming(path, settings):
            file = open_file(path, predictor.inputs, settings, is_new=True)
            # One thread reads, others predict, and one more writes.
            ahead = file._replace(pieces=lambda counts: made_ahead(file.pieces(counts)))
            yield from predictor.predict_pieces(ahead, settings, skipped)
        notes.extend(describe_skipped(path, skipped))

    with atomic(output) as scratch, table_writer(scratch) as write, ThreadPoolExecutor(1) as pool:
        writing: Future | None = None
        for path in files:
            for table, added in pieces(path):
                for name, values in added.items():
                    table = table.append_column(name, pa.array(values))
                present = set(map(column_key, table.column_names))
                absent.update(name for name in predictor.inputs if column_key(name) not in present)
                rows, flagged = rows + len(table), flagged + int([*added.values()][-2].sum())
                if writing:
                    writing.result()
                writing = pool.submit(write, table, path)
        if writing is None:
            raise UserError(f"{source} has a header, but no rows.")
        writing.result()
    sources = {each.column for each in predictor.encodings if getattr(each, "is_source", False)}
    for name in sorted(absent):
        taken = "from a new source" if name in sources else "from a little after training"
        notes.append(f"The input has no {name!r}, so its rows are taken to be {taken}.")
    return Written(rows, flagged, notes)
