"""A user's own objectives and model, which a config gives in place of names."""

import re
from collections.abc import Mapping
from typing import Any

from wildtab_jax.errors import UserError
from wildtab_jax.records import BASELINE_NAMES, MODEL_NAMES, OBJECTIVE_NAMES, RECOMMENDED, RESIDUAL


def take_own(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings with only names in them, and the definitions that those stand for."""
    own: dict[str, Any] = {}

    def name_of(given: Any) -> Any:
        if isinstance(given, str | None):
            return given
        if not hasattr(given, "space"):
            raise UserError(
                f"{getattr(given, '__name__', given)!r} is not a name, a function under "
                "@objective, or an Extractor. docs/extending.md shows each."
            )
        if not re.fullmatch(r"[a-z][a-z0-9_]*", given.name):
            raise UserError(f"The name {given.name!r} must be lower-case letters, digits and _.")
        is_ours = given.name in (
            *OBJECTIVE_NAMES,
            *BASELINE_NAMES,
            *MODEL_NAMES,
            RECOMMENDED,
            RESIDUAL,
        )
        if is_ours or own.setdefault(given.name, given) is not given:
            raise UserError(f"The name {given.name!r} is taken. Give yours another.")
        return given.name

    plain = dict(settings)
    if isinstance(listed := plain.get("objectives"), list | tuple):
        plain["objectives"] = tuple(map(name_of, listed))
    elif listed is not None:
        plain["objectives"] = name_of(listed)
    if isinstance(model := plain.get("model"), Mapping) and "name" in model:
        plain["model"] = {**model, "name": name_of(model["name"])}
    return plain, own
