"""Why the error rose, in plain words."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from wildtab_jax.analysis.shift.few_labels import LABELS
from wildtab_jax.analysis.shift.rows import Scoring
from wildtab_jax.core.metrics import Metric
from wildtab_jax.core.target import Target
from wildtab_jax.report import why_figures
from wildtab_jax.report.canvas import short
from wildtab_jax.report.numbers import amount, gap, named, series
from wildtab_jax.store.diagnosis import Decomposition, Diagnosis, Group, Move
from wildtab_jax.store.profile import InputProfile, Profile

_CLEAR_SHIFT, _RELIED_ON, _NAMED, _LISTED = 0.05, 0.01, 3, 50
_CLEAR_RISE = 0.05  # of the error
_STDERRS = 2


def against_constant(metric: Metric, error: float, constant: float, where: str) -> str:
    """How good a model is. Both errors are in the metric's units."""
    shown, plain = (amount(metric.flip(each)) for each in (error, constant))
    unit = "%" if metric.title.endswith("(%)") else ""
    gain = 1 - error / constant if constant else -math.inf
    how = f"{min(gain, 0.99):.0%} less error than" if gain >= 0.005 else "no less error than"
    return (
        f"On {where}, the model has {how} a constant: "
        f"{metric.title.removesuffix(' (%)')} {shown}{unit} against {plain}{unit}."
    )


def sections(diagnosis: Diagnosis, target: Target) -> dict[str, Any]:
    """What templates/why.html shows, apart from its figures."""
    far, profile = diagnosis.parts[-1], diagnosis.profile
    metric, rarest = Scoring.by(diagnosis.metric).metric, profile.rarest
    # A source in two sets is told of once, by the one further from training.
    further = diagnosis.parts[1:] or diagnosis.parts
    held_out = list({each.name: each for part in further for each in part.by_source}.values())
    return {
        "has_risen": has_risen(diagnosis),
        "rise": rise_sentence(diagnosis),
        "moved": moved_sentences(profile, diagnosis.moves),
        "moves": moves_table(profile, diagnosis.moves),
        "inputs": len(diagnosis.moves),
        "kind": kind_sentences(diagnosis),
        "bias_of": bias_meaning(target, rarest),
        "bias": bias_sentences(far.whole, held_out, target, rarest),
        "sources": sources_table(held_out, metric, target),
        "source_count": len(held_out),
        "labels": few_labels_sentences(diagnosis),
        "label_errors": few_labels_table(diagnosis, metric),
        "has_classes": bool(target.classes),
    }


def draw(diagnosis: Diagnosis, target: Target) -> dict[str, Figure]:
    """Those that there is anything to draw for. They must be made within `canvas.style`."""
    parts, split = diagnosis.parts, diagnosis.decomposition
    drawn = why_figures.inputs(diagnosis.profile, diagnosis.moves, parts[-1].whole.name)
    if split and has_risen(diagnosis) and _relation_share(split) is not None:
        drawn["kind"] = why_figures.kind(parts, split, Scoring.by(diagnosis.metric).metric)
    label, scale = bias_axis(target, diagnosis.profile.rarest)
    if by_source := {each.whole.name: each.by_source for each in parts if each.by_source}:
        drawn["bias_by_source"] = why_figures.bias_by_source(by_source, label, scale)
    if len(parts[-1].by_period) > 1:
        drawn["bias_over_time"] = why_figures.bias_over_time(parts, label, scale)
    return drawn


def summary(diagnosis: Diagnosis) -> list[str]:
    """The gist, for the top of a page and for the terminal."""
    said = [rise_sentence(diagnosis), moved_sentences(diagnosis.profile, diagnosis.moves)[0]]
    return list(filter(None, [*said, *kind_sentences(diagnosis)[:1]]))


def has_risen(diagnosis: Diagnosis) -> bool:
    split, before = diagnosis.decomposition, diagnosis.parts[0].whole.error
    return bool(split and split.rise > max(_CLEAR_RISE * before, _STDERRS * split.stderr))


def rise_sentence(diagnosis: Diagnosis) -> str:
    if len(diagnosis.parts) < 2:
        return ""
    near, far = diagnosis.parts[0].whole, diagnosis.parts[-1].whole
    title = Scoring.by(diagnosis.metric).metric.error_title
    title = "share misclassified (%)" if title.startswith("misclassified") else title
    return (
        f"The model's {title} goes from {amount(near.error)} on {near.name} to {amount(far.error)} "
        f"on {far.name} ({gap(near.error, far.error)})"
        + ("." if has_risen(diagnosis) else ", which is no clear rise.")
    )


