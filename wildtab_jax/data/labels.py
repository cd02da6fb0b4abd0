"""Names and labels, of which people type one thing in several ways."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from wildtab_jax.errors import UserError, listing, unknown

# What programs write for "no value". "NA" and "None" are not among them, being real names too.
_NO_LABEL = {"", "NaN", "nan", "NULL", "null", "N/A", "n/a", "#N/A"}
# Terminal colour codes, control characters, zero-width spaces and byte-order marks.
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:[.,]0+)?")


def tidy(text: object) -> str:
    return " ".join(_INVISIBLE.sub("", str(text)).split())


def label_key(text: object) -> str:
    """Equal for labels that differ in case, spacing, a final stop, or as 7 does from 07.0."""
    key = tidy(unicodedata.normalize("NFKC", str(text))).casefold().removesuffix(".")
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(key)) else key


def column_key(name: object) -> str:
    return re.sub(r"[\s_]+", "_", label_key(name))


def find_column(field: str, name: str, columns: Iterable[str]) -> str:
    """The column that the user means by `name`."""
    columns = list(columns)
    matches = (
        [name] if name in columns else [c for c in columns if column_key(c) == column_key(name)]
    )
    if not matches:
        raise unknown(f"column in {field}:", name, columns)
    if len(matches) > 1:
        raise UserError(f"{field} {name!r} could be {listing(matches)}. Spell it exactly.")
    return matches[0]


def spelt_like(names: Iterable[str], first: Iterable[str]) -> list[str]:
    """A later file's column names, as the first file has them."""
    exact = {name: name for name in first}
    by_key = {column_key(name): name for name in exact}
    return [exact.get(name) or by_key.get(column_key(name), name) for name in names]


def as_labels(values: pd.Series) -> pd.Categorical:
    """One category for each `label_key`, in that order and under its commonest spelling."""
    codes, spellings = pd.factorize(values)
    table = pd.DataFrame({"name": [tidy(each) for each in spellings]}, dtype=str)
    table["key"] = table["name"].map(label_key).where(~table["name"].isin(_NO_LABEL))
    table["rows"] = np.bincount(codes[codes >= 0], minlength=len(table))
    not_available = table["key"] == "na"
    if table["key"][~not_available].dropna().astype(str).str.isdigit().all():
        table["key"] = table["key"].mask(not_available)  # among numbers, NA is no name
    names = table.dropna().sort_values("rows", kind="stable").groupby("key")["name"].last()
    positions = np.append(names.index.get_indexer(table["key"]), -1)
    return pd.Categorical.from_codes(positions[codes], pd.Index(names.to_numpy()))
