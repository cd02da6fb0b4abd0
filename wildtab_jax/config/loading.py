"""Config files, and the flags that override them."""

import dataclasses
import re
import runpy
import sys
import traceback
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from wildtab_jax.config.own import take_own
from wildtab_jax.config.schema import Config, flatten, freeze, overlay
from wildtab_jax.config.values import identifier
from wildtab_jax.core.errors import UserError, listing, unknown
from wildtab_jax.core.families import REGISTRY
from wildtab_jax.core.files import user_path


def default_config() -> ConfigDict:
    """The defaults, for a config file to edit. Locked, so a misspelt key fails on its own line."""
    # `freeze` checks the types, with better messages.
    config = ConfigDict(Config().as_settings(), type_safe=False, allow_dotted_keys=True).lock()
    config.search.space.unlock()
    return config


def paper_config(variant: str | None) -> ConfigDict:
    """The defaults with the paper's 100 epochs, or in the variant "quick" a short trial."""
    if variant not in (None, "quick"):
        raise unknown("config variant", variant, ["quick"])
    config = default_config()
    if variant == "quick":
        config.train.steps = 2000
    else:
        config.train.epochs = config.train.evaluations = 100
    return config


def load_config(reference: str, overrides: Mapping[str, Any]) -> tuple[str, Config]:
    """The name and settings of `FILE` or `FILE:VARIANT`, with overrides under dotted names."""
    path, variants = _locate(reference)
    base = _evaluate(path, variants)
    config = override(base, overrides)
    if (ours := installed_config(path.stem)).is_file() and ours.read_bytes() == path.read_bytes():
        in_file, defaults = flatten(base.to_dict()), flatten(Config().as_settings())
        shipped = {name for name in in_file if in_file[name] != defaults.get(name)}
        config = dataclasses.replace(config, shipped=frozenset(shipped - overrides.keys()))
    name = _table_name(config.data.path) if path.stem == "table" and config.data.path else path.stem
    return "_".join([name, *variants]), config


def load_own(reference: str) -> dict[str, Any]:
    """Just the objectives and model that a config file defines."""
    return take_own(_evaluate(*_locate(reference)).to_dict())[1]


def override(base: ConfigDict, overrides: Mapping[str, Any]) -> Config:
    """Checks and freezes a config, with overrides under dotted names."""
    settings, own = take_own(base.to_dict())
    if "train.epochs" in overrides:
        # Steps win over epochs, but a file's steps must not silence a flag.
        overrides = {"train.steps": None, **overrides}
    chosen, earlier = overrides.get("model.name"), settings.get("model", {}).get("name")
    entry = REGISTRY.get(identifier(chosen)) if isinstance(chosen, str) else None
    if entry and entry.fields and identifier(chosen) != identifier(earlier or ""):
        # The file's width is another architecture's.
        overrides = {"model.width": None, **overrides}
    return freeze(overlay(settings, overrides), own)


def keep_settings(config: Config, kept: Mapping[str, Any], shipped: Mapping[str, Any]) -> Config:
    """The config as an earlier release would have made it. Fields go by dotted names.

    Args:
        kept: The value for each field that has its default.
        shipped: The value for each field that one of our config files has set.
    """
    settings, defaults = config.as_settings(), flatten(Config().as_settings())
    given = flatten(settings)
    earlier = {name: kept[name] for name in kept if name in given and given[name] == defaults[name]}
    earlier |= {name: shipped[name] for name in shipped.keys() & config.shipped}
    return freeze(overlay(settings, earlier), config.own) if earlier else config


def _table_name(path: str) -> str:
    """sales for sales.csv.gz, for the folder sales, and for sales/*.csv."""
    named = user_path(path).resolve()
    while not named.exists() and re.search(r"[*?[]", named.name):
        named = named.parent
    return re.sub(r"(\.[A-Za-z]\w{1,6}){1,2}$", "", named.name) or "table"


def installed_config(name: str) -> Path:
    return Path(str(resources.files("wildtab_jax.configs")), f"{name}.py")


def _locate(reference: str) -> tuple[Path, list[str]]:
    file, colon, variant = reference.rpartition(".py:")
    return (_find(f"{file}.py"), [variant]) if colon else (_find(reference), [])


def _find(file: str) -> Path:
    path = user_path(file)
    if path.is_file():
        return path
    folder = installed_config("table").parent
    installed = {f"configs/{each.name}": each for each in sorted(folder.glob("[a-z]*.py"))}
    if path.as_posix() not in installed:
        raise UserError(f"There is no config file {file!r}. Ours are {listing(installed)}.")
    return installed[path.as_posix()]


def _evaluate(path: Path, variants: list[str]) -> ConfigDict:
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # for the user's own modules beside it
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
    return config
