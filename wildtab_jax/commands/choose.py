"""Which predictor a folder and the user's flags name."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wildtab_jax.analysis.selection import best_per_seed
from wildtab_jax.config import Config, freeze
from wildtab_jax.core.errors import UserError, unknown
from wildtab_jax.core.families import REGISTRY, Role, family_names, own_code_needed
from wildtab_jax.core.records import KINDS, OBJECTIVE_NAMES, RECOMMENDED
from wildtab_jax.data.encoding.columns import from_json, used
from wildtab_jax.predict.folder import DESCRIPTION, read_predictor
from wildtab_jax.predict.members import Member
from wildtab_jax.predict.own_models import with_own
from wildtab_jax.predict.predictor import Predictor, Radius
from wildtab_jax.store import recommended
from wildtab_jax.store.diagnosis import stored_profile
from wildtab_jax.store.study import Study, code_setting, read_study, stored_folds


class RunFilter(NamedTuple):
    """A method's chosen run in every seed, unless a seed or a draw narrows that."""

    method: str | None = None
    seed: int | None = None
    draw: int | None = None
    selection: str | None = None


def load_predictor(folder: Path, wanted: RunFilter, own: Mapping[str, Any]) -> Predictor:
    """The `wanted` predictor of an export or a workdir. Of a backtest, it is the latest fold's."""
    narrowed = wanted._replace(method=None) != RunFilter()
    if (folder / DESCRIPTION).exists():
        predictor = read_predictor(folder)
        if narrowed or wanted.method not in (None, predictor.name):
            raise UserError(f"{folder} is an export, and holds only {predictor.name}.")
        return with_own(predictor, own)

    folder, study = latest_study(folder)
    method = wanted.method or (RECOMMENDED if study.config.recommend else next(iter(study.draws)))
    if method != RECOMMENDED:
        predictor = _from_runs(folder, study, wanted._replace(method=method), own)
        if predictor.own:
            _check_code(study, predictor)
        profile = stored_profile(folder, study, None if narrowed else method)
        return dataclasses.replace(predictor, profile=profile)
    if narrowed:
        raise UserError(
            "--seed, --draw and --selection choose among a method's runs. Add --method."
        )
    if not recommended.read_scores(folder, study):
        raise UserError(
            f"{folder} has no recommended predictor. Finish its search with "
            "--config.recommend=true, or name a method, as in --method=erm"
        )
    predictor = with_own(read_predictor(folder / recommended.FOLDER), own)
    return dataclasses.replace(predictor, profile=stored_profile(folder, study, method))


def latest_study(workdir: Path) -> tuple[Path, Study]:
    for folder in stored_folds(workdir)[-1:]:
        if study := read_study(folder):
            return folder, study
    raise UserError(f"{workdir} is neither an export nor a workdir with finished runs.")


def stored_config(study: Study, predictor: Predictor, own: Mapping[str, Any]) -> Config:
    """The search's config, for just the objectives that the predictor is made of."""
    runs, settings = [member.run.id for member in predictor.members], study.config.as_settings()
    objectives, methods = sorted({run.objective for run in runs}), set(map(study.method, runs))
    if absent := {*objectives, study.config.model.name} - {*OBJECTIVE_NAMES, *REGISTRY, *own}:
        raise own_code_needed(min(absent))
    # Only the edits of the model's space settle its padded shapes.
    edits = study.config.search.space
    space = {name: edits[name] for name in edits if f"search.space.{name}" in study.settings}
    settings |= {
        "objectives": objectives,
        "baselines": sorted(methods & set(family_names(Role.BASELINE))),
        "data": settings["data"] | {"path": study.data.path},
        "search": settings["search"] | {"space": space, "baseline_draws": None},
    }
    return freeze(settings, own)


def describe(predictor: Predictor) -> str:
    kinds = (
        {"test_out": "on test_out"} if f"test_out_{predictor.metric}" in predictor.scores else KINDS
    )
    scores = [
        f"{predictor.scores[name]:.4g} {where}"
        for kind, where in kinds.items()
        if (name := f"{kind}_{predictor.metric}") in predictor.scores
    ]
    measured = f", with {predictor.metric} {' and '.join(scores)}" if scores else ""
    headline = f"The predictor is {predictor.name}{measured}."
    meaning = [f"Each prediction is the {predictor.estimates}."] if predictor.estimates else []
    return " ".join([headline, *meaning, *predictor.notes])


def _from_runs(folder: Path, study: Study, wanted: RunFilter, own: Mapping[str, Any]) -> Predictor:
    # Orbax is slow to import, and an export does without it.
    from wildtab_jax.analysis.results import load_results
    from wildtab_jax.store.checkpoints import Checkpoints

    results, method = load_results(folder), str(wanted.method)
    rule, _ = results.view(wanted.selection, None)
    if method not in results.contenders:
        raise unknown("--method", method, results.methods)
    records = [
        each
        for each in (results.contenders[method] if wanted.draw is None else results.records)
        if each.finished and study.method(each.id) == method
        if wanted.seed in (None, each.run.id.seed) and wanted.draw in (None, each.run.id.draw)
    ]
    if not (choices := best_per_seed(records, rule)):
        raise UserError(f"{folder} has no such usable run of {method}. runs.csv lists its runs.")
    snapshots = Checkpoints(folder).snapshots({each.record.id for each in choices})
    if len(snapshots) < len(choices):
        raise UserError(
            f"Some of {method}'s weights in {folder} are damaged. Run its search again."
        )
    if not all(any(each.weights.values()) for each in snapshots.values()):
        raise UserError(f"{method} is your own estimator, which is scored but never stored.")
    members = [
        Member.of(snapshots[each.record.id], each.evaluation, 1 / len(choices), study.config.model)
        for each in choices
    ]
    # valid_out may have chosen these runs, so its errors are read off those that valid_in chooses.
    twins = best_per_seed(records, "average_in") if records[0].radii else []
    radii = [each.record.radii["valid_out"][each.evaluation] for each in twins]
    runs = ", ".join(f"draw {each.run.id.draw} of seed {each.run.id.seed}" for each in members)
    note = (
        f"It is {runs}."
        if len(members) == 1
        else f"It averages {runs}. Its scores are the mean of theirs."
    )
    data = study.data
    estimates = {each.family(own).estimates(study.metric, study.loss) for each in members}
    predictor = Predictor(
        method,
        data.target,
        study.metric.name,
        estimates=" or ".join(sorted(estimates)),
        encodings=used([from_json(each) for each in data.columns]),
        reading={"encoding": study.config.data.encoding, **data.readings},
        members=members,
        radius=Radius(float(np.mean(radii))) if radii else None,
        notes=[data.caveat, note] if data.caveat else [note],
    )
    return with_own(predictor, own).scored([each[:2] for each in choices])


def _check_code(study: Study, predictor: Predictor) -> None:
    from wildtab_jax.planning.methods import (
        model_digests,  # only the user's own model needs the trainer
    )

    runs, family = (
        [each.run for each in predictor.members],
        predictor.members[0].family(predictor.own),
    )
    digests = model_digests(family, runs, predictor.width, predictor.target.outputs)
    for name, digest in digests.items():
        if digest != study.methods.get(name, {}).get(code_setting(name)):
            raise UserError(f"The code of {name}, as JAX traces it, has changed since training.")
