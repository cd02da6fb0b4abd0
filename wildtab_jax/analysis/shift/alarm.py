"""Whether new rows call for a refit. docs/checking.md gives the rules, and their false alarms.

Each limit is a margin that is worth acting on, plus what luck could add to it. Rows of one source
or one week are alike, so luck is that of the sources and periods as well as of the rows.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.analysis.shift.batches import with_batch_stderrs
from wildtab_jax.analysis.shift.diagnosis import groups_of
from wildtab_jax.analysis.shift.movement import by_priority
from wildtab_jax.analysis.shift.promises import promise_for
from wildtab_jax.analysis.shift.rows import Scoring
from wildtab_jax.analysis.shift.tally import EVERY_SOURCE, NO_SOURCE, Tally
from wildtab_jax.core.records import COVERAGE
from wildtab_jax.store.diagnosis import Group, Move
from wildtab_jax.store.profile import InputProfile, Profile

ERROR, BIAS, INTERVALS, INPUTS = "error", "bias", "intervals", "inputs"
ERROR_MARGIN = 1.2  # times the promise
_MOST_EXCUSED = 1.75  # times the promise, however much sources and periods differ
# A bias must pass this share of the promised error, and of the residuals' standard deviation.
_LEAST_BIAS, _LEAST_LEAN = 0.4, 0.5
_NATURAL_LEAN = 0.25  # a median lies about so far from the mean, if the errors are skewed
_COVERAGE_MARGIN, _SHIFT_MARGIN, _RANGE_MARGIN = 0.2, 0.15, 0.25
LEAST_IMPORTANCE = 0.05  # of all the inputs that moved, together
_LEAST_PERIODS = 0.1
_STDERRS, _CHANCE_OF_ANY_INPUT, _ENOUGH_TARGETS = 2.0, 0.02, 30


class Accuracy(NamedTuple):
    """The rows that have a target, against the promise. Its fields are NaN where there is none.

    Attributes:
        usual: The promise, or more if held-out rows with such predictions had more error.
    """

    found: Group
    promised: float
    usual: float
    limit: float
    bias_limit: float
    promised_coverage: float
    least_coverage: float


@dataclasses.dataclass(frozen=True)
class Findings:
    """What a check found.

    Attributes:
        inputs: As in inputs.csv. Those that both moved and matter come first, as in `moves`.
        sources: As in sources.csv.
        reason: Why to refit: `ERROR`, `BIAS`, `INTERVALS` or `INPUTS`. None to carry on.
    """

    profile: Profile
    scoring: Scoring
    rows: int
    moves: Sequence[Move]
    inputs: pd.DataFrame
    sources: pd.DataFrame
    new_levels: Mapping[str, Counter[str]]
    accuracy: Accuracy | None
    reason: str | None


def judge(tally: Tally, profile: Profile) -> Findings:
    moves = by_priority((each.move(profile.rows) for each in tally.counts), profile.importance)
    inputs = _inputs(tally, profile, moves)
    sources = pd.DataFrame(tally.sources.most_common(), columns=["source", "rows"])
    sources = sources.set_index("source")
    sources["new"] = ~sources.index.isin([*profile.sources, EVERY_SOURCE, NO_SOURCE])
    if not profile.sources:  # an old export does not say which it knows
        sources["new"] = pd.Series(index=sources.index, dtype="boolean")
    accuracy = None
    if tally.sums is not None:
        expected = _expected(tally.sums, profile)
        accuracy = _accuracy(tally, profile, expected)
        scores = with_batch_stderrs(tally.scoring.scores(tally.sums), tally.by_time)
        scores = scores.rename(columns={"rows": "labelled"})
        scores.insert(2, "promised", tally.scoring.metric.error(expected["error"]))
        sources = sources.join(scores.astype(float))
        sources["labelled"] = sources["labelled"].fillna(0).astype(int)
    have_moved = inputs["importance"][inputs["moved"]].sum() >= LEAST_IMPORTANCE
    reason = _reason(accuracy, have_moved)
    return Findings(
        profile,
        tally.scoring,
        tally.rows,
        moves,
        inputs,
        sources,
        tally.new_levels,
        accuracy,
        reason,
    )


def _reason(accuracy: Accuracy | None, have_moved: bool) -> str | None:
    if accuracy:
        found = accuracy.found
        if found.error > accuracy.limit:
            return ERROR
        if abs(found.bias) > accuracy.bias_limit:
            return BIAS
        if found.coverage is not None and found.coverage < accuracy.least_coverage:
            return INTERVALS
        # Moved inputs are only a sign that the error may have risen.
        if found.rows >= _ENOUGH_TARGETS and found.error <= ERROR_MARGIN * accuracy.usual:
            return None
    return INPUTS if have_moved else None


def _inputs(tally: Tally, profile: Profile, moves: Sequence[Move]) -> pd.DataFrame:
    stderrs = NormalDist().inv_cdf(1 - _CHANCE_OF_ANY_INPUT / max(len(moves), 1))
    # No share has a greater standard error than one half has.
    luck = stderrs * math.sqrt(1 / tally.rows + 1 / profile.rows) / 2
    stretch, mix = _stretch(tally, profile), _mix(tally, profile)
    lines, by_name = {}, {each.name: each for each in moves}
    for each, own, flagged in zip(tally.inputs, profile.inputs, tally.unfamiliar, strict=True):
        move, outside = by_name[each.name], flagged / tally.rows
        usual = _swing(own, stretch) + _STDERRS * mix * own.by_source
        # Next month is always another part of the calendar.
        limit = 1.0 if each.is_calendar else min(_SHIFT_MARGIN + usual + move.luck + luck, 1.0)
        lines[each.name] = {
            "shift": move.shift,
            "importance": profile.importance[each.name],
            "limit": limit,
            "out_of_range": outside,
            "moved": min(move.shift, 1) > limit
            or (not each.levels and outside > _RANGE_MARGIN + luck),
            "missing": move.missing,
            "training_mean": own.mean,
            "mean": move.mean,
            "new_levels": len(tally.new_levels.get(each.name, ())),
        }
    table = pd.DataFrame([lines[name] for name in by_name], pd.Index(by_name, name="input"))
    return table.astype({"training_mean": float, "mean": float})


def _stretch(tally: Tally, profile: Profile) -> float:
    """How long the new rows' period is, as a share of training's."""
    if tally.span is not None and profile.span:
        return tally.span / profile.span
    return tally.rows / profile.rows


def _swing(own: InputProfile, stretch: float) -> float:
    """The most that training's own stretches of that length, or a little less, were shifted."""
    halvings = math.ceil(-math.log2(max(stretch, 1e-9)))
    return max(own.by_period[: max(halvings, 1)], default=0.0)


