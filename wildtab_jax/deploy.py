"""The commands that put a trained predictor to use."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from wildtab_jax.config import IN_MEMORY, parse_reading
from wildtab_jax.data.reading.files import find_files
from wildtab_jax.data.reading.typed import Frame
from wildtab_jax.errors import UserError
from wildtab_jax.files import atomic, check_writable
from wildtab_jax.predict.choose import Wanted, latest_study, load_predictor, stored_config
from wildtab_jax.predict.files import predict_files
from wildtab_jax.predict.folder import DESCRIPTION, write_predictor
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.store.study import OUTPUTS, stored_folds


def predict(
    folder: Path,
    source: str,
    output: Path,
    wanted: Wanted,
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
        _describe(predictor),
        sep="\n",
    )


def export(
    workdir: Path,
    output: Path,
    wanted: Wanted,
    own: Mapping[str, Any],
    console: Console,
    refit: bool,
    data: str | Frame | None,
) -> Predictor:
    """`data` is the table to refit on, if it is not where the search found it."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"--output {output} already exists. Choose a new folder, or remove it.")
    if data is not None and not refit:
        raise UserError("--input is the table for --refit. Add that, or leave it out.")
    if refit and (workdir / DESCRIPTION).exists():
        raise UserError(f"--refit needs the workdir of the search, and {workdir} is an export.")
    predictor = load_predictor(workdir, wanted, own)
    check_writable(output.parent, "--output")
    if refit:
        predictor = _refit(workdir, predictor, own, data, console)
    with atomic(output.resolve()) as scratch:
        write_predictor(scratch, predictor)
    size = sum(file.stat().st_size for file in output.iterdir())
    console.print(f"Wrote {output}, of {size / 1e3:,.0f} kB.", _describe(predictor), sep="\n")
    return predictor


def _refit(
    workdir: Path,
    predictor: Predictor,
    own: Mapping[str, Any],
    data: str | Frame | None,
    console: Console,
) -> Predictor:
    # Predicting should not wait for the trainer to be imported.
    from wildtab_jax.data.load import load_whole
    from wildtab_jax.recommend.refit import refit

    config = stored_config(latest_study(workdir)[1], predictor, own)
    if data is None and config.data.path == IN_MEMORY:
        raise UserError(
            "This search was run on a DataFrame. Name its table with --input, or data=."
        )
    settings, frame = config.data, None if isinstance(data, str) else data
    if isinstance(data, str):
        settings = dataclasses.replace(settings, path=data)
    return refit(predictor, config, load_whole(settings, predictor.encodings, frame), console)


def _training_files(folder: Path) -> list[Path]:
    with contextlib.suppress(UserError):  # an export has none, and a table may have moved
        return find_files(str(latest_study(folder)[1].data["path"]))
    return []


def _describe(predictor: Predictor) -> str:
    metric = "accuracy" if predictor.classes else "mae"
    score = predictor.scores.get(f"test_out_{metric}", float("nan"))
    headline = f"The predictor is {predictor.name}, with test_out {metric} {score:.4g}."
    return " ".join([headline, *predictor.notes])
