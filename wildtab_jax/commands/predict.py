"""`wildtab predict`: from a file of rows to the same rows with predictions."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from wildtab_jax.commands.choose import (
    RunFilter,
    describe,
    latest_study,
    load_predictor,
)
from wildtab_jax.config import parse_reading
from wildtab_jax.core.errors import UserError
from wildtab_jax.data.reading.files import find_files
from wildtab_jax.predict.streaming import predict_files
from wildtab_jax.store.study import OUTPUTS, stored_folds


def predict(
    folder: Path,
    source: str,
    output: Path,
    wanted: RunFilter,
    own: Mapping[str, Any],
    overrides: Mapping[str, Any],
    console: Console,
    overwrite: bool,
) -> None:
    reading = parse_reading(overrides)
    if output.exists() and output.name in OUTPUTS and stored_folds(output.parent):
        raise UserError(f"--output {output} belongs to a workdir. Choose another.")
    predictor = load_predictor(folder, wanted, own)
    if output.exists() and any(map(output.samefile, _training_files(folder))):
        raise UserError(
            f"--output {output} is the table that the search trained on. Choose another."
        )
    written = predict_files(predictor, source, output, reading, overwrite)
    console.print(
        *written.notes,
        f"Wrote {written.rows:,} rows to {output}; {written.out_of_range:,} are out_of_range.",
        describe(predictor),
        sep="\n",
    )


def _training_files(folder: Path) -> list[Path]:
    with contextlib.suppress(UserError):  # an export has none, and a table may have moved
        return find_files(str(latest_study(folder)[1].data.path))
    return []
