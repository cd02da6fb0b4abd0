"""Which rows train, validate and test. Only each row's source and time are consulted."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.errors import UserError
from wildtab_jax.records import SPLITS

UNUSED = -1
MIN_SPLIT_ROWS = 10

_TRAIN, _VALID, _TEST = range(3)
_SHARES = np.array([0.6, 0.2, 0.2])
_IN_DOMAIN_SHARE = 0.1
# The training block also feeds the two in-domain splits.
_MIN_BLOCK_ROWS = np.array([5, 1, 1]) * MIN_SPLIT_ROWS
_SHUFFLES = 200
# A grouping of the sources will do if its shares are off by this factor more than the best one's.
_SLACK = 1.25


class Assignment(NamedTuple):
    splits: np.ndarray  # [row], an index into SPLITS, or UNUSED
    notes: list[str]


def assign_splits(
    sources: pd.Categorical | None, times: np.ndarray | None, settings: Data
) -> Assignment:
    """Trains on some sources early, validates on others later, and tests on others later still."""
    if sources is None and times is None:
        raise UserError("Set data.source, data.time or both: they define the shift to test on.")
    # This generator's stream, unlike default_rng's, is frozen across NumPy versions.
    random = np.random.RandomState(settings.split_seed)
    blocks = np.ones((3, len(sources if times is None else times)), bool)  # [block, row]
    notes = []
    if times is not None:
        valid_from, test_from = _cut_times(times, settings)
        blocks &= [
            times < valid_from,
            (valid_from <= times) & (times < test_from),
            test_from <= times,
        ]
    if sources is not None:
        counts = np.stack([sources[block].value_counts().to_numpy() for block in blocks])
        groups = _group_sources(counts, random, may_share=times is not None)
        if groups is None:
            raise UserError(_too_few_sources(sources, settings))
        if (groups[_VALID] & groups[_TEST]).any():
            notes.append("valid_out and test_out share their sources, and differ only in time.")
        blocks &= groups[:, sources.codes]

    for block, name, least in zip(
        blocks, ("train", "valid_out", "test_out"), _MIN_BLOCK_ROWS, strict=True
    ):
        if block.sum() < least:
            raise UserError(
                f"The {name} split would have {block.sum()} rows, and needs {least}. "
                "Give it more sources or a longer period, or use a larger table."
            )
    splits = np.select(
        list(blocks), [SPLITS.index(s) for s in ("train", "valid_out", "test_out")], UNUSED
    )
    return Assignment(hold_out_in_domain(splits.astype(np.int8), random), notes)


def hold_out_in_domain(splits: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Moves a random tenth of the training rows to each of valid_in and test_in."""
    splits = splits.copy()
    rows = random.permutation(np.flatnonzero(splits == SPLITS.index("train")))
    size = max(MIN_SPLIT_ROWS, round(_IN_DOMAIN_SHARE * len(rows)))
    splits[rows[:size]] = SPLITS.index("valid_in")
    splits[rows[size : 2 * size]] = SPLITS.index("test_in")
    return splits


def _cut_times(times: np.ndarray, settings: Data) -> np.ndarray:
    """Where the later two periods start. Cuts fall between times, so ties stay together."""
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) < 3:
        raise UserError(
            f"data.time {settings.time!r} has only {len(distinct)} distinct values, and three "
            "periods need three. Use a finer time, or leave it out and split by source alone."
        )
    return distinct[_cut(counts, _SHARES)]


def _cut(sizes: np.ndarray, shares: np.ndarray) -> list[int]:
    """Where to cut a row of items into non-empty parts, as near as may be to the given shares."""
    before = np.cumsum(sizes) - sizes
    cuts = [0]
    for part, share in enumerate(np.cumsum(shares)[:-1] / shares.sum(), start=1):
        nearest = int(np.abs(before - share * sizes.sum()).argmin())
        cuts.append(min(max(nearest, cuts[-1] + 1), len(sizes) - (len(shares) - part)))
    return cuts[1:]


def _group_sources(
    counts: np.ndarray, random: np.random.RandomState, may_share: bool
) -> np.ndarray | None:
    """`[block, source]` membership, from each source's `[block, source]` rows in that period."""
    layouts = [[[_TRAIN], [_VALID], [_TEST]]] + may_share * [[[_TRAIN], [_VALID, _TEST]]]
    for layout in layouts:
        if counts.shape[1] < len(layout):
            continue
        shares = np.array([_SHARES[blocks].sum() for blocks in layout])
        candidates = []
        for _ in range(_SHUFFLES):
            order = random.permutation(counts.shape[1])
            groups = np.zeros(counts.shape, bool)
            parts = np.split(order, _cut(counts.sum(axis=0)[order], shares))
            for blocks, members in zip(layout, parts, strict=True):
                groups[np.ix_(blocks, members)] = True
            rows = (counts * groups).sum(axis=1)
            if (rows >= _MIN_BLOCK_ROWS).all():
                ratios = rows / counts.sum(axis=1) / _SHARES
                candidates.append((np.maximum(ratios, 1 / ratios).max(), groups))
        if candidates:
            # Taking the first that will do, not the best, leaves the choice to the seed.
            best = min(error for error, _ in candidates)
            return next(groups for error, groups in candidates if error <= best * _SLACK)
    return None


def _too_few_sources(sources: pd.Categorical, settings: Data) -> str:
    return (
        f"The {len(sources.categories):,} sources in {settings.source!r} cannot be divided so "
        f"that train has {_MIN_BLOCK_ROWS[_TRAIN]} rows, and valid_out and test_out "
        f"{MIN_SPLIT_ROWS} each, from other sources.\n"
        "Use a larger table, or split by time alone: set data.time and leave out data.source."
    )
