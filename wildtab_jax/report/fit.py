"""What `wildtab fit` says of its model, in the terminal and on its page."""

from collections import Counter, defaultdict
from pathlib import Path

import pandas as pd
from rich.console import Console

from wildtab_jax.core.console import print_table
from wildtab_jax.core.families import REGISTRY
from wildtab_jax.core.metrics import METRICS
from wildtab_jax.core.records import COVERAGE, KINDS
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.report.numbers import decimals, number
from wildtab_jax.store.diagnosis import Diagnosis

_HARDLY = 0.97  # of a constant's error


def quality_table(predictor: Predictor) -> pd.DataFrame:
    """A row for each kind of held-out row that there was."""
    scores, metric = predictor.scores, METRICS[predictor.metric]
    digits, rows = decimals(v for k, v in scores.items() if k.endswith(metric.name)), []
    for kind, (error, constant) in _errors(predictor).items():
        row = {"scored": KINDS[kind], "rows": f"{scores[f'{kind}_rows']:,.0f}"}
        row[metric.title] = number(metric.flip(error), digits)
        row["of a constant"] = number(metric.flip(constant), digits)
        if f"{kind}_coverage" in scores:
            row[f"{COVERAGE:.0%} intervals cover"] = f"{scores[f'{kind}_coverage']:.0%}"
            row["mean width"] = number(scores[f"{kind}_width"], digits)
        rows.append(row)
    return pd.DataFrame(rows)


def sentences(predictor: Predictor) -> list[str]:
    """How good the model is, and what it predicts."""
    metric, said = METRICS[predictor.metric], []
    for kind, (error, constant) in _errors(predictor).items():
        if error < _HARDLY * constant:
            gain = f"{1 - error / constant:.0%} less error than a constant"
        else:
            gain = f"{'hardly less' if error < constant else 'no less'} error than a constant"
        score = f"{metric.title} is {metric.flip(error):.4g}"
        said.append(f"{KINDS[kind].capitalize()} its {score}, which is {gain}.")
    return [*said, *_about(predictor)]


def members_table(predictor: Predictor) -> pd.DataFrame:
    counts, new, known = (
        Counter[str](),
        defaultdict[str, float](float),
        defaultdict[str, float](float),
    )
    for member in predictor.members:
        noun = REGISTRY[member.run.id.model].noun
        counts[noun] += 1
        new[noun] += member.shares[0]
        known[noun] += member.shares[1]
    rows = [(noun, counts[noun], f"{new[noun]:.0%}", f"{known[noun]:.0%}") for noun in counts]
    table = pd.DataFrame(rows, columns=["kind", "members", "share for new sources", "for known"])
    has_sources = "held_out_rows" not in predictor.scores
    return (
        table if has_sources else table.iloc[:, :3].set_axis(["kind", "members", "share"], axis=1)
    )


def print_summary(predictor: Predictor, console: Console) -> None:
    console.print()
    print_table(console, quality_table(predictor))
    console.print(*sentences(predictor), sep="\n")


def write_page(predictor: Predictor, dataset: Dataset, diagnosis: Diagnosis, folder: Path) -> None:
    # Matplotlib is slow to import, and a fit without a page does without it.
    from wildtab_jax.report import canvas, why
    from wildtab_jax.report.rendering import data_url, render

    metric = METRICS[predictor.metric]
    with canvas.style():
        drawn = why.draw(diagnosis, predictor.target)
    page = render(
        "fit.html",
        target=predictor.target.name,
        rows=f"{len(dataset.splits['train'].rows):,}",
        how_good=[
            why.against_constant(metric, *errors, KINDS[kind].removeprefix("on "))
            for kind, errors in _errors(predictor).items()
        ],
        about=_about(predictor),
        gist=why.summary(diagnosis),
        why=why.sections(diagnosis, predictor.target),
        notes=dataset.notes,
        images={name: data_url(each) for name, each in drawn.items()},
        tables={"quality": quality_table(predictor), "members": members_table(predictor)},
    )
    (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")


def _about(predictor: Predictor) -> list[str]:
    return [f"Each prediction is the {predictor.estimates}.", *predictor.notes]


def _errors(predictor: Predictor) -> dict[str, tuple[float, float]]:
    """The model's and a constant's, for each kind of held-out row."""
    scores, metric = predictor.scores, METRICS[predictor.metric]
    return {
        kind: tuple(metric.flip(scores[f"{kind}_{who}{metric.name}"]) for who in ("", "constant_"))
        for kind in KINDS
        if f"{kind}_{metric.name}" in scores
    }
