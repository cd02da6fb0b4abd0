"""What a few labelled rows of each new source would buy."""

import numpy as np
import pandas as pd

from wildtab_jax.analysis.shift.rows import Rows, Scoring
from wildtab_jax.store.diagnosis import FewLabels

LABELS = (10, 50, 200)
_LEAST_ROWS, _LEAST_SHARE, _MOST_SOURCES = 30, 0.1, 300  # that are scored
_PRIOR_ROWS = 5  # of each class, which hold back a correction that rests on fewer


def few_labels(rows: Rows, scoring: Scoring) -> FewLabels | None:
    """Corrects each source's predictions by one number, learnt from its earliest rows.

    Every count of labels is scored on the same rows, which follow the greatest count. That is the
    greatest to leave a fair share of the rows, and the result is None if none does.
    """
    count = len(rows.targets)
    order = np.arange(count) if rows.times is None else np.argsort(rows.times, kind="stable")
    codes = np.zeros(count) if rows.sources is None else rows.sources.codes[order]
    by_source = [order[each] for each in pd.Series(codes).groupby(codes).indices.values()]

    def rows_left(labels: int) -> int:
        return sum(max(len(each) - labels, 0) for each in by_source)

    enough = max(_LEAST_ROWS, _LEAST_SHARE * count)
    if not (counts := [each for each in LABELS if rows_left(each) >= enough]):
        return None
    sources = sorted((each for each in by_source if len(each) > counts[-1]), key=len)
    sources = sources[-_MOST_SOURCES:]
    bare = Rows(rows.inputs[:, :0], rows.targets, predictions=rows.predictions)
    totals = np.zeros(1 + len(counts))
    for own in sources:
        later = bare.take(own[counts[-1] :])
        corrected = (_corrected(later, bare.take(own[:labels]), scoring) for labels in counts)
        totals += [scoring.errors(each).sum() for each in (later, *corrected)]
    scored = sum(len(each) - counts[-1] for each in sources)
    return FewLabels(
        len(sources), scored, [0, *counts], scoring.metric.error(totals / scored).tolist()
    )


def _corrected(later: Rows, labelled: Rows, scoring: Scoring) -> Rows:
    assert later.predictions is not None and labelled.predictions is not None
    if scoring.has_classes:
        seen = (labelled.targets[:, None] == np.arange(labelled.predictions.shape[1])).sum(axis=0)
        expected = labelled.predictions.sum(axis=0)
        odds = later.predictions * (seen + _PRIOR_ROWS) / (expected + _PRIOR_ROWS)
        return later._replace(predictions=odds / odds.sum(axis=1, keepdims=True))
    residuals = scoring.residuals(labelled)
    offset = scoring.constant(residuals, 1)[0]
    # An offset that the rows' luck could explain is mostly left out.
    trust = offset**2 / (offset**2 + residuals.var(ddof=1) / len(residuals)) if offset else 0
    return later._replace(predictions=later.predictions - trust * offset)
