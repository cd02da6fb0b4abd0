"""The random search: from declared spaces and the user's edits to each run's hyperparameters."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping

from wildtab_jax.core.errors import UserError
from wildtab_jax.spaces import Hyperparameter, Space

# The paper's anneal and burn-in ranges suit runs of at least this many steps.
_FULL_LENGTH = 20_000


def edit(space: Space, edits: Mapping[str, tuple[float, ...]]) -> Space:
    """Applies `search.space`: one value pins a hyperparameter, and two give its range."""
    return {
        name: _edit(name, declared, edits[name]) if name in edits else declared
        for name, declared in space.items()
    }


def sample(space: Space, draw: int, seed: int, steps: int) -> dict[str, float]:
    """One run's hyperparameters. Draw 0 is the defaults.

    Each value depends on its own name, the draw and the seed alone. So objectives share their
    model settings, and a larger search contains a smaller one.
    """
    values: dict[str, float] = {}
    for name, declared in space.items():
        if draw > 0 and (declared.range or declared.choices):
            value = _quantile(declared, _uniform(name, draw, seed))
        elif isinstance(declared.default, str):
            value = _clip(values[declared.default], declared.range)
        else:
            value = declared.default
        if declared.in_steps:
            value = value * min(steps, _FULL_LENGTH) // _FULL_LENGTH
        values[name] = int(value) if declared.integer else float(value)
    return values


def describe(declared: Hyperparameter) -> str:
    """How a hyperparameter is drawn, for telling whether two searches agree."""
    default = declared.default
    text = f"the same as {default}" if isinstance(default, str) else f"{default:.12g}"
    if declared.choices:
        return f"{text}, then one of " + ", ".join(f"{each:.12g}" for each in declared.choices)
    return "{}, then {:.12g} to {:.12g}".format(text, *declared.range) if declared.range else text


def _edit(name: str, declared: Hyperparameter, values: tuple[float, ...]) -> Hyperparameter:
    field = f"search.space.{name}"
    least, greatest = declared.limits
    for value in values:
        if not least <= value <= greatest:
            raise UserError(f"{field} must be from {least} to {greatest}, got {value:g}.")
        if declared.integer and value % 1:
            raise UserError(f"{field} must be a whole number, got {value:g}.")

    low, high = values[0], values[-1]
    if low == high:
        return dataclasses.replace(declared, default=low, range=None, choices=(), in_steps=False)
    if low > high:
        raise UserError(f"{field} must give its low end first, got {low:g},{high:g}.")
    if declared.log and low == 0:
        raise UserError(f"{field} is drawn on a log scale, so its range must start above 0.")
    default = declared.default
    if not isinstance(default, str):
        default = _clip(default, (low, high))
    return dataclasses.replace(declared, default=default, range=(low, high), choices=())


def _clip(value: float, ends: tuple[float, float] | None) -> float:
    return min(max(value, ends[0]), ends[1]) if ends else value


def _uniform(name: str, draw: int, seed: int) -> float:
    # A hash, unlike a library's generator, gives the same draws in every version.
    digest = hashlib.sha256(f"{name}/{draw}/{seed}".encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def _quantile(declared: Hyperparameter, share: float) -> float:
    if declared.range is None:
        return declared.choices[int(share * len(declared.choices))]
    low, high = declared.range
    high += declared.integer  # rounding down then includes both ends
    value = low * (high / low) ** share if declared.log else low + share * (high - low)
    return math.floor(value) if declared.integer else value
