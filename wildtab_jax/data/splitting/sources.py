"""A numeric column, cut into sources."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from wildtab_jax.core.errors import unknown
from wildtab_jax.data.reading.names import label_key


def bin_edges(bins: int | Sequence[float], early_values: np.ndarray) -> np.ndarray:
    """A count gives bins of about equal size among the early rows, so later ones have no say."""
    if isinstance(bins, int):
        return np.unique(np.quantile(early_values, np.arange(1, bins) / bins, method="higher"))
    return np.array(bins)


def bin_sources(values: np.ndarray, edges: np.ndarray) -> pd.Categorical:
    """Each bin includes its lower edge."""
    shown = [f"{edge:.10g}" for edge in edges]
    middle = [f"{low} to {high}" for low, high in itertools.pairwise(shown)]
    names = [f"below {shown[0]}", *middle, f"{shown[-1]} or more"]
    return pd.Categorical.from_codes(np.searchsorted(edges, values, side="right"), pd.Index(names))


def find_sources(
    field: str, typed: Sequence[str], sources: pd.Categorical, edges: np.ndarray | None
) -> list[int]:
    """The codes of the sources that the user named. A bin may be named by any number in it."""
    codes = {label_key(name): code for code, name in enumerate(sources.categories)}
    found = []
    for name in typed:
        number = pd.to_numeric(name, errors="coerce")
        if name in sources.categories:
            found.append(sources.categories.get_loc(name))
        elif label_key(name) in codes:
            found.append(codes[label_key(name)])
        elif edges is not None and np.isfinite(number):
            found.append(int(np.searchsorted(edges, number, side="right")))
        else:
            raise unknown(f"source in {field}:", name, sources.categories)
    return found


def edges_of(names: Iterable[str]) -> list[float]:
    """The edges that `bin_sources` named these bins after."""
    words = {word for name in names for word in name.split()} - {"below", "to", "or", "more"}
    return sorted(map(float, words))