def moved_sentences(profile: Profile, moves: Sequence[Move]) -> list[str]:
    """The first names the inputs that both moved and matter, and the rest say how."""
    shifted = [each for each in moves if each.shift > _CLEAR_SHIFT + 1.7 * each.luck]
    if not shifted:
        return ["No input moved by much more than luck would explain."]
    least = min(_RELIED_ON, max(profile.importance.values()) / 10)
    leading = [each for each in shifted if profile.importance[each.name] >= least][:_NAMED]
    idle = [each for each in shifted if profile.importance[each.name] < least]
    said = ["No input that the model relies on moved by much."]
    if leading:
        names, own = (
            series([named(each.name) for each in leading]),
            {e.name: e for e in profile.inputs},
        )
        verb = (
            "input that most moved and matters is"
            if len(leading) == 1
            else "inputs that most moved and matter are"
        )
        said = [f"The {verb} {names}.", *(how_it_moved(own[each.name], each) for each in leading)]
    if idle:
        names = series(
            [named(each.name) for each in sorted(idle, key=lambda each: -each.shift)], _NAMED
        )
        said.append(f"The model hardly relies on {names}, which {'also ' * bool(leading)}moved.")
    return said


def how_it_moved(own: InputProfile, move: Move) -> str:
    """The greatest of its changes."""
    name, missing = named(own.name), own.shares[-1] if own.shares else 0

    def in_rows(what: str, now: float, before: float) -> str:
        return f"{name} is {what} in {now:.0%} of the rows, against {before:.0%} in training."

    if own.levels:
        index = int(np.argmax(np.subtract(move.heights, own.shares)))
        names = [
            *(f"“{short(each, 40)}”" if each else "blank" for each in own.levels),
            "rare or new",
        ]
        return in_rows(names[index], move.heights[index], own.shares[index])
    if move.mean is None or own.mean is None or abs(move.missing - missing) > move.shift / 2:
        return in_rows("missing", move.missing, missing)
    # Enough digits to show the difference, as between two years.
    apart = max(abs(move.mean - own.mean), (own.deviation or 1) / 10)
    digits = 3 + max(int(math.log10(max(abs(own.mean), apart) / apart)) - 1, 0)
    means = f"averages {amount(move.mean, digits)}, against {amount(own.mean, digits)} in training"
    is_shape = abs(move.mean - own.mean) < 0.25 * (own.deviation or 0)
    return f"{name} {means}{', but is spread differently' if is_shape else ''}."


def moves_table(profile: Profile, moves: Sequence[Move]) -> pd.DataFrame:
    means = {each.name: each.mean for each in profile.inputs}
    rows = [
        (
            short(each.name, 40),
            f"{each.shift:.0%}",
            f"{profile.importance[each.name]:.0%}",
            *("-" if mean is None else amount(mean, 4) for mean in (means[each.name], each.mean)),
        )
        for each in moves[:_LISTED]
    ]
    return pd.DataFrame(rows, columns=["input", "shift", "importance", "training mean", "mean"])


def kind_sentences(diagnosis: Diagnosis) -> list[str]:
    """Empty unless the error rose."""
    if not (split := diagnosis.decomposition) or not has_risen(diagnosis):
        return []
    if split.relation is None or split.share_stderr is None:
        return [
            "The two sets of rows overlap too little to tell what kind of shift it is.",
            f"Their overlap is {split.overlap:.0%}, so too few rows in one have inputs like those "
            "of the other. The error may come from those inputs, or from a changed relation.",
        ]
    relation = "a changed relation between the inputs and the target"
    if (share := _relation_share(split)) is None:
        headline = "There are too few rows to tell what kind of shift it is."
    elif 0.1 < share < 0.9:
        headline = (
            f"About {1 - share:.0%} of the rise comes from different inputs, "
            f"and {share:.0%} from {relation}."
        )
    else:
        cause = relation if share > 0.5 else "different inputs"
        headline = f"All or nearly all of the rise comes from {cause}."
    return [
        headline,
        f"The error rose by {amount(split.rise)} in all. Between rows with like inputs it "
        f"{'rose' if split.relation > 0 else 'fell'} by {amount(abs(split.relation))}. The shares "
        f"are uncertain by {100 * _STDERRS * split.share_stderr:,.0f} points either way, and the "
        f"two sets of rows have an overlap of {split.overlap:.0%}.",
    ]


