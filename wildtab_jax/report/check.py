"""What `wildtab check` says: in the terminal, on its page, and to Python."""

import csv
import dataclasses
import html
import io
import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from wildtab_jax.analysis.shift.alarm import BIAS, ERROR, INTERVALS, LEAST_IMPORTANCE, Findings
from wildtab_jax.analysis.shift.diagnosis import LEAST_GROUP_ROWS, groups_of
from wildtab_jax.analysis.shift.tally import EVERY_SOURCE
from wildtab_jax.core.console import print_table
from wildtab_jax.core.records import COVERAGE
from wildtab_jax.core.target import Target
from wildtab_jax.report import canvas, why, why_figures
from wildtab_jax.report.numbers import amount, named, series
from wildtab_jax.report.rendering import data_url, render
from wildtab_jax.store.diagnosis import Group

_PRINTED, _LISTED, _NAMED = 5, 50, 3
_ROUGH = (
    "This model was stored without a profile of its training rows. A number's shift is judged by "
    "its mean alone, and rare labels count as new. Fit it again, or repeat its search, for more."
)


@dataclasses.dataclass(frozen=True, repr=False)
class Check:
    """A model set against new rows."""

    findings: Findings
    target: Target
    reading_notes: Sequence[str]

    @property
    def refit(self) -> bool:
        """Whether the verdict is to refit."""
        return self.findings.reason is not None

    @property
    def inputs(self) -> pd.DataFrame:
        """As in inputs.csv."""
        return self.findings.inputs

    @property
    def sources(self) -> pd.DataFrame:
        """As in sources.csv."""
        return self.findings.sources

    @property
    def error(self) -> float:
        """Over the rows that have a target. NaN if none has."""
        return self.findings.accuracy.found.error if self.findings.accuracy else math.nan

    @property
    def promised(self) -> float:
        """The error that the model promised for such a mix of sources, or NaN."""
        return self.findings.accuracy.promised if self.findings.accuracy else math.nan

    @property
    def command(self) -> str:
        """One that fits the model again, given the old and the new rows in one table."""
        fields = {"data.path": "ALL_ROWS.csv", **self.findings.profile.settings}
        flags = [f"--config.{name}={_as_typed(value)}" for name, value in fields.items()]
        return shlex.join(
            ["wildtab", "fit", "--config=configs/table.py", *flags, "--output=refitted"]
        )

    @property
    def verdict(self) -> str:
        """One sentence: carry on, or refit, with the command."""
        if not self.refit:
            return f"{_headline(self.findings)}."
        return f"{_headline(self.findings)}; {_advice(self.findings)}: {self.command}"

    @property
    def notes(self) -> list[str]:
        return [*self.reading_notes, *([_ROUGH] if self.findings.profile.is_rough else [])]

    def __repr__(self) -> str:
        return "\n".join([*_sentences(self), self.verdict])

    def _repr_html_(self) -> str:
        return "".join(f"<p>{html.escape(line)}</p>" for line in repr(self).splitlines())


def print_check(console: Console, check: Check, page: Path | None) -> None:
    findings = check.findings
    console.print(f"Checked {findings.rows:,} rows against the model's training rows.\n")
    print_table(console, _inputs_table(findings).head(_PRINTED))
    if findings.accuracy and len(findings.sources) > 1:
        print_table(console, _sources_table(check).head(_PRINTED))
    console.print("\n".join(_sentences(check)))
    if page:
        console.print(f"The report is {page}, beside inputs.csv and sources.csv.")
    console.print(f"\n{check.verdict}")


