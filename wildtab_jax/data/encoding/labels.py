"""How a column's cells are read as labels, and which spellings are one label."""

import base64
import dataclasses
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError, listing
from wildtab_jax.data.reading.column import Column, Positions
from wildtab_jax.data.reading.names import label_key, tidy

MIN_LEVEL_ROWS = 5
# What programs write for "no value". "NA" and "None" are not among them, being real names too.
NO_LABEL = {"NaN", "nan", "NULL", "null", "N/A", "n/a", "#N/A"}
_SHORT = re.compile(r"[^\W\d]{1,2}")  # in so few letters, case is often the meaning: AA and Aa


@dataclasses.dataclass(frozen=True)
class Spelling:
    """Gives each cell its label's key, which is "" for no label.

    Attributes:
        merge: Whether cells that have one `label_key` are one label.
        missing: The keys of the labels that mean "no value".
    """

    merge: bool = True
    missing: Sequence[str] = ()

    def key(self, cell: str) -> str:
        key = label_key(cell)
        return "" if key in self.missing else key if self.merge else tidy(cell)


def fit_spelling(name: str, settings: Data) -> Spelling:
    missing = tuple(map(label_key, settings.for_column("missing", name) or ()))
    return Spelling(settings.for_column("spellings", name) != "keep", missing)


def group_spellings(
    column: Column, rows: Positions, settings: Data, check: bool = True
) -> dict[str, Counter[str]]:
    """The rows in each spelling of each label. Refuses a merge that could join different things."""
    spelling, (cells, _, counts) = fit_spelling(column.name, settings), column.counts(rows)
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, count in zip(cells, counts.tolist(), strict=True):
        groups[spelling.key(cell)][tidy(cell)] += count
    is_open = check and not settings.for_column("spellings", column.name)
    for key, group in groups.items() if is_open else ():
        if key and len(group) > 1 and (column.name == settings.target or _SHORT.fullmatch(key)):
            least = max(MIN_LEVEL_ROWS, group.total() / 10)
            if (
                len(common := {cell.removesuffix(".0") for cell in group if group[cell] >= least})
                > 1
            ):
                raise UserError(
                    f"In column {column.name!r}, {listing(sorted(common))} could be one label or "
                    f"several. Set data.spellings.{column.name} to merge or keep."
                )
    return groups


def merge_notes(name: str, groups: dict[str, Counter[str]]) -> list[str]:
    merged = [
        " = ".join(repr(cell) for cell, _ in group.most_common())
        for key, group in groups.items()
        if key and len(group) > 1
    ]
    if not merged:
        return []
    more = f" and {len(merged) - 20:,} more" if len(merged) > 20 else ""
    return [
        f"In {name!r}, these spellings are merged: {'; '.join(merged[:20])}{more}. "
        f"data.spellings.{name}=keep keeps them apart."
    ]


def read_labels(
    column: Column, rows: Positions, settings: Data
) -> tuple[pd.Categorical, list[str]]:
    """Sources or classes, in the order of their keys and under their commonest spellings."""
    groups = group_spellings(column, rows, settings)
    names = {key: groups[key].most_common(1)[0][0] for key in sorted(groups) if key}
    if settings.for_column("missing", column.name) != ():
        names = {key: name for key, name in names.items() if name not in NO_LABEL}
        if all(key.isdigit() for key in names.keys() - {"na"}):
            names.pop("na", None)  # among numbers, NA is no name
    codes = level_indices(column, rows, fit_spelling(column.name, settings), list(names))
    labels = pd.Categorical.from_codes(codes, pd.Index(list(names.values()), dtype=str))
    return labels, merge_notes(column.name, {key: groups[key] for key in names})


def level_indices(
    column: Column, rows: Positions, spelling: Spelling, keys: Sequence[str]
) -> np.ndarray:
    """Each row's index into `keys`, or -1."""
    cells, present, _ = column.counts(rows)
    known = {key: index for index, key in enumerate(keys)}
    indices = np.full(len(column.text.spellings), -1)
    indices[present] = [known.get(spelling.key(cell), -1) for cell in cells]
    return indices[column.text.codes[rows]]


def label_digests(keys: Iterable[str]) -> str:
    """Enough to know these labels again without storing them, since a rare one may be a name."""
    return base64.b64encode(np.sort(_checksums(keys)).tobytes()).decode()


def are_among(column: Column, rows: Positions, spelling: Spelling, digests: str) -> np.ndarray:
    """Whether each row's label is one of those that `label_digests` was given."""
    cells, present, _ = column.counts(rows)
    found = np.zeros(len(column.text.spellings), np.bool_)
    known = np.frombuffer(base64.b64decode(digests), "<u4")
    found[present] = np.isin(_checksums(map(spelling.key, cells)), known)
    return found[column.text.codes[rows]]


def _checksums(keys: Iterable[str]) -> np.ndarray:
    return np.array([zlib.crc32(key.encode()) for key in keys], "<u4")
