"""Dataclasses from the plain JSON that `dataclasses.asdict` made of them."""

import dataclasses
import functools
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

_hints = functools.cache(typing.get_type_hints)


def from_plain(kind: Any, value: Any) -> Any:
    """`value` as the annotated `kind`. Whatever holds no dataclass comes back as it is."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = _hints(kind)
        return kind(**{name: from_plain(hints[name], each) for name, each in value.items()})
    if origin is types.UnionType:
        return from_plain(arguments[0], value)
    if origin is Sequence:
        return [from_plain(arguments[0], each) for each in value]
    if origin is Mapping:
        return {name: from_plain(arguments[1], each) for name, each in value.items()}
    return value