def check_page(check: Check) -> str:
    findings, target = check.findings, check.target
    with canvas.style():
        drawn = why_figures.inputs(findings.profile, findings.moves, "new rows")
        if len(groups := _source_groups(findings)) > 1:
            axis = why.bias_axis(target, findings.profile.rarest)
            drawn["bias_by_source"] = why_figures.bias_by_source({"sources": groups}, *axis)
    has_sources = list(findings.sources.index) != [EVERY_SOURCE]
    return render(
        "check.html",
        check=check,
        headline=f"{_headline(findings)}.",
        advice=_advice(findings).capitalize(),
        accuracy=_accuracy_sentences(check),
        bias_of=why.bias_meaning(target, findings.profile.rarest),
        moved=_moved_sentences(findings),
        novel=_novel_sentences(findings),
        least_importance=f"{LEAST_IMPORTANCE:.0%}",
        least_rows=LEAST_GROUP_ROWS,
        tables={
            "inputs": _inputs_table(findings),
            "sources": _sources_table(check) if has_sources else pd.DataFrame(),
        },
        images={name: data_url(each) for name, each in drawn.items()},
    )


def _headline(findings: Findings) -> str:
    accuracy, inputs = findings.accuracy, findings.inputs
    if accuracy and findings.reason == ERROR:
        ratio = accuracy.found.error / accuracy.promised
        return f"Refit: the error is {amount(ratio, 2)} times what was promised"
    if accuracy and findings.reason == BIAS:
        bias, side = accuracy.found.bias, "high" if accuracy.found.bias > 0 else "low"
        return f"Refit: the predictions are {amount(abs(bias))} too {side} on average"
    if accuracy and findings.reason == INTERVALS:
        covered = f"{accuracy.found.coverage:.0%}"
        return f"Refit: the {COVERAGE:.0%} intervals cover only {covered} of the rows"
    if findings.reason:
        moved = list(inputs[inputs["moved"]].sort_values("importance", ascending=False).index)
        verb = "has" if len(moved) == 1 else "have"
        names = series(list(map(named, moved)), _NAMED)
        return f"Refit: the model relies on {names}, which {verb} moved far"
    if not accuracy or math.isnan(accuracy.promised):
        return "Carry on: the inputs that matter have moved no more than is usual for such rows"
    if accuracy.found.error <= accuracy.promised:
        return "Carry on: the error is within what was promised"
    if accuracy.found.error <= accuracy.usual:
        return "Carry on: the error is as usual for rows with such predictions"
    return "Carry on: the error is not clearly above what was promised"


def _advice(findings: Findings) -> str:
    when = "" if findings.accuracy else "once they have targets, "
    return f"{when}put the new rows in one table with the old, and run"


def _sentences(check: Check) -> list[str]:
    found = check.findings
    return [
        *_accuracy_sentences(check),
        *_moved_sentences(found),
        *_novel_sentences(found),
        *check.notes,
    ]


def _accuracy_sentences(check: Check) -> list[str]:
    if not (accuracy := check.findings.accuracy):
        return []
    found, title = accuracy.found, check.findings.scoring.metric.error_title
    said = [
        f"On the {found.rows:,} rows with a target, the error is {amount(found.error)}, as {title}."
    ]
    if math.isnan(accuracy.promised):
        said.append("The model holds no score to set that against.")
    else:
        harder = f", or {amount(accuracy.usual)} for rows with such predictions"
        said += [
            f"The model promised {amount(accuracy.promised)}"
            f"{harder if accuracy.usual > 1.05 * accuracy.promised else ''}.",
            f"Luck and a small drift could explain an error of {amount(accuracy.limit)}.",
        ]
    if found.coverage is not None:
        # Never more than the intervals claim.
        held = accuracy.promised_coverage < COVERAGE - 0.005
        before = f", against {accuracy.promised_coverage:.0%} of the held-out ones" if held else ""
        said.append(
            f"Its {COVERAGE:.0%} intervals cover {found.coverage:.0%} of these rows{before}."
        )
    groups, rarest = _source_groups(check.findings), check.findings.profile.rarest
    # A bias past its limit must not also be put down to luck.
    is_past = abs(found.bias) > accuracy.bias_limit
    overall, *by_source = why.bias_sentences(found, groups, check.target, rarest, is_clear=is_past)
    if is_past:
        overall += f" Luck and a small drift could explain a bias of {amount(accuracy.bias_limit)}."
    return [*said, overall, *by_source]


