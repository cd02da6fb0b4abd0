"""The verdict in plain words."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from wildtab_jax.analysis.ratios import (
    MIN_GROUPS,
)
from wildtab_jax.analysis.results import Results
from wildtab_jax.analysis.verdict import (
    BETTER,
    GAIN,
    NO_BETTER,
    UNCLEAR,
    WORSE,
    compare_with_erm,
    out_of_domain_rows,
    remedy,
)
from wildtab_jax.core.families import CONSTANT
from wildtab_jax.core.metrics import METRICS
from wildtab_jax.core.records import RECOMMENDED
from wildtab_jax.report import why

_HARDLY = 0.05  # of a constant's error


def answer(results: Results, rule: str) -> list[str]:
    """The verdict in plain words, with its headline first."""
    failed = [
        name
        for name, runs in results.contenders.items()
        if runs and not results.choices[rule][name]
    ]
    failures = [f"Every run diverged for {', '.join(failed)}."] if failed else []
    failures += against_constant(results, rule)
    comparisons = {
        name: each for name, each in compare_with_erm(results, rule).items() if each.fair
    }
    if not comparisons:
        return [
            "There is no verdict: it needs a full, usable search of ERM and of another method.",
            *failures,
        ]
    if max(each.seeds for each in comparisons.values()) < 2:
        return ["There is no verdict: it needs at least two seeds.", *failures]

    verdicts = {method: each.verdict for method, each in comparisons.items()}
    sentences = outcome_sentences(verdicts, f"by {results.metric.title.removesuffix(' (%)')}")
    remedies = defaultdict(list)
    for method, each in comparisons.items():
        if flag := remedy(results, method, each):
            remedies[flag].append(method)
    for flag, methods in remedies.items():
        more = flag.partition("=")[0].replace("_", ".").rpartition(".")[2]
        where = " and a new --workdir" if more == "folds" else ""
        sentences.append(
            f"More {more} would do most to settle {', '.join(methods)}: use {flag}{where}."
        )
    rows = out_of_domain_rows(results)
    if results.study.data.splits["test_out"].sources and len(rows) < MIN_GROUPS:
        sentences.append("test_out has too few sources to speak for other sources than its own.")
    return sentences + failures


def how_good(results: Results, rule: str) -> str:
    """The model that `wildtab predict` would use, against a constant. Empty if one is lacking."""
    metric, diagnosis = results.metric, results.diagnosis
    where = diagnosis.parts[-1].whole.name if diagnosis else "the held-out rows"
    model = RECOMMENDED if results.recommended else next(iter(results.study.draws))
    error, constant = (
        metric.flip(results.score(each, rule, "test_out", metric.name)[0])
        if each in results.methods
        else np.nan
        for each in (model, CONSTANT)
    )
    # A diagnosis is of one predictor, and not the mean of several, but only of the latest fold.
    if diagnosis and (np.isnan(constant) or not (results.earlier or results.recommended)):
        far = diagnosis.parts[-1]
        metric, error, constant = METRICS[diagnosis.metric], far.whole.error, far.constant
    if np.isnan(error + constant):
        return ""
    return why.against_constant(metric, error, constant, where)


def outcome_sentences(verdicts: Mapping[str, str], scope: str) -> list[str]:
    """The headline, and then a sentence for each other verdict that some method has."""

    def named(verdict: str) -> str:
        return ", ".join(method for method in verdicts if verdicts[method] == verdict)

    than_erm = f"better than ERM out of domain, {scope}"
    headline = (
        f"Clearly {than_erm}: {named(BETTER)}."
        if named(BETTER)
        else f"Nothing is clearly {than_erm}."
    )
    openings = {
        NO_BETTER: f"No better, since a gain of {GAIN:.0%} is ruled out",
        WORSE: "Clearly worse",
        UNCLEAR: "Unclear",
    }
    return [headline, *(f"{openings[each]}: {named(each)}." for each in openings if named(each))]


def against_constant(results: Results, rule: str) -> list[str]:
    """A sentence if no method is much better out of domain than one that ignores the inputs."""
    metric = results.metric
    scores = {
        each: results.score(each, rule, "test_out", metric.name)[0] for each in results.methods
    }
    errors = {each: metric.flip(score) for each, score in scores.items() if np.isfinite(score)}
    constant = errors.pop(CONSTANT, np.nan)
    best = min(errors, key=errors.__getitem__, default=None)
    if best is None or not errors[best] >= (1 - _HARDLY) * constant:
        return []
    how = "hardly beats" if errors[best] < constant else "does not beat"
    return [
        f"The best model, {best}, {how} a constant out of domain: its {metric.title} is "
        f"{scores[best]:.4g}, and the constant's {scores[CONSTANT]:.4g}."
    ]
