"""diagnosis.json: why a model's error rose on held-out rows. It holds summaries, and no rows."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wildtab_jax.core.files import atomic
from wildtab_jax.core.plain import from_plain
from wildtab_jax.store.profile import Profile
from wildtab_jax.store.study import Study

_FILE, _VERSION = "diagnosis.json", 3


@dataclasses.dataclass(frozen=True)
class Move:
    """How one input differs between the training rows and some others.

    Attributes:
        shift: The share of the rows that would have to change bins for the two to match.
        luck: The shift to expect of so many rows if nothing had changed.
        missing: The share of the rows that have no number, or none of the levels.
        heights: The shares in the bins that `InputProfile` draws.
    """

    name: str
    shift: float
    luck: float
    missing: float
    mean: float | None
    heights: Sequence[float]


@dataclasses.dataclass(frozen=True)
class Group:
    """The errors of a source, a period, or all rows.

    Attributes:
        bias: The mean prediction minus the mean target. For classes it is of the rarest one.
        bias_stderr: From batches of time, and at least what independent rows would give.
    """

    name: str
    rows: int
    error: float
    bias: float
    bias_stderr: float
    coverage: float | None


@dataclasses.dataclass(frozen=True)
class Part:
    """One set of held-out rows.

    Attributes:
        whole: Its name says in plain words which rows they are.
        constant: The error of the best prediction that ignores the inputs.
    """

    whole: Group
    constant: float
    by_source: Sequence[Group]
    by_period: Sequence[Group]


@dataclasses.dataclass(frozen=True)
class Decomposition:
    """A rise in error, split in two. Both parts are None if the rows overlap too little to tell.

    Attributes:
        rise: In the metric's units, as the other errors are.
        stderr: Of the rise.
        overlap: From 0 if the inputs always tell the two sets apart, to 1 if they never do.
        inputs: The part that comes from different inputs.
        relation: The part that remains between rows with like inputs.
        share_stderr: Of either part's share of the rise.
    """

    rise: float
    stderr: float
    overlap: float
    inputs: float | None
    relation: float | None
    share_stderr: float | None


@dataclasses.dataclass(frozen=True)
class FewLabels:
    """The error on the later rows of some sources, once their earliest rows have labels.

    Attributes:
        labels: How many of each source, starting with none.
        errors: For each of those counts, on the same `rows`.
    """

    sources: int
    rows: int
    labels: Sequence[int]
    errors: Sequence[float]


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """One model on its held-out rows.

    Attributes:
        metric: That of all its errors.
        parts: The rows that lie furthest from training come last, and the rest is about them.
        moves: Those that both moved and matter come first.
    """

    model: str
    metric: str
    profile: Profile
    parts: Sequence[Part]
    moves: Sequence[Move]
    decomposition: Decomposition | None
    few_labels: FewLabels | None


def write_diagnosis(workdir: Path, study: Study, diagnosis: Diagnosis) -> None:
    content = {"basis": _basis(study), "diagnosis": dataclasses.asdict(diagnosis)}
    with atomic(workdir / _FILE) as path:
        path.write_text(json.dumps(content), encoding="utf-8")


def read_diagnosis(workdir: Path, study: Study) -> Diagnosis | None:
    """None unless there is one, and it is of the model that the study now gives."""
    try:
        content = json.loads((workdir / _FILE).read_text(encoding="utf-8"))
        is_current = content["basis"] == _basis(study)
        return from_plain(Diagnosis, content["diagnosis"]) if is_current else None
    except (FileNotFoundError, ValueError, LookupError, TypeError):  # a search makes it again
        return None


def stored_profile(workdir: Path, study: Study, model: str | None) -> Profile | None:
    """For another model than the one diagnosed, only what it says of the training rows."""
    if not (diagnosis := read_diagnosis(workdir, study)):
        return None
    if model == diagnosis.model:
        return diagnosis.profile
    return dataclasses.replace(diagnosis.profile, importance={}, promises={})


def _basis(study: Study) -> list[Any]:
    config = study.config
    draws = [list(each) for each in study.draws.items()]  # the first may be the model
    return [
        _VERSION,
        study.fingerprint,
        draws,
        config.search.seeds,
        config.recommend,
        config.selection,
    ]
