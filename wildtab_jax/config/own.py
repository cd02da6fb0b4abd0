"""A user's own objectives, model and baselines, which a config gives in place of names."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from wildtab_jax.config.values import identifier
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.families import REGISTRY, load_family
from wildtab_jax.core.records import OBJECTIVE_NAMES, RECOMMENDED


@dataclasses.dataclass(frozen=True, eq=False)
class Estimator:
    """A scikit-learn estimator or pipeline, under the name that the results give it."""

    name: str
    estimator: Any

    def family(self, name: str, settings: Any, own: Mapping[str, Any]) -> Any:
        return load_family("baselines.estimator:OwnEstimator")(name, settings, own)


def take_own(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings with only names in them, and the definitions that those stand for."""
    own: dict[str, Any] = {}

    def name_of(given: Any) -> Any:
        if isinstance(given, str | None):
            return given
        if isinstance(given, list | tuple) and len(given) == 2 and hasattr(given[1], "fit"):
            given = Estimator(identifier(str(given[0])).replace(" ", "_"), given[1])
        elif not hasattr(given, "space"):
            raise UserError(
                f"{getattr(given, '__name__', given)!r} is not a name, a function under "
                "@objective, an Extractor, or a name and an estimator in a pair. "
                "docs/extending.md shows each."
            )
        if not re.fullmatch(r"[a-z][a-z0-9_]*", given.name):
            raise UserError(f"The name {given.name!r} must be lower-case letters, digits and _.")
        is_ours = given.name in (*OBJECTIVE_NAMES, *REGISTRY, RECOMMENDED)
        if is_ours or own.setdefault(given.name, given) is not given:
            raise UserError(f"The name {given.name!r} is taken. Give yours another.")
        return given.name

    plain = dict(settings)
    for field in plain.keys() & {"objectives", "baselines"}:
        listed = plain[field]
        is_list = isinstance(listed, list | tuple) and not (
            len(listed) == 2 and hasattr(listed[1], "fit")
        )
        plain[field] = tuple(map(name_of, listed)) if is_list else name_of(listed)
    if isinstance(model := plain.get("model"), Mapping) and "name" in model:
        plain["model"] = {**model, "name": name_of(model["name"])}
    return plain, own
