"""report.html: one page that needs no other file."""

import json
import math
from pathlib import Path

from matplotlib.figure import Figure

from wildtab_jax.analysis.ratios import LEVEL, MIN_GROUPS
from wildtab_jax.analysis.results import Results
from wildtab_jax.analysis.search_curves import (
    rank_correlation,
    search_curves,
    validation_against_test,
)
from wildtab_jax.analysis.verdict import compare_with_erm, out_of_domain_rows
from wildtab_jax.config import flatten
from wildtab_jax.core.files import atomic
from wildtab_jax.core.metrics import ESTIMATES, METRICS
from wildtab_jax.report import (
    canvas,
    classes,
    data_figures,
    deployment,
    figures,
    numbers,
    tables,
    why,
)
from wildtab_jax.report.answer import answer, how_good
from wildtab_jax.report.rendering import data_url, render

_LISTED_DIVERGED = 100


def write_page(results: Results, workdir: Path, rule: str, metric: str) -> None:
    study, runs = results.study, validation_against_test(results, rule)
    sources, periods = out_of_domain_rows(results).shape
    diverged = [record.run for record in results.records if record.status == "diverged"]
    curves, diagnosis = classes.class_curves(results, rule), results.diagnosis
    config = flatten(study.config.as_settings())
    # A page gets passed on, and folders name people and projects.
    config["data.path"] = config["data.path"] and Path(config["data.path"]).name
    page = render(
        "report.html",
        title=workdir.resolve().name,
        study=study,
        results=results,
        rule=rule,
        metric=METRICS[metric].title,
        how_good=how_good(results, rule),
        answer=answer(results, rule) + _gap_sentence(results, rule, metric),
        gist=diagnosis and why.summary(diagnosis),
        why=diagnosis and why.sections(diagnosis, study.data.target),
        recommended=deployment.sentences(results),
        notes=tables.notes(results, rule),
        unfinished=tables.unfinished(results),
        level=f"{LEVEL:.0%}",
        sources=sources if sources >= MIN_GROUPS else 0,
        periods=periods if periods >= MIN_GROUPS else 0,
        tables={
            "main": tables.main_table(results, rule, metric),
            "verdict": tables.verdict_table(results, rule),
            "rules": tables.rules_table(results, metric),
            "splits": tables.splits_table(results),
            "shifts": tables.shift_table(results, rule, metric),
            "folds": tables.fold_table(results, rule, metric),
            "coverage": deployment.coverage_table(results),
            "choices": tables.choices_table(results, rule),
        },
        curves=curves,
        thresholds=curves and classes.threshold_table(curves),
        estimates=ESTIMATES[study.loss],
        correlations={
            "all": numbers.number(rank_correlation(runs), 2),
            "chosen": numbers.number(rank_correlation(runs[runs["chosen"]]), 2),
        },
        diverged=[
            (
                study.method(run.id),
                run.id.draw,
                run.id.seed,
                f"{run.hparams.get('lr', math.nan):.3g}",
            )
            for run in diverged[:_LISTED_DIVERGED]
        ],
        diverged_count=len(diverged),
        config={name: json.dumps(value, ensure_ascii=False) for name, value in config.items()},
        images={name: data_url(each) for name, each in draw_figures(results, rule, metric).items()},
    )
    with atomic(workdir / "report.html") as path:
        path.write_text(page, encoding="utf-8", errors="replace")


def _gap_sentence(results: Results, rule: str, metric: str) -> list[str]:
    if not results.choices[rule].get("erm"):
        return []
    inside, outside = (
        results.score("erm", rule, split, metric)[0] for split in ("test_in", "test_out")
    )
    if math.isnan(inside + outside):
        return []
    digits = tables.digits_for(results, rule, metric)
    return [
        f"ERM's {METRICS[metric].title} goes from {numbers.number(inside, digits)} in domain "
        f"to {numbers.number(outside, digits)} out of domain ({numbers.gap(inside, outside)})."
    ]


def draw_figures(results: Results, rule: str, metric: str) -> dict[str, Figure]:
    """Those that there is anything to draw for."""
    runs = validation_against_test(results, rule)
    data = results.study.data
    with canvas.style():
        drawn: dict[str, Figure] = {
            "map": data_figures.split_map(data),
            "targets": data_figures.target_distributions(data),
        }
        if compare_with_erm(results, rule):
            drawn["verdict"] = figures.verdict(results, rule)
        if results.diagnosis:
            drawn |= why.draw(results.diagnosis, data.target)
        if by_class := classes.class_curves(results, rule):
            drawn["calibration"] = classes.calibration(by_class)
            drawn["thresholds"] = classes.precision_and_recall(by_class)
        curves = search_curves(results, rule)
        if curves and any(results.by_seed(method, rule) for method in results.methods):
            drawn |= {
                "in_and_out": figures.in_and_out(results, rule, metric),
                "by_source": figures.by_source(results, rule),
                "over_time": figures.over_time(results, rule),
                "validation": figures.validation_against_test(runs, results.metric),
                "search": figures.search_curves(curves, results.metric),
                "learning": figures.learning_curves(results, rule),
            }
    return drawn
