"""The objectives, baselines and model that a config names, be they ours or the user's own."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from wildtab_jax import models, search
from wildtab_jax.baselines import BASELINES, installed
from wildtab_jax.config import Config, Model
from wildtab_jax.errors import UserError, unknown
from wildtab_jax.models.extractor import Extractor
from wildtab_jax.objectives import OBJECTIVES, Definition
from wildtab_jax.records import RESIDUAL, RUN_COLUMNS, Run
from wildtab_jax.spaces import Hyperparameter, Space
from wildtab_jax.trainer import vetting
from wildtab_jax.trainer.sampling import batch_shape

_MAX_RUNS = 100_000
_VETTED_DRAWS = 6


@dataclasses.dataclass(frozen=True)
class Methods:
    """What a search compares, with the search spaces as its config edits them.

    Attributes:
        model_space: Shared by every objective.
        spaces: Each objective's own, and each baseline's.
        digests: Of the code of each of the user's own, once `vet` has been called.
    """

    objectives: Mapping[str, Definition]
    extractor: Extractor | None
    model_space: Space
    spaces: Mapping[str, Space]
    digests: Mapping[str, str] = dataclasses.field(default_factory=dict)


def find_methods(config: Config) -> Methods:
    """It needs no data, and so finds mistakes before any is loaded."""
    for name in config.baselines:
        installed(name)
    runs = len(config.objectives) * config.search.draws * config.search.seeds
    if runs > _MAX_RUNS:
        raise UserError(
            f"objectives, search.draws and search.seeds make {runs:,} runs; "
            f"the limit is {_MAX_RUNS:,}."
        )
    models.model_width(config.model)

    # Copies, so that JAX traces the user's code as it is now, and not as it was last compiled.
    own = {name: _copy(config, name) for name in config.own}
    extractor = own.pop(config.model.name, None)
    known = OBJECTIVES | {name: each for name, each in own.items() if isinstance(each, Definition)}
    objectives = {name: known[name] for name in config.objectives}
    for name, each in objectives.items():
        if each.regression_only and config.data.task != "regression":
            raise UserError(f"The objective {name} is for regression. Take it out of objectives.")
    model_space = models.model_space(config.model, extractor)
    if extractor:
        ours = [each for name in objectives.keys() - own.keys() for each in objectives[name].space]
        _check_space(extractor.name, extractor.space, taken=["width", *ours])
    for name in objectives.keys() & own.keys():
        _check_space(name, objectives[name].space, taken=model_space)

    edits = config.search.space
    declared = {name: each.space for name, each in (known | BASELINES).items()}
    hyperparameters = dict.fromkeys(itertools.chain(model_space, *declared.values()))
    for name in edits:
        if name not in hyperparameters:
            raise unknown(
                f"hyperparameter for {config.model.name} in search.space:", name, hyperparameters
            )
    spaces = {name: search.edit(declared[name], edits) for name in (*objectives, *config.baselines)}
    if config.recommend:
        spaces[RESIDUAL] = {}
    return Methods(objectives, extractor, search.edit(model_space, edits), spaces)


def vet(
    methods: Methods, config: Config, runs: Sequence[Run], domains: int, inputs: int, classes: int
) -> Methods:
    """Tries the user's own code on the shapes that it will meet, and takes its digests."""
    digests: dict[str, str] = {}
    width = models.model_width(config.model)
    model_space = models.model_space(config.model, methods.extractor)
    if methods.extractor:
        digests |= model_digests(methods.extractor, config.model, runs, inputs, classes)

    def draws(space: Space) -> list[dict[str, float]]:
        # As declared, since pinning a weight at zero is a fair experiment.
        whole = {**model_space, **space}
        return [search.sample(whole, draw, 0, steps=10**9) for draw in range(_VETTED_DRAWS)]

    loss = "cross_entropy" if classes else config.train.loss
    features = (*batch_shape(config.train.batch_size, domains), width)
    for name, each in methods.objectives.items():
        if name in config.own and name in methods.spaces:
            digests[name] = vetting.vet_objective(
                each, draws(each.space), features, inputs, domains, classes, loss
            )
    return dataclasses.replace(methods, digests=digests)


def model_digests(
    extractor: Extractor, settings: Model, runs: Sequence[Run], inputs: int, classes: int
) -> dict[str, str]:
    """One for each setting of its fields among the runs, since each may take another branch."""
    digests, space = {}, models.model_space(settings, extractor)
    for run in runs:
        if not run.id.is_baseline:
            model = extractor.build(models.model_width(settings), classes or 1, run.hparams)
            name = " ".join(
                [extractor.name, *(f"{field}={value}" for field, value in model.static)]
            )
            if name not in digests:
                hparams = {each: run.hparams[each] for each in space}
                digests[name] = vetting.vet_model(name, model, hparams, inputs)
    return digests


def _copy(config: Config, name: str) -> Any:
    given = config.own[name]
    if name == config.model.name and not isinstance(given, Extractor):
        raise UserError(f"model.name must be a name or an Extractor, and {name} is neither.")
    if name in config.objectives and not isinstance(given, Definition):
        raise UserError(f"objectives must hold names, or functions under @objective; got {name}.")
    return dataclasses.replace(given)


def _check_space(owner: str, space: Space, taken: Collection[str]) -> None:
    for name, declared in space.items():
        if not isinstance(declared, Hyperparameter):
            raise UserError(
                f"{owner}'s hyperparameter {name} must come from wildtab_jax.spaces, "
                f"as in log_uniform(1, 0.1, 10); got {declared!r}."
            )
        if name in taken or name in RUN_COLUMNS or not re.fullmatch(r"[a-z]\w*", name):
            raise UserError(f"{owner} cannot call a hyperparameter {name!r}. Choose another name.")
