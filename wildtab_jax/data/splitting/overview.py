"""Small summaries of the split, from which the report draws it without needing the table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wildtab_jax.core.records import ALL_SPLITS, SPLITS
from wildtab_jax.data.encoding.fit import varies
from wildtab_jax.data.encoding.times import show_time
from wildtab_jax.data.splitting import split

_TIME_BINS, _TARGET_BINS, _MAX_SOURCES = 60, 30, 400
# In the map, a space is a cell without rows and a dot one whose rows are all unused.
MAP_LETTERS = {split.TRAIN: "t", split.VALID_OUT: "v", split.TEST_OUT: "x"}


def split_map(splits: np.ndarray, sources: Any, times: np.ndarray | None) -> dict[str, Any]:
    """A line of letters for each source, with one for each bin of time."""
    codes = np.zeros(len(splits), np.intp) if sources is None else sources.codes.astype(np.intp)
    names = ["all rows"] if sources is None else list(sources.categories)
    placed = (codes >= 0) & (True if times is None else times == times)  # NaT and NaN are unequal
    codes, splits = codes[placed], splits[placed]
    bins, period = np.zeros(len(codes), np.intp), []
    if times is not None:
        times = times[placed]
        first, last = times.min(), times.max()
        count = min(_TIME_BINS, len(np.unique(times[:: max(1, len(times) // 10_000)])))
        if last > first:
            bins = np.minimum((times - first) / (last - first) * count, count - 1).astype(np.intp)
        period = [show_time(first), show_time(last)]

    shape = (len(names), bins.max() + 1)

    # [split, source, bin], with the unused rows last
    cells = (splits % (len(ALL_SPLITS) + 1) * shape[0] + codes) * shape[1] + bins
    counts = np.bincount(cells, minlength=(len(ALL_SPLITS) + 1) * shape[0] * shape[1]).reshape(
        -1, *shape
    )
    # Where splits meet in a cell, it goes to the one that has most of itself there.
    shares = np.stack([counts[each] / counts[each].sum() for each in MAP_LETTERS])
    letters = np.array(list(MAP_LETTERS.values()))[shares.argmax(axis=0)]
    in_domain, everything = counts[split.VALID_IN] + counts[split.TEST_IN] > 0, counts.sum(axis=0)
    letters = np.select([shares.any(axis=0), in_domain, everything > 0], [letters, "t", "."], " ")

    largest = np.argsort(-everything.sum(axis=1), kind="stable")[:_MAX_SOURCES]
    shown = sorted(largest, key=lambda source: (shares[:, source].sum(axis=1).argmax(), source))
    lines = [
        [names[source], "".join(letters[source])] for source in shown if everything[source].any()
    ]
    return {"lines": lines, "period": period, "sources": int(everything.any(axis=1).sum())}


def target_histograms(
    splits: np.ndarray, targets: np.ndarray, classes: Sequence[str]
) -> dict[str, Any]:
    """Each split's shares of common bins. The outer bins take in the far tails."""
    used = targets[splits != split.UNUSED]
    if classes:
        edges = np.arange(len(classes) + 1) - 0.5
    else:
        ends = np.quantile(used, [0.002, 0.998])
        low, high = ends if varies(ends) else (used.min(), used.max())
        edges = np.linspace(low, high, _TARGET_BINS + 1)
    shares = {}
    for index, name in enumerate(SPLITS):
        values = targets[splits == index]
        counts, _ = np.histogram(values if classes else np.clip(values, edges[0], edges[-1]), edges)
        shares[name] = (counts / len(values)).round(5).tolist()
    return {"edges": edges.tolist(), "shares": shares}
