"""profile.json: what `wildtab check` sets new rows against. It holds summaries, and no rows."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wildtab_jax.core.plain import from_plain

_FILE = "profile.json"


@dataclasses.dataclass(frozen=True)
class InputProfile:
    """One input in the training rows. Its numbers are in the column's own units.

    Attributes:
        levels: Its labels. Empty for a number.
        edges: Between a number's bins, which hold about a tenth of the rows each.
        shares: Of the rows in each bin or level, and last of those in none. Empty if just the
            mean and deviation are known.
        grid: The edges of a number's bins of equal width, which are drawn.
        heights: Likewise the shares in those, with all that lies beyond in the two at the ends.
        mean: Of a number.
        deviation: Its standard deviation.
        by_period: The most that a stretch of training time is shifted from the whole, for
            stretches of a half of it, a quarter, and so on.
        by_source: The root mean square of the training sources' shifts from the whole.
    """

    name: str
    levels: Sequence[str]
    edges: Sequence[float]
    shares: Sequence[float]
    grid: Sequence[float] = ()
    heights: Sequence[float] = ()
    mean: float | None = None
    deviation: float | None = None
    by_period: Sequence[float] = ()
    by_source: float = 0.0


@dataclasses.dataclass(frozen=True)
class Promise:
    """How a model did on held-out rows. Errors are means of row errors, so squares for RMSE.

    Attributes:
        spread: The standard deviation of a row's error, over the `error`.
        source_spread: Likewise of a source's error, beyond what its rows' luck explains.
        period_spread: Likewise of a period's.
        source_lean: The standard deviation of a source's bias, over that of a row's residual.
        period_lean: Likewise of a period's.
        period_length: How long those periods were, in the units of `Profile.span`.
        coverage: Of its intervals, if it has any.
        by_source: The error of each source that had enough rows, over the `error`.
        levels: Some predictions, in rising order. For classes, how unsure they were.
        by_level: The error of the rows around each of those, over the `error`.
    """

    error: float
    rows: int
    sources: int = 1
    spread: float = 1.0
    source_spread: float = 0.0
    period_spread: float = 0.0
    source_lean: float = 0.0
    period_lean: float = 0.0
    period_length: float = 0.0
    coverage: float | None = None
    by_source: Mapping[str, float] = dataclasses.field(default_factory=dict)
    levels: Sequence[float] = (0.0,)
    by_level: Sequence[float] = (1.0,)


@dataclasses.dataclass(frozen=True)
class Profile:
    """A model's training rows, and what is known of the model.

    Attributes:
        settings: The config's fields that say what the table's columns are, by dotted names.
        sources: The training rows of each.
        source_edges: If the sources are bins of a number.
        span: From the first training time to the last, in seconds for dates. 0 without a time.
        rarest: The index of the rarest class.
        importance: Each input's share of what the predictions rely on. Empty if it is not known.
        promises: For "known" and for "new" sources, as far as they are known.
        is_rough: Whether it was made up afterwards, from what the encodings remember.
    """

    settings: Mapping[str, Any]
    rows: int
    sources: Mapping[str, int]
    source_edges: Sequence[float]
    span: float
    rarest: int
    inputs: Sequence[InputProfile]
    importance: Mapping[str, float] = dataclasses.field(default_factory=dict)
    promises: Mapping[str, Promise] = dataclasses.field(default_factory=dict)
    is_rough: bool = False


def write_profile(folder: Path, profile: Profile) -> None:
    (folder / _FILE).write_text(json.dumps(dataclasses.asdict(profile)), encoding="utf-8")


def read_profile(folder: Path) -> Profile | None:
    """None for an export without one."""
    if not (folder / _FILE).exists():
        return None
    return from_plain(Profile, json.loads((folder / _FILE).read_text(encoding="utf-8")))
