"""The recommended predictor's scores, which lie beside its export in the workdir."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wildtab_jax.core.families import is_member
from wildtab_jax.core.records import RECOMMENDED_RUN, Record, Run
from wildtab_jax.store.study import Study
from wildtab_jax.store.upgrade import name_metrics

FOLDER, _FILE = "recommended", "scores.json"
_ARRAYS = ("errors", "cells", "curves")


class Recommended(NamedTuple):
    """What a report shows of it.

    Attributes:
        record: As of a run with one evaluation.
        members: The fields of each one's `RunId`, and then its share for a new source.
        offset: Added to every prediction, by the recipe's first version.
        covered: For each test_out domain, the rows within their intervals. Empty for classes.
        widths: Likewise, the sum of those intervals' widths.
        recipe: The version of the recipe that built it.
        context: A digest of what it knew of the rows beyond the study's inputs.
    """

    record: Record
    members: Sequence[Sequence]
    offset: float
    covered: Sequence[float]
    widths: Sequence[float]
    recipe: int = 1
    context: str = ""


def write_scores(folder: Path, study: Study, scores: Recommended) -> None:
    record: dict[str, Any] = {
        field: {split: array.tolist() for split, array in getattr(scores.record, field).items()}
        for field in _ARRAYS
    }
    named = scores.record.metrics
    record["metrics"] = {
        split: np.column_stack(list(named[split].values())).tolist() for split in named
    }
    record["metric_names"] = list(named["test_out"])
    content = scores._asdict() | {"record": record, "basis": [study.fingerprint]}
    (folder / _FILE).write_text(json.dumps(content), encoding="utf-8")


def read_scores(workdir: Path, study: Study) -> Recommended | None:
    """None unless there is one, and it belongs to this study."""
    try:
        content = json.loads((workdir / FOLDER / _FILE).read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):  # a search builds it again
        return None
    if not _holds(content.pop("basis"), study):
        return None
    arrays: dict[str, Any] = {
        field: {
            split: np.array(values) for split, values in content["record"].get(field, {}).items()
        }
        for field in _ARRAYS
    }
    stored, names = content["record"]["metrics"], content["record"].get("metric_names")
    arrays["metrics"] = {split: name_metrics(np.array(stored[split]), names) for split in stored}
    steps = study.settings["train.steps"]
    run = Run(RECOMMENDED_RUN, {})
    return Recommended(
        **content | {"record": Record(run, steps, True, evaluations=(steps,), **arrays)}
    )


def _holds(basis: list, study: Study) -> bool:
    """The recipe's first version blended the search's runs, and so also names their numbers."""

    def compared(draws: Mapping[str, int]) -> dict[str, int]:
        return {name: count for name, count in draws.items() if not is_member(name)}

    fingerprint, *runs = basis
    asked = compared(study.draws), study.config.search.seeds
    return fingerprint == study.fingerprint and (not runs or (compared(runs[0]), runs[1]) == asked)
