"""Names and labels, of which people type one thing in several ways."""

import dataclasses
import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from wildtab_jax.config import COLUMN_LISTS, EVERY_COLUMN, PER_COLUMN, ROLES, Data
from wildtab_jax.core.errors import UserError, listing, unknown

# Terminal colour codes, control characters, zero-width spaces and byte-order marks.
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
# Three digits after a mark may be thousands, so 10,000 is not 10.
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:[.,](?!000$)0+)?")
_DECIMAL_COMMA = re.compile(r"-?\d+,(?!\d{3}$)\d+")


def tidy(text: object) -> str:
    return " ".join(_INVISIBLE.sub("", str(text)).split())


def label_key(text: object) -> str:
    """Equal for labels that differ in case, spacing, a final stop, or as 7 does from 07.0."""
    key = tidy(unicodedata.normalize("NFKC", str(text))).casefold().removesuffix(".")
    if whole := _WHOLE_NUMBER.fullmatch(key):
        return whole[1]
    return key.replace(",", ".") if _DECIMAL_COMMA.fullmatch(key) else key


@functools.lru_cache(2**15)
def column_key(name: str) -> str:
    return re.sub(r"[\s_]+", "_", label_key(name))


def find_column(field: str, name: str, columns: Collection[str]) -> str:
    """The column that the user means by `name`."""
    if name in columns:
        return name
    matches = [each for each in columns if column_key(each) == column_key(name)]
    if not matches:
        raise unknown(f"column in {field}:", name, columns)
    if len(matches) > 1:
        raise UserError(f"{field} {name!r} could be {listing(matches)}. Spell it exactly.")
    return matches[0]


def spelt_as_in(columns: Collection[str], settings: Data) -> Data:
    """The settings, with every column named exactly as the table has it."""

    def find(field: str, name: str) -> str:
        return name if name == EVERY_COLUMN else find_column(f"data.{field}", name, columns)

    found: dict[str, Any] = {
        role: find(role, name) for role in ROLES if (name := getattr(settings, role))
    }
    for role, name in found.items():
        if (first := next(each for each in found if found[each] == name)) != role:
            raise UserError(f"data.{first} and data.{role} are both {name!r}. They must differ.")
    for field in COLUMN_LISTS:
        found[field] = tuple(find(field, name) for name in getattr(settings, field))
    for field in PER_COLUMN:
        if isinstance(given := getattr(settings, field), dict):
            found[field] = {find(field, name): value for name, value in given.items()}
    if both := set(found["categorical"]) & set(found["numeric"]):
        raise UserError(f"{listing(both)} cannot be in both data.categorical and data.numeric.")
    return dataclasses.replace(settings, **found)


def spelt_like(names: Sequence[str], first: Iterable[str]) -> list[str]:
    """A later file's column names, as the first file has them."""
    known, present = set(first), set(names)
    by_key = {column_key(name): name for name in known - present}
    return distinct(name if name in known else by_key.get(column_key(name), name) for name in names)


def distinct(header: Iterable[object]) -> list[str]:
    """A header's names. A column without one is called after its position."""
    names = [tidy(cell) or f"column {index + 1}" for index, cell in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"two columns are called {repeated[0]!r}. Rename one.")
    return names
