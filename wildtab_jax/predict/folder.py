"""An export: a predictor as JSON and plain arrays. docs/workdir.md describes the format."""

import dataclasses
import hashlib
import json
import zipfile
import zlib
from pathlib import Path

import flax
import numpy as np

from wildtab_jax import __version__, config
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.families import REGISTRY
from wildtab_jax.core.plain import from_plain
from wildtab_jax.core.records import Run, RunId
from wildtab_jax.core.target import Target
from wildtab_jax.data.encoding.columns import from_json, to_json
from wildtab_jax.predict.calibration import Calibration
from wildtab_jax.predict.members import Member
from wildtab_jax.predict.own_models import probe_outputs
from wildtab_jax.predict.predictor import Predictor, Radius
from wildtab_jax.store.profile import read_profile, write_profile
from wildtab_jax.store.upgrade import upgrade_export

FORMAT = 2
DESCRIPTION, _WEIGHTS = "predictor.json", "weights.npz"
_PLAIN = ("name", "notes", "metric", "estimates", "scores", "recipe", "offset", "reading")


def write_predictor(folder: Path, predictor: Predictor) -> None:
    members = predictor.members
    content = {
        "format": FORMAT,
        "written_by": f"wildtab_jax {__version__}",
        **{name: getattr(predictor, name) for name in _PLAIN},
        "radius": predictor.radius and predictor.radius._asdict(),
        "calibration": predictor.calibration and dataclasses.asdict(predictor.calibration),
        "target": dataclasses.asdict(predictor.target),
        "witness": probe_outputs(predictor),
        "encodings": [to_json(each) for each in predictor.encodings],
        "members": [
            {
                "id": run.id._asdict(),
                "hparams": dict(run.hparams),
                "step": step,
                "share": share,
                "model": vars(model),
                "known": known,
            }
            for run, step, share, _, model, known in members
        ],
    }
    arrays = {
        f"{index}/{name}": array
        for index, member in enumerate(members)
        for name, array in member.weights.items()
    }
    folder.mkdir()
    np.savez_compressed(folder / _WEIGHTS, allow_pickle=False, **arrays)
    content["weights_sha256"] = _digest(folder / _WEIGHTS)
    (folder / DESCRIPTION).write_text(json.dumps(content, indent=1), encoding="utf-8")
    if predictor.profile:
        write_profile(folder, predictor.profile)


def read_predictor(folder: Path) -> Predictor:
    try:
        content = upgrade_export(json.loads((folder / DESCRIPTION).read_text(encoding="utf-8")))
        if content["format"] > FORMAT:
            raise UserError(
                f"{folder} has format {content['format']}, and this version of wildtab_jax reads "
                f"up to {FORMAT}. Upgrade wildtab_jax to open it."
            )
        if content["weights_sha256"] not in (None, _digest(folder / _WEIGHTS)):
            raise ValueError("these are another predictor's weights")
        weights: list[dict] = [{} for _ in content["members"]]
        with np.load(folder / _WEIGHTS, allow_pickle=False) as arrays:
            for key in arrays:
                index, _, name = key.partition("/")
                weights[int(index)][name] = arrays[key]
        members = [
            Member(
                Run(RunId(**each["id"]), each["hparams"]),
                each["step"],
                each["share"],
                own,
                config.Model(**each["model"]),
                each["known"],
            )
            for each, own in zip(content["members"], weights, strict=True)
        ]
        predictor = Predictor(
            **{name: content[name] for name in (*_PLAIN, "witness")},
            radius=content["radius"] and Radius(**content["radius"]),
            calibration=from_plain(Calibration, content["calibration"]),
            target=Target(**content["target"]),
            encodings=[from_json(each) for each in content["encodings"]],
            members=members,
            profile=read_profile(folder),
        )
        if not content["weights_sha256"] and members[0].model.name in REGISTRY:
            # With no checksum, only a trial shows that the weights fit.
            predictor.outputs(np.zeros((1, predictor.width), np.float32))
        return predictor
    except (
        FileNotFoundError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        zipfile.BadZipFile,
        zlib.error,
        flax.errors.FlaxError,
    ) as error:
        raise UserError(
            f"{folder} is damaged. Run its search again, and export afresh if it is an export."
        ) from error


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
