"""`wildtab export`: a predictor as a small folder, trained again on every row if asked."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from wildtab_jax.commands.choose import (
    RunFilter,
    describe,
    latest_study,
    load_predictor,
    stored_config,
)
from wildtab_jax.config import IN_MEMORY
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.files import atomic, check_writable
from wildtab_jax.data.reading.typed import Frame
from wildtab_jax.predict.folder import DESCRIPTION, write_predictor
from wildtab_jax.predict.predictor import Predictor


def export(
    workdir: Path,
    output: Path,
    wanted: RunFilter,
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
    console.print(f"Wrote {output}, of {size / 1e3:,.0f} kB.", describe(predictor), sep="\n")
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
    from wildtab_jax.recipe.refit import refit

    config = stored_config(latest_study(workdir)[1], predictor, own)
    if data is None and config.data.path == IN_MEMORY:
        raise UserError(
            "This search was run on a DataFrame. Name its table with --input, or data=."
        )
    settings, frame = config.data, None if isinstance(data, str) else data
    if isinstance(data, str):
        settings = dataclasses.replace(settings, path=data)
    return refit(predictor, config, load_whole(settings, predictor.encodings, frame), console)
