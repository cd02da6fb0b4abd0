"""Which rows train, validate and test. Only each row's source and time are consulted."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from wildtab_jax.config import Data
from wildtab_jax.core.errors import UserError, listing, unknown
from wildtab_jax.core.records import ALL_SPLITS, SPLITS
from wildtab_jax.data.encoding.quantity import Quantity
from wildtab_jax.data.encoding.times import Time, show_time
from wildtab_jax.data.reading.names import column_key

UNUSED = -1
TRAIN, VALID_IN, VALID_OUT, TEST_IN, TEST_OUT, TEST_NEW_SOURCES, TEST_LATER = range(len(ALL_SPLITS))
MIN_SPLIT_ROWS = 10

# Sources and time are each cut into three blocks, which become train, valid_out and test_out.
_SHARES = np.array([0.6, 0.2, 0.2])
_IN_DOMAIN_SHARE = 0.1
# The training block also feeds the two in-domain splits.
_MIN_BLOCK_ROWS = np.array([5, 1, 1]) * MIN_SPLIT_ROWS
_SHUFFLES = 200
# A grouping of the sources will do if its shares are off by this factor more than the best one's.
_SLACK = 1.25
_SPLIT_NAMES = {
    **{name: index for index, name in enumerate(SPLITS)},
    "training": TRAIN,
    **dict.fromkeys(["valid", "validation", "val", "dev"], VALID_OUT),
    **dict.fromkeys(["test", "testing"], TEST_OUT),
}


def generator(settings: Data, purpose: int) -> np.random.RandomState:
    # This generator's stream, unlike default_rng's, is frozen across NumPy versions.
    return np.random.RandomState([settings.split_seed, purpose])


def time_blocks(
    times: np.ndarray, reading: Time | None, settings: Data, fold: int = 0
) -> np.ndarray:
    """`[block, row]` membership. Cuts fall between distinct times, so ties stay together."""
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) < (periods := settings.folds + 2):
        raise UserError(
            f"data.time {settings.time!r} has {len(distinct)} distinct values, too few for "
            f"{periods} periods. Use a finer time, or leave it out and split by source alone."
        )
    if settings.folds > 1:
        # The later half is cut evenly. Each fold moves one period on, and the last ends the table.
        shares = np.array([periods - 1, *[1] * (periods - 1)])
        period = np.searchsorted(distinct[_cut(counts, shares)], times, side="right")
        return np.array([period <= fold, period == fold + 1, period == fold + 2])

    def typed(field: str, text: str | None) -> int | None:
        if text is None:
            return None
        time = (reading or Time(number=Quantity())).read_cut(field, text, times)
        cut = int(np.searchsorted(distinct, time))
        room = (
            range(1, len(distinct) - 1) if field == "data.valid_from" else range(2, len(distinct))
        )
        if cut not in room:
            raise UserError(
                f"{field} {text!r} leaves a period empty: the table runs from "
                f"{show_time(distinct[0])} to {show_time(distinct[-1])}."
            )
        return cut

    valid, test = (
        typed("data.valid_from", settings.valid_from),
        typed("data.test_from", settings.test_from),
    )
    if valid is None:
        valid = _cut(counts[:test], _SHARES if test is None else _SHARES[:2])[0]
    if test is None:
        test = valid + _cut(counts[valid:], _SHARES[1:])[0]
    if valid >= test:
        raise UserError(
            "valid_out would be empty: no row lies from data.valid_from up to data.test_from."
        )
    return np.searchsorted(distinct[[valid, test]], times, side="right") == np.arange(3)[:, None]


def source_blocks(
    sources: pd.Categorical,
    periods: np.ndarray,
    named: Sequence[list[int]],
    settings: Data,
    tested: np.ndarray,
) -> np.ndarray:
    """`[block, source]` membership.

    Args:
        periods: `[block, row]`, the rows that each block's period allows.
        named: The sources that the user put in the validation block, and in the test block.
        tested: `[source]`, in how many earlier folds each was a test source. The fewest go next.
    """
    counts = np.stack([sources[period].value_counts().to_numpy() for period in periods])
    fixed = np.zeros(counts.shape, np.bool_)
    fixed[1, named[0]] = fixed[2, named[1]] = True
    has_time = not periods.all()
    if (shared := fixed[1] & fixed[2]).any() and not has_time:
        raise UserError(
            f"{listing(sources.categories[shared])} cannot be in both data.valid_sources and "
            "data.test_sources unless data.time tells those splits apart."
        )
    open_blocks = [block for block in range(3) if not fixed[block].any()]
    if open_blocks == [0]:
        fixed[0] = ~fixed.any(axis=0)
        return fixed

    random = generator(settings, purpose=0)

    def deal(layout: list[list[int]]) -> np.ndarray | None:
        # A source with too few rows to test on stays untested, and must not block the others.
        in_turn = _shuffle_into(layout, fixed, counts, random, tested)
        if in_turn is None and tested.any():
            return _shuffle_into(layout, fixed, counts, random, 0 * tested)
        return in_turn

    groups = deal([[block] for block in open_blocks])
    if groups is None and has_time:  # valid_out and test_out will differ in time alone
        fixed[1:] = fixed.any(axis=0)
        groups = deal([[0]] if fixed.any() else [[0], [1, 2]])
    if groups is None:
        raise UserError(
            f"The sources in {settings.source!r}, {listing(sources.categories, 5)}, cannot be "
            f"divided so that train has {_MIN_BLOCK_ROWS[0]} rows, and valid_out and test_out "
            f"{MIN_SPLIT_ROWS} each from other sources.\n"
            "Use more rows or sources, or split by time alone: set data.time and no data.source."
        )
    return groups


def from_blocks(blocks: np.ndarray) -> np.ndarray:
    """Each row's index into SPLITS, or UNUSED, from `[block, row]` membership."""
    return np.select(list(blocks), [TRAIN, VALID_OUT, TEST_OUT], UNUSED)


