"""The domains within each split: sources, pooled where small, or else blocks of time."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.core.records import ALL_SPLITS
from wildtab_jax.data.encoding.times import show_time

MIN_DOMAIN_ROWS = 30
_MAX_DOMAINS = 1000
_TIME_BLOCKS = 4
_NAMES_IN_A_POOL = 3


class Domains(NamedTuple):
    by_split: dict[str, pd.Categorical]  # a label for each of the split's rows
    notes: list[str]


def assign_domains(
    splits: np.ndarray, sources: pd.Categorical | None, times: np.ndarray | None
) -> Domains:
    """`splits` holds each row's index into ALL_SPLITS. Those without rows are left out."""
    rows = {name: splits == index for index, name in enumerate(ALL_SPLITS) if index in splits}
    if sources is None:
        labels = {name: pd.Categorical(["all"]).repeat(rows[name].sum()) for name in rows}
    else:
        labels = {name: sources[rows[name]] for name in rows}

    # A tiny training split must still make the two domains that most objectives need.
    least = dict.fromkeys(rows, MIN_DOMAIN_ROWS)
    least["train"] = min(MIN_DOMAIN_ROWS, len(labels["train"]) // 3)
    notes = []
    if times is not None and len(pool(labels["train"], least["train"]).categories) < 2:
        notes.append("With fewer than two usable training sources, domains are blocks of time.")
        for name in rows.keys() & {"train", "valid_in", "test_in"}:
            labels[name] = _time_blocks(times[rows[name]], like=times[rows["train"]])
    if times is not None and sources is None:
        for name in rows.keys() & {"valid_out", "test_out"}:
            labels[name] = _time_blocks(times[rows[name]], like=times[rows[name]])
    return Domains({name: pool(labels[name], least[name]) for name in rows}, notes)


def pool(labels: pd.Categorical, least: int = MIN_DOMAIN_ROWS) -> pd.Categorical:
    """Merges small domains, smallest first, until each has enough rows.

    Domains count equally in a batch and in a validation score, so a small one would have far
    more say than its rows deserve.
    """
    sizes = labels.value_counts().to_numpy()
    present = [int(label) for label in np.argsort(sizes, kind="stable") if sizes[label]]
    enough = max(least, len(labels) / len(present) / 10, len(labels) / _MAX_DOMAINS)
    pools: list[list[int]] = []
    rows_in_last = enough
    for label in present:
        if rows_in_last >= enough:
            pools.append([])
            rows_in_last = 0
        pools[-1].append(label)
        rows_in_last += sizes[label]
    if rows_in_last < enough and len(pools) > 1:
        pools[-2:] = [pools[-2] + pools[-1]]

    pools = sorted(members[::-1] for members in pools)
    pool_of = np.zeros(len(sizes), np.int32)
    for index, members in enumerate(pools):
        pool_of[members] = index
    names = [_pool_name(list(labels.categories[members])) for members in pools]
    return pd.Categorical.from_codes(pool_of[labels.codes], pd.Index(names))


def block_starts(times: np.ndarray, most: int) -> np.ndarray:
    """The first times of blocks with about equal rows. Ties can make them fewer."""
    return np.unique(np.sort(times)[len(times) * np.arange(most) // most])


def _pool_name(members: list[str]) -> str:
    others = len(members) - _NAMES_IN_A_POOL
    return " + ".join([*members[:_NAMES_IN_A_POOL], f"{others} more"] if others > 0 else members)


def _time_blocks(times: np.ndarray, like: np.ndarray) -> pd.Categorical:
    """Labels `times` with blocks that hold about equal shares of `like`."""
    starts = block_starts(like, _TIME_BLOCKS)
    names = [f"from {show_time(start)}" for start in starts]
    return pd.Categorical.from_codes(
        np.searchsorted(starts[1:], times, side="right"), pd.Index(names)
    )
