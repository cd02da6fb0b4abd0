"""Parsers for single settings.

Each takes a value from a config file or the text of a flag, and returns it in its one proper
form. For anything else it raises `ValueError` with a phrase that says what it wants.
"""

import csv
import math
import os
import zoneinfo
from collections.abc import Callable, Mapping
from typing import Any

from wildtab_jax.core.metrics import METRICS

Parser = Callable[[Any], Any]
EVERY_COLUMN = "*"


def optional(parse: Parser) -> Parser:
    return lambda value: None if value in (None, "", "None") else parse(value)


def per_column(parse: Parser) -> Parser:
    """One value for the whole table, or a value under each of some columns' names."""
    parse = optional(parse)
    return lambda value: (
        {str(name): parse(each) for name, each in value.items()}
        if isinstance(value, Mapping)
        else parse(value)
    )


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


def share(value: Any) -> float:
    if not 0 < number(value) <= 1:
        raise ValueError("above 0 and at most 1")
    return number(value)


def boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "1", "false", "no", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "1")


def encoding(value: Any) -> str:
    try:
        "".encode(text(value))
    except LookupError:
        raise ValueError("an encoding, such as utf-8, cp1252 or utf-16") from None
    return text(value)


def time_zone(value: Any) -> str:
    try:
        return zoneinfo.ZoneInfo(text(value)).key
    except (LookupError, ValueError, OSError):
        raise ValueError("a time zone, such as UTC or Europe/Paris") from None


def one_of(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        name = str(value).strip().lower()
        if name not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return name

    return parse


def items(value: Any) -> tuple:
    """A list, from `a,b`, `a, b`, `[a,b]`, `('a', 'b')` or `()`."""
    if isinstance(value, list | tuple | set):
        return tuple(value)
    typed = " ".join(str(value).split())
    if typed[:1] + typed[-1:] in ("()", "[]"):
        typed = typed[1:-1]
    # Double quotes keep a comma within a name.
    (cells,) = csv.reader([typed], skipinitialspace=True)
    return tuple(filter(None, (cell.strip().strip("'") for cell in cells)))


def names(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(item) for item in items(value)))


def identifier(value: Any) -> str:
    """A name of ours, so that `IB-ERM` is `ib_erm`."""
    return text(value).strip().lower().replace("-", "_")


def metric(value: Any) -> str:
    return one_of(*(name for name in METRICS if METRICS[name].loss))(identifier(value))


def identifiers(value: Any) -> tuple[str, ...]:
    return names([identifier(name) for name in names(value) if name != "None"])


def bins(value: Any) -> int | tuple[float, ...]:
    """A lone whole number is a count. Anything else, such as `5.0` or `5,`, lists edges."""
    if str(value).strip().isdigit():
        return whole(2, 1000)(value)
    edges = tuple(number(item) for item in items(value))
    if list(edges) != sorted(set(edges)):
        raise ValueError("a count, or edges in rising order")
    return edges


def pin_or_range(value: Any) -> tuple[float, ...]:
    if len(items(value)) not in (1, 2):
        raise ValueError("one value or the two ends of a range")
    return tuple(number(item) for item in items(value))


def mapping(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("set one field at a time")
    return value
