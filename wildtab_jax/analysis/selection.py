"""Model selection, afterwards and from validation errors alone."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from wildtab_jax.core.records import RULES, Record


class Choice(NamedTuple):
    """A run at one of its evaluations."""

    record: Record
    evaluation: int
    score: float


def best_checkpoint(record: Record, rule: str) -> Choice | None:
    """The run's earliest evaluation with the lowest finite score, if it has any.

    A score is the mean (`average`) or maximum (`worst`) of the errors of the domains in
    `valid_in` or `valid_out`.
    """
    summary, side = rule.split("_")
    errors = record.errors[f"valid_{side}"]
    scores = errors.mean(axis=1) if summary == "average" else errors.max(axis=1)
    scores = np.where(np.isfinite(scores), scores, np.inf)
    best = int(scores.argmin())
    return Choice(record, best, float(scores[best])) if np.isfinite(scores[best]) else None


def preferred_evaluations(record: Record) -> list[int]:
    """The evaluations that some rule picks. Only their weights are worth keeping."""
    choices = (best_checkpoint(record, rule) for rule in RULES)
    return sorted({choice.evaluation for choice in choices if choice})


def best_per_seed(records: Iterable[Record], rule: str) -> list[Choice]:
    """Each seed's best draw among one objective's runs. The highest draw wins a tie.

    A seed with no finite score is left out.
    """
    choices = filter(None, (best_checkpoint(record, rule) for record in records))
    best: dict[int, Choice] = {}
    for choice in sorted(choices, key=lambda choice: (choice.score, -choice.record.id.draw)):
        best.setdefault(choice.record.id.seed, choice)
    return [best[seed] for seed in sorted(best)]


def mean_and_stderr(values: Sequence[float]) -> tuple[float, float]:
    """The standard error has divisor n - 1. Either is NaN when there are too few values."""
    mean = float(np.mean(values)) if values else math.nan
    stderr = float(np.std(values, ddof=1)) / len(values) ** 0.5 if len(values) > 1 else math.nan
    return mean, stderr
