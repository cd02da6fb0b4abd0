"""Several tables' verdicts as one, with the tables as the sample."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.analysis.ratios import Ratio, joint_intervals
from wildtab_jax.analysis.results import Results
from wildtab_jax.analysis.verdict import compare_with_erm, outcome
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.records import RECOMMENDED


class Overview(NamedTuple):
    """The methods that every table has a verdict on.

    Attributes:
        ratios: Each method's error over ERM's, with a column for each table.
        summary: For each method, the geometric mean of those as `ratio`, its interval from `low`
            to `high`, its `verdict`, and its `mean_rank` among the objectives.
        left_out: The methods that only some tables have a verdict on.
    """

    ratios: pd.DataFrame
    summary: pd.DataFrame
    left_out: list[str]


def overview_of(tables: Mapping[str, Results], selection: str | None) -> Overview:
    """Without a `selection` rule, each table goes by its own."""
    found = {}
    for name, results in tables.items():
        comparisons = compare_with_erm(results, results.view(selection, None)[0])
        found[name] = {method: each.ratio for method, each in comparisons.items() if each.fair}
        if not found[name]:
            raise UserError(
                f"{name} has no verdict: it needs a full search of ERM and another method."
            )
    everywhere = [
        each for each in next(iter(found.values())) if all(each in own for own in found.values())
    ]
    if not everywhere:
        raise UserError("The workdirs have no method in common beside ERM.")
    ratios = pd.DataFrame(
        {name: {each: own[each].estimate for each in everywhere} for name, own in found.items()}
    )

    first, families = next(iter(tables.values())), defaultdict(list)
    intervals: dict[str, Ratio] = {}
    for method in everywhere:
        families[first.is_baseline(method), method == RECOMMENDED].append(method)
    for methods in families.values():
        logs, count = np.log(ratios.loc[methods].to_numpy()), len(tables)
        deviations = (logs - logs.mean(axis=1, keepdims=True)) / np.sqrt(count * (count - 1))
        # Tables that agree by luck are no surer together than their own intervals allow.
        within = np.array(
            [[sum(own[each].variances.values()) for own in found.values()] for each in methods]
        )
        within = np.where(np.isfinite(within), within, 0).sum(axis=1) / count**2
        short = np.sqrt(np.maximum(within - np.square(deviations).sum(axis=1), 0))
        joint = joint_intervals(
            logs.mean(axis=1),
            np.hstack([deviations, np.diag(short)]),
            np.full(len(methods), count - 1),
            [{}] * len(methods),
        )
        intervals |= dict(zip(methods, joint, strict=True))

    ratios = pd.concat([pd.DataFrame(1.0, ["erm"], ratios.columns), ratios]).rename_axis("method")
    rows = {each: (*intervals[each][:3], outcome(intervals[each])) for each in everywhere}
    summary = pd.DataFrame.from_dict(
        {"erm": (1.0, np.nan, np.nan, ""), **rows},
        "index",
        columns=["ratio", "low", "high", "verdict"],
    )
    ranks = ratios.loc[["erm", *families[False, False]]].rank().mean(axis=1)
    left_out = sorted({method for own in found.values() for method in own} - set(everywhere))
    return Overview(ratios, summary.assign(mean_rank=ranks).rename_axis("method"), left_out)