def add_backtest(splits: np.ndarray, periods: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Adds the two splits that are shifted in one way only, from `[block, row]` memberships."""
    splits = splits.copy()
    for index, rows in (
        (TEST_NEW_SOURCES, groups[2] & periods[0]),
        (TEST_LATER, groups[0] & periods[2]),
    ):
        if rows.sum() >= MIN_SPLIT_ROWS:
            splits[rows] = index
    return splits


def from_labels(labels: pd.Categorical, column: str) -> np.ndarray:
    """Each row's index into SPLITS, from a column that names it. A blank cell is UNUSED."""
    keys = [column_key(name).replace("-", "_") for name in labels.categories]
    for key, name in zip(keys, labels.categories, strict=True):
        if key not in _SPLIT_NAMES:
            raise unknown(f"split in column {column!r}:", name, SPLITS)
    for needed in (TRAIN, VALID_OUT, TEST_OUT):
        if needed not in map(_SPLIT_NAMES.get, keys):
            raise UserError(
                f"Column {column!r} has no {SPLITS[needed]} rows. It needs rows marked train, "
                "valid and test, since runs are chosen on valid and only scored on test."
            )
    return np.array([_SPLIT_NAMES[key] for key in keys] + [UNUSED])[labels.codes]


def hold_out_in_domain(splits: np.ndarray, settings: Data) -> np.ndarray:
    """Moves a random tenth of the training rows to each in-domain split that has none."""
    splits = splits.copy()
    rows = generator(settings, purpose=1).permutation(np.flatnonzero(splits == TRAIN))
    size = max(MIN_SPLIT_ROWS, round(_IN_DOMAIN_SHARE * len(rows)))
    for position, split in enumerate((VALID_IN, TEST_IN)):
        if split not in splits:
            splits[rows[position * size :][:size]] = split
    return splits


def thin_training(splits: np.ndarray, settings: Data) -> np.ndarray:
    """Keeps `data.train_fraction` of the training rows. A larger share contains a smaller one."""
    splits = splits.copy()
    rows = generator(settings, purpose=2).permutation(np.flatnonzero(splits == TRAIN))
    splits[rows[round(settings.train_fraction * len(rows)) :]] = UNUSED
    return splits


def check_sizes(splits: np.ndarray) -> None:
    for index, name in enumerate(SPLITS):
        if (rows := int((splits == index).sum())) < MIN_SPLIT_ROWS:
            raise UserError(
                f"The {name} split would have {rows} rows, and needs {MIN_SPLIT_ROWS}: too few "
                "rows come from its sources in its period.\n"
                "Give it more sources or a longer period, or use a larger table."
            )


def _cut(sizes: np.ndarray, shares: np.ndarray) -> list[int]:
    """Where to cut a row of items into non-empty parts, as near as may be to the given shares."""
    before = np.cumsum(sizes) - sizes
    cuts = [0]
    for part, share in enumerate(np.cumsum(shares)[:-1] / shares.sum(), start=1):
        nearest = int(np.abs(before - share * sizes.sum()).argmin())
        cuts.append(min(max(nearest, cuts[-1] + 1), len(sizes) - (len(shares) - part)))
    return cuts[1:]


def _shuffle_into(
    layout: list[list[int]],
    fixed: np.ndarray,
    counts: np.ndarray,
    random: np.random.RandomState,
    tested: np.ndarray,
) -> np.ndarray | None:
    """Deals the free sources into groups, each serving the blocks listed for it in `layout`."""
    free = np.flatnonzero(~fixed.any(axis=0))
    if len(free) < len(layout):
        return None
    shares = np.array([_SHARES[blocks].sum() for blocks in layout])
    candidates = []
    for _ in range(_SHUFFLES):
        order, groups = random.permutation(free), fixed.copy()
        order = order[np.argsort(-tested[order], kind="stable")]
        parts = np.split(order, _cut(counts.sum(axis=0)[order], shares))
        for blocks, members in zip(layout, parts, strict=True):
            groups[np.array(blocks)[:, None], members] = True
        rows = (counts * groups).sum(axis=1)
        if (rows >= _MIN_BLOCK_ROWS).all():
            ratios = rows / counts.sum(axis=1) / _SHARES
            candidates.append((np.maximum(ratios, 1 / ratios).max(), groups))
    # Taking the first that will do, not the best, leaves the choice to the seed.
    best = min((error for error, _ in candidates), default=0)
    return next((groups for error, groups in candidates if error <= best * _SLACK), None)