def _mix(tally: Tally, profile: Profile) -> float:
    """How much of the differences between sources shows in the new rows: 0 for training's mix."""
    if not profile.sources or EVERY_SOURCE in tally.sources:
        return 0.0
    new, old = (pd.Series(each) / sum(each.values()) for each in (tally.sources, profile.sources))
    return float(np.linalg.norm(new.sub(old, fill_value=0)))


def _expected(sums: pd.DataFrame, profile: Profile) -> pd.DataFrame:
    """For each source, the fields of the promise that holds for it. They are NaN without one."""
    if not profile.promises:
        return pd.DataFrame({"error": np.nan}, sums.index)
    lines = []
    for name in sums.index:
        promise = promise_for(profile.promises, name in profile.sources)
        is_listed, is_whole = name in promise.by_source, name == EVERY_SOURCE
        own = {"is_listed": is_listed, "error": promise.error * promise.by_source.get(name, 1)}
        own["overall"] = promise.error
        own["rows"] = promise.rows / (len(promise.by_source) if is_listed else 1)
        own["source_spread"] = 0 if is_listed or is_whole else promise.source_spread
        lines.append(vars(promise) | own)
    return (
        pd.DataFrame(lines, sums.index)
        .drop(columns=["by_source", "levels", "by_level"])
        .astype(float)
    )


def _accuracy(tally: Tally, profile: Profile, expected: pd.DataFrame) -> Accuracy:
    assert tally.sums is not None and tally.by_time is not None
    metric, rows, whole = tally.scoring.metric, tally.sums["rows"], tally.sums.sum()
    scores = tally.scoring.scores(whole.to_frame(EVERY_SOURCE).T)
    (found,) = groups_of(with_batch_stderrs(scores, tally.by_time.assign(group=EVERY_SOURCE)))
    if not profile.promises:
        return Accuracy(found, *[math.nan] * 6)

    typical = expected.mul(rows / found.rows, axis=0).sum()
    promised = typical["error"]
    usual = max(promised, typical["overall"] * tally.hardness / found.rows)
    span = _stretch(tally, profile) * profile.span
    # A few days are luckier than the promise's periods were, and a year is less so.
    periods = max(span / length, _LEAST_PERIODS) if (length := typical["period_length"]) else 1
    # Rows with a long tail may show more of it than the promise's did.
    spread = whole["errors_squared"] * found.rows / (whole["errors"] ** 2 or math.inf) - 1
    shares = rows * expected["error"] / (promised * found.rows)
    few = 1 / found.rows + _sampling_of_promise(expected, shares)
    of_rows = max(typical["spread"] ** 2, spread) * few

    # Luck is reckoned on the logarithm of the mean row error.
    spreads = shares * expected["source_spread"]
    of_groups = (spreads**2).sum() + spreads.sum() ** 2 / typical["sources"]
    of_groups += typical["period_spread"] ** 2 / periods
    most = (metric.power * math.log(_MOST_EXCUSED / ERROR_MARGIN) / _STDERRS) ** 2
    lucky = usual * math.exp(min(_STDERRS * math.sqrt(of_rows + min(of_groups, most)), 50))
    promised, usual, lucky = metric.error(np.array([promised, usual, lucky])).tolist()

    bias_limit = coverage = least = math.nan
    if not tally.scoring.has_classes and found.rows >= _ENOUGH_TARGETS:
        luck = (typical["source_lean"] * _mix(tally, profile)) ** 2
        luck += typical["period_lean"] ** 2 / periods + 1 / found.rows
        lean = max(_LEAST_LEAN, _NATURAL_LEAN + _STDERRS * math.sqrt(luck))
        deviation = scores["bias_stderr"].item() * math.sqrt(found.rows)  # of the residuals
        bias_limit = max(lean * deviation, _LEAST_BIAS * usual)
    if found.coverage is not None:
        held = expected["coverage"].fillna(COVERAGE).clip(upper=COVERAGE)
        coverage = float(np.average(held, weights=rows))
        least = coverage - _COVERAGE_MARGIN - _STDERRS * math.sqrt(few) / 2
    return Accuracy(found, promised, usual, ERROR_MARGIN * lucky, bias_limit, coverage, least)


def _sampling_of_promise(expected: pd.DataFrame, shares: pd.Series) -> float:
    """One over the held-out rows that it rests on. A listed source's rests on its own rows."""
    is_listed, each = expected["is_listed"] > 0, shares / expected["rows"]
    return (shares * each)[is_listed].sum() + shares[~is_listed].sum() * each[~is_listed].sum()
