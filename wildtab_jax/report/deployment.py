"""What the report says of the recommended predictor."""

from collections import Counter

import numpy as np
import pandas as pd

from wildtab_jax.analysis.results import Results
from wildtab_jax.core.families import REGISTRY, is_member
from wildtab_jax.core.metrics import ESTIMATES
from wildtab_jax.core.records import COVERAGE, RunId
from wildtab_jax.report.canvas import short
from wildtab_jax.report.numbers import decimals, number

_LISTED_DOMAINS = 50


def coverage(results: Results) -> pd.DataFrame:
    """For each test_out domain, the share of its rows within their intervals, and their width."""
    folds = [
        pd.DataFrame(
            {
                "domain": study.data.splits["test_out"].domains,
                "rows": np.sum(study.data.splits["test_out"].cell_rows, axis=1),
                "coverage": each.covered,
                "width": each.widths,
            }
        )
        for study, each in zip(results.studies, results.recommended, strict=False)
        if each.covered
    ]
    if not folds:
        return pd.DataFrame(columns=["domain", "rows", "coverage", "width"])
    sums = pd.concat(folds).groupby("domain", as_index=False).sum()
    sums[["coverage", "width"]] = sums[["coverage", "width"]].div(sums["rows"], axis=0)
    return sums.sort_values("coverage", kind="stable", ignore_index=True)


def coverage_table(results: Results) -> pd.DataFrame:
    """The least covered first."""
    table = coverage(results).head(_LISTED_DOMAINS)
    digits = decimals(table["width"])
    rows = [
        (short(domain, 40), f"{rows:,}", f"{covered:.0%}", number(width, digits))
        for domain, rows, covered, width in table.itertuples(index=False)
    ]
    return pd.DataFrame(rows, columns=["test_out domain", "rows", "covered", "mean width"])


def sentences(results: Results) -> list[str]:
    if not results.recommended:
        return []
    latest, counts, shares = results.recommended[-1], Counter[str](), Counter[str]()
    for *fields, share in latest.members:
        method = results.study.method(RunId(*fields))
        kind = REGISTRY[method].noun if is_member(method) else f"{method} run"
        counts[kind], shares[kind] = counts[kind] + 1, shares[kind] + share
    parts = ", ".join(
        f"{counts[kind]} {kind}{'s' if counts[kind] > 1 else ''} ({share:.0%})"
        for kind, share in shares.most_common()
    )
    offset = f", and adds {latest.offset:.3g} for drift" if latest.offset else ""
    where = " in the latest fold" if results.earlier else ""
    found = [f"recommended{where} blends {parts}{offset}."]
    found.append(f"It predicts the {ESTIMATES[results.study.loss]}.")
    if len(table := coverage(results)):
        overall = np.average(table["coverage"], weights=table["rows"])
        worst = f", and {table['coverage'][0]:.0%} in its worst domain" if len(table) > 1 else ""
        found.append(f"Its {COVERAGE:.0%} intervals cover {overall:.0%} of test_out{worst}.")
    return found
