"""Parsers for single settings.

Each takes a value from a config file or the text of a flag, and returns it in its one proper
form. For anything else it raises `ValueError` with a phrase that says what it wants.
"""

import math
import os
from collections.abc import Callable, Mapping
from typing import Any

Parser = Callable[[Any], Any]


def optional(parse: Parser) -> Parser:
    return lambda value: None if value in (None, "", "None") else parse(value)


def text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("text")
    return os.fspath(value)


def number(value: Any) -> float:
    try:
        parsed = float(value)
    except (TypeError, ValueError):
        parsed = math.nan
    if isinstance(value, bool) or not math.isfinite(parsed):
        raise ValueError("a number")
    return parsed


def whole(least: int, greatest: int) -> Parser:
    def parse(value: Any) -> int:
        parsed = number(value)
        if parsed % 1 or not least <= parsed <= greatest:
            raise ValueError(f"a whole number from {least} to {greatest:,}")
        return int(parsed)

    return parse


def one_of(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        name = str(value).strip().lower()
        if name not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return name

    return parse


def items(value: Any) -> tuple:
    """A list, from `a,b`, `a, b`, `[a,b]`, `('a', 'b')` or `()`."""
    if isinstance(value, list | tuple):
        return tuple(value)
    typed = str(value).strip()
    if typed[:1] + typed[-1:] in ("()", "[]"):
        typed = typed[1:-1]
    return tuple(filter(None, (item.strip().strip("'\"") for item in typed.split(","))))


def names(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(item) for item in items(value)))


def identifiers(value: Any) -> tuple[str, ...]:
    """One or more names of ours, so that `IB-ERM` is `ib_erm`."""
    if not names(value):
        raise ValueError("a list of at least one name")
    return names([name.lower().replace("-", "_") for name in names(value)])


def pin_or_range(value: Any) -> tuple[float, ...]:
    if len(items(value)) not in (1, 2):
        raise ValueError("one value or the two ends of a range")
    return tuple(number(item) for item in items(value))


def mapping(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("set one field at a time")
    return value