def _moved_sentences(findings: Findings) -> list[str]:
    said, inputs = why.moved_sentences(findings.profile, findings.moves), findings.inputs
    if beyond := list(map(named, inputs.index[inputs["moved"]])):
        said.append(f"Beyond what training's own periods and sources explain: {series(beyond)}.")
    elif len(said) > 1:
        said.append(
            "None of that goes beyond what is usual for so short a period or so few sources."
        )
    return said


def _novel_sentences(findings: Findings) -> list[str]:
    """The sources and levels that training lacked."""

    def counted(rows: Mapping[str, int], noun: str, where: str = "") -> str:
        names = series([f"“{canvas.short(name, 40)}”" for name in rows], _NAMED)
        return (
            f"{len(rows):,} new {noun}{'s' * (len(rows) > 1)}{where}, with "
            f"{_share(sum(rows.values()) / findings.rows)} of the rows: {names}."
        )

    new = findings.sources["rows"][findings.sources["new"].fillna(False).astype(bool)]
    said = [counted(new.to_dict(), "source")] if len(new) else []
    columns = sorted(findings.new_levels.items(), key=lambda each: -each[1].total())
    said += [
        counted(dict(rows.most_common()), "level", f" of {named(name)}")
        for name, rows in columns[:_PRINTED]
    ]
    if more := [named(name) for name, _ in columns[_PRINTED:]]:
        said.append(f"There are new levels in {series(more)} too.")
    return said or [
        "There are no new sources or levels."
        if findings.profile.sources
        else "There are no new levels."
    ]


def _inputs_table(findings: Findings) -> pd.DataFrame:
    shown = findings.inputs.head(_LISTED)
    table = shown[["shift", "limit", "importance", "out_of_range"]].map("{:.0%}".format)
    table = table.rename(
        columns={"out_of_range": "out of range"}, index=lambda name: canvas.short(name, 30)
    )
    return table.assign(moved=["yes" * each for each in shown["moved"]]).reset_index()


def _sources_table(check: Check) -> pd.DataFrame:
    """With targets, those furthest above their promise come first."""
    sources, scale = check.sources, 100 if check.target.classes else 1
    table = pd.DataFrame({"rows": sources["rows"].map("{:,}".format)})
    if check.findings.profile.sources:
        table["new"] = ["yes" * each for each in sources["new"]]
    if check.findings.accuracy:
        excess = (sources["error"] - sources["promised"].fillna(0)) * sources["labelled"] ** 0.5
        table["error"], table["promised"] = (
            sources[name].map(amount) for name in ("error", "promised")
        )
        table["bias"] = (scale * sources["bias"]).map(lambda each: amount(each, sign="+"))
        if sources["coverage"].notna().any():
            table["covered"] = sources["coverage"].map("{:.0%}".format, "ignore").fillna("-")
        order = excess[sources["labelled"] >= LEAST_GROUP_ROWS].sort_values(ascending=False).index
        table = table.loc[order]
    return (
        table.head(_LISTED)
        .rename(index=lambda name: canvas.short(name, 24))
        .reset_index(names="source")
    )


def _source_groups(findings: Findings) -> list[Group]:
    if not findings.accuracy:
        return []
    scores = findings.sources.assign(rows=findings.sources["labelled"])
    return groups_of(scores[scores["rows"] >= LEAST_GROUP_ROWS])


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def _as_typed(value: Any) -> str:
    """As a flag's parser reads it back."""
    if not isinstance(value, list | tuple):
        return str(value).lower() if isinstance(value, bool) else str(value)
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(value)
    # Brackets keep a list whole, even if its first name starts with one.
    return f"({line.getvalue()})" if line.getvalue()[:1] in "([" else line.getvalue()