def _relation_share(split: Decomposition) -> float | None:
    """Of the rise. None if it is too uncertain even to say which kind is the greater."""
    if split.relation is None or split.share_stderr is None:
        return None
    share, doubt = split.relation / split.rise, _STDERRS * split.share_stderr
    return None if doubt > max(0.5, abs(share - 0.5)) else share


def bias_meaning(target: Target, rarest: int) -> str:
    if target.classes:
        name = target.classes[rarest]
        return f"the mean predicted probability of “{name}” minus the share of the rows that had it"
    return f"the mean predicted {target.name} minus the true mean"


def bias_axis(target: Target, rarest: int) -> tuple[str, float]:
    """Its label, and what turns a bias into its units."""
    if target.classes:
        return f"bias in the chance of “{short(target.classes[rarest])}” (points)", 100
    return f"bias in {short(target.name, 30)}", 1


def bias_sentences(
    whole: Group, sources: Sequence[Group], target: Target, rarest: int, is_clear: bool = False
) -> list[str]:
    """One on the whole bias, which `is_clear` never puts down to luck, and one on the sources'."""
    scale, unit = (100, " points") if target.classes else (1, "")

    def off(group: Group) -> str:
        return f"{amount(scale * abs(group.bias))}{unit} too {'high' if group.bias > 0 else 'low'}"

    subject = (
        f"The chance that {named(target.name)} is “{target.classes[rarest]}” is"
        if target.classes
        else "The predictions are"
    )
    is_clear = is_clear or abs(whole.bias) > _STDERRS * whole.bias_stderr
    said = [f"{subject} {off(whole)} on average{'' if is_clear else ', which luck would explain'}."]
    if len(sources) > 1:
        worst, *others = why_figures.most_biased(sources)
        if why_figures.clear_bias(worst, len(sources)) > 0:
            typical = scale * float(np.median([abs(each.bias) for each in others]))
            said.append(
                f"The source that is most clearly off is “{worst.name}”, at {off(worst)} over "
                f"{worst.rows:,} rows. The others are typically off by {amount(typical, 2)}{unit}."
            )
        else:
            said.append("No source is off by more than luck would explain.")
    return said


def sources_table(sources: Sequence[Group], metric: Metric, target: Target) -> pd.DataFrame:
    scale = 100 if target.classes else 1
    rows = [
        (
            short(each.name, 30),
            f"{each.rows:,}",
            amount(each.error),
            amount(scale * each.bias, sign="+"),
            None if each.coverage is None else f"{each.coverage:.0%}",
        )
        for each in why_figures.most_biased(sources)[:_LISTED]
    ]
    table = pd.DataFrame(rows, columns=["source", "rows", metric.error_title, "bias", "covered"])
    return table.dropna(axis=1, how="all")


def few_labels_sentences(diagnosis: Diagnosis) -> list[str]:
    if not (found := diagnosis.few_labels):
        return ["The held-out sources have too few rows each to measure this."]
    whose = "each source's" if diagnosis.parts[-1].by_source else "the period's"
    gains = 1 - np.array(found.errors[1:]) / (found.errors[0] or 1)
    if gains.max() < 0.02:
        said = [f"Labels for {whose} earliest rows would not help by themselves."]
    else:
        # The fewest that buy most of it.
        index = int(np.argmax(gains >= 0.8 * gains.max()))
        said = [
            f"Labels for {whose} earliest {found.labels[1 + index]} rows would lower the error on "
            f"the later ones by {gains[index]:.0%}."
        ]
    if lacking := [str(each) for each in LABELS if each not in found.labels]:
        said.append(f"There are too few held-out rows to try {series(lacking)} labels.")
    of = f" of {found.sources:,} source{'s' * (found.sources > 1)}" * bool(
        diagnosis.parts[-1].by_source
    )
    return [*said, f"Every line is scored on the same {found.rows:,} later rows{of}."]


def few_labels_table(diagnosis: Diagnosis, metric: Metric) -> pd.DataFrame:
    found = diagnosis.few_labels
    rows = (
        [
            (labels or "none", amount(error), gap(found.errors[0], error) if labels else "")
            for labels, error in zip(found.labels, found.errors, strict=True)
        ]
        if found
        else []
    )
    return pd.DataFrame(rows, columns=["labels", metric.error_title, "change"])
