"""Config files, and the flags that override them."""

import dataclasses
import runpy
import traceback
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from wildtab_jax.config.schema import Config, freeze
from wildtab_jax.errors import UserError, listing


def default_config() -> ConfigDict:
    """The defaults, for a config file to edit. Locked, so a misspelt key fails on its own line."""
    # `freeze` checks the types, with better messages.
    config = ConfigDict(dataclasses.asdict(Config()), type_safe=False).lock()
    config.search.space.unlock()
    return config


def load_config(reference: str, overrides: Mapping[str, Any]) -> tuple[str, Config]:
    """The name and settings of `FILE` or `FILE:VARIANT`, with overrides under dotted names."""
    file, colon, variant = reference.rpartition(".py:")
    path, variants = (_find(f"{file}.py"), [variant]) if colon else (_find(reference), [])
    settings = _evaluate(path, variants)
    if "train.epochs" in overrides:
        # Steps win over epochs, but a file's steps must not silence a flag.
        overrides = {"train.steps": None, **overrides}
    for dotted, value in overrides.items():
        *groups, name = dotted.split(".")
        group = settings
        for group_name in groups:
            group = group.setdefault(group_name, {})
            if not isinstance(group, dict):
                raise UserError(f"Unknown config field {dotted!r}: {group_name} has no fields.")
        group[name] = value
    return "_".join([path.stem, *variants]), freeze(settings)


def _find(file: str) -> Path:
    path = Path(file).expanduser()
    if path.is_file():
        return path
    folder = Path(str(resources.files("wildtab_jax.configs")))
    installed = {f"configs/{each.name}": each for each in sorted(folder.glob("[a-z]*.py"))}
    if path.as_posix() not in installed:
        raise UserError(f"There is no config file {file!r}. Ours are {listing(installed)}.")
    return installed[path.as_posix()]


def _evaluate(path: Path, variants: list[str]) -> dict[str, Any]:
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config(*variants) if get_config else None
    except UserError:
        raise
    except Exception as error:  # whatever the user's own code raised
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        where = f"{path}, line {frames[-1].lineno}" if frames else ":".join([str(path), *variants])
        raise UserError(f"{where}: {error}") from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path} must define get_config(), returning an edited default_config().")
    return config.to_dict()
