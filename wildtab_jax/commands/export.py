"""`wildtab export`: a predictor as a small folder, trained again on every row if asked."""

import importlib.util
from collections.abc import Mapping, Sequence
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
from wildtab_jax.config import IN_MEMORY, freeze
from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.core.files import atomic, check_new_folder
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.data.encoding.columns import Encoding, from_json
from wildtab_jax.data.encoding.inputs import Ignored
from wildtab_jax.data.reading.typed import Frame
from wildtab_jax.predict.folder import DESCRIPTION, write_predictor
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.store.study import Study

ONNX_FILE = "model.onnx"
_ONNX_MODULES = "onnx", "onnxruntime", "spox"


def export(
    model: Path | Predictor,
    output: Path,
    wanted: RunFilter,
    own: Mapping[str, Any],
    console: Console,
    refit: bool,
    data: str | Frame | None,
    onnx: bool = False,
) -> Predictor:
    """Writes a predictor to the new folder `output`, and returns it.

    Args:
        model: A predictor, or the folder of a search or an export.
        refit: Whether first to train it again on every row.
        data: The table to refit on, if it is not where the search found it.
        onnx: Whether to add `model.onnx`.
    """
    check_new_folder(output)
    if onnx and not all(map(importlib.util.find_spec, _ONNX_MODULES)):
        raise UserError('--onnx needs more packages. Install them with: pip install ".[onnx]"')
    if data is not None and not refit:
        raise UserError("--input is the table for --refit. Add that, or leave it out.")
    if isinstance(model, Predictor):
        if refit or wanted != RunFilter():
            raise UserError("To refit, or to choose among runs, give a workdir, not a predictor.")
        return _write(model, output, onnx, console)
    if refit and (model / DESCRIPTION).exists():
        raise UserError(f"--refit needs the workdir of the search, and {model} is an export.")
    predictor = load_predictor(model, wanted, own)
    if refit and predictor.recipe:
        predictor = _fit_again(latest_study(model)[1], data, output, console)
        if onnx:
            with atomic(output.resolve() / ONNX_FILE) as scratch:
                scratch.write_bytes(_as_onnx(predictor))
            _describe_onnx(predictor, output, console)
        return predictor
    if refit:
        if onnx and predictor.own:
            _as_onnx(predictor)  # it may have no translation, which is better known before training
        predictor = _refit(latest_study(model)[1], predictor, own, data, console)
    return _write(predictor, output, onnx, console)


def _write(predictor: Predictor, output: Path, onnx: bool, console: Console) -> Predictor:
    converted = _as_onnx(predictor) if onnx else None
    with atomic(output.resolve()) as scratch:
        write_predictor(scratch, predictor)
        if converted:
            (scratch / ONNX_FILE).write_bytes(converted)
    size = sum(file.stat().st_size for file in output.iterdir())
    console.print(f"Wrote {output}, of {size / 1e3:,.0f} kB.", describe(predictor), sep="\n")
    if onnx:
        _describe_onnx(predictor, output, console)
    return predictor


def _as_onnx(predictor: Predictor) -> bytes:
    from wildtab_jax.onnx.model import to_model
    from wildtab_jax.onnx.verify import verify

    content = to_model(predictor).SerializeToString()
    verify(content, predictor)
    return content


def _describe_onnx(predictor: Predictor, output: Path, console: Console) -> None:
    from wildtab_jax.onnx.model import describe_inputs

    console.print(f"\n{output / ONNX_FILE} needs only ONNX Runtime. Its inputs are:")
    for kind, names in describe_inputs(predictor).items():
        console.print(f"  {listing(names)}: {kind}")


def _fit_again(study: Study, data: str | Frame | None, output: Path, console: Console) -> Predictor:
    """Runs the recipe on every row. A column that the search ignored gets another chance."""
    # A plain export should not wait for the trainer to be imported.
    from wildtab_jax.commands.fit import fit_dataset
    from wildtab_jax.recipe.recommended import share_of_work

    whole = _whole(study, data, [from_json(each) for each in study.data.columns])
    share = share_of_work(study.settings["train.steps"])
    return fit_dataset(whole, study.config, output, console, share=share)


def _refit(
    study: Study,
    predictor: Predictor,
    own: Mapping[str, Any],
    data: str | Frame | None,
    console: Console,
) -> Predictor:
    from wildtab_jax.commands.diagnose import with_profile
    from wildtab_jax.sweep.refit import refit

    config = stored_config(study, predictor, own)
    whole = _whole(study, data, predictor.encodings)
    return with_profile(refit(predictor, config, whole, console), whole, study.config)


def _whole(
    study: Study, data: str | Frame | None, columns: Sequence[Encoding | Ignored]
) -> Dataset:
    from wildtab_jax.data.load import load_whole

    if data is None and study.data.path == IN_MEMORY:
        raise UserError(
            "This search was run on a DataFrame. Name its table with --input, or data=."
        )
    path, frame = (data, None) if isinstance(data, str) else (study.data.path, data)
    settings = freeze({"data": vars(study.config.data) | {"path": path}}).data
    return load_whole(settings, frame, columns)
