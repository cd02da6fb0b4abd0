"""The objectives, baselines and model that a config names, be they ours or the user's own."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from wildtab_jax.config import Config, Estimator
from wildtab_jax.core.errors import UserError, unknown
from wildtab_jax.core.families import REGISTRY, Role, family_names, find_family
from wildtab_jax.core.records import RUN_COLUMNS, Run
from wildtab_jax.core.target import CLASSIFICATION, REGRESSION
from wildtab_jax.data.dataset import Dataset
from wildtab_jax.models.extractor import Extractor
from wildtab_jax.models.family import NetworkFamily
from wildtab_jax.objectives import TABLE_RANGES, Definition, search_objectives
from wildtab_jax.planning import draws
from wildtab_jax.spaces import Hyperparameter, Space
from wildtab_jax.trainer import vetting
from wildtab_jax.trainer.sampling import batch_shape

_MAX_RUNS = 100_000
_VETTED_DRAWS = 6


class Method(NamedTuple):
    """A family under an objective. Its spaces are as the config edits them.

    Attributes:
        space: The hyperparameters that are its alone.
        whole_space: Those, with a network's own.
    """

    family: Any
    objective: str
    space: Space
    whole_space: Space


@dataclasses.dataclass(frozen=True)
class Methods:
    """What a search trains.

    Attributes:
        network: The family that every objective trains, with its edited `model_space`.
        by_name: Each under the name of its objective, or else of its family.
        digests: Of the code of each of the user's own, once `vet` has been called.
    """

    objectives: Mapping[str, Definition]
    network: NetworkFamily
    model_space: Space
    by_name: Mapping[str, Method]
    digests: Mapping[str, str] = dataclasses.field(default_factory=dict)


def find_methods(config: Config) -> Methods:
    """It needs no data, and so finds mistakes before any is loaded."""
    runs = len(config.objectives) * config.search.draws * config.search.seeds
    if runs > _MAX_RUNS:
        raise UserError(
            f"objectives, search.draws and search.seeds make {runs:,} runs; "
            f"the limit is {_MAX_RUNS:,}."
        )
    # Copies, so that JAX traces the user's code as it is now, and not as it was last compiled.
    own = {name: _copy(config, name) for name in config.own}
    others = {name: find_family(name, config.model, own) for name in config.baselines}
    network = find_family(config.model.name, config.model, own)
    for family in (network, *others.values()):
        family.check()

    is_papers = config.search.ranges == "paper" if config.search.ranges else config.data.name
    known = dict(search_objectives(config.train.irm_loss != "risk", for_table=not is_papers))
    known |= {name: each for name, each in own.items() if isinstance(each, Definition)}
    objectives = {name: known[name] for name in config.objectives}
    for name, each in objectives.items():
        if each.regression_only and config.data.task == CLASSIFICATION:
            raise UserError(f"The objective {name} is for {REGRESSION}. Take it out of objectives.")
    if network.name in own:
        ours = [each for name in objectives.keys() - own.keys() for each in objectives[name].space]
        _check_space(network.name, own[network.name].space, taken=["width", *ours])
    for name in objectives.keys() & own.keys():
        _check_space(name, objectives[name].space, taken=network.space)

    edits = config.search.space
    baselines = (find_family(name, config.model, {}) for name in family_names(Role.BASELINE))
    declared = (each.space for each in (network, *known.values(), *baselines))
    hyperparameters = dict.fromkeys(itertools.chain(*declared))
    for name in edits:
        if name not in hyperparameters:
            raise unknown(
                f"hyperparameter for {network.name} in search.space:", name, hyperparameters
            )
    narrowed = {} if is_papers else TABLE_RANGES
    shared, by_name = draws.edit(network.space, edits), {}
    for name, each in objectives.items():
        space = draws.edit({**each.space, **narrowed.get(name, {})}, edits)
        by_name[name] = Method(network, name, space, {**shared, **space})
    for name, family in others.items():
        space = draws.edit(family.space, edits)
        by_name[name] = Method(family, "erm", space, space)
    return Methods(objectives, network, shared, by_name)


def vet(
    methods: Methods, config: Config, runs: Sequence[Run], domains: int, dataset: Dataset
) -> Methods:
    """Tries the user's own code on the shapes that it will meet, and takes its digests."""
    network, target, inputs = methods.network, dataset.target, dataset.width
    own_runs = [run for run in runs if run.id.model == network.name]
    digests = model_digests(network, own_runs, inputs, target.outputs)

    def drawn(space: Space) -> list[dict[str, float]]:
        # As declared, since pinning a weight at zero is a fair experiment.
        whole = {**network.space, **space}
        return [draws.sample(whole, draw, 0, steps=10**9) for draw in range(_VETTED_DRAWS)]

    features = (*batch_shape(config.train.batch_size, domains), network.width)
    for name in config.own.keys() & methods.by_name.keys():
        if each := methods.objectives.get(name):
            digests[name] = vetting.vet_objective(
                each,
                drawn(each.space),
                features,
                inputs,
                domains,
                len(target.classes),
                config.loss,
            )
    return dataclasses.replace(methods, digests=digests)


def model_digests(
    network: NetworkFamily, runs: Sequence[Run], inputs: int, outputs: int
) -> dict[str, str]:
    """For the user's own model, one for each setting of its fields, which may branch."""
    digests = {}
    for run in runs if network.name not in REGISTRY else ():
        model = network.build(outputs, run.hparams)
        name = " ".join([network.name, *(f"{field}={value}" for field, value in model.static)])
        if name not in digests:
            hparams = {each: run.hparams[each] for each in network.space}
            digests[name] = vetting.vet_model(name, model, hparams, inputs)
    return digests


def _copy(config: Config, name: str) -> Any:
    given = config.own[name]
    if name == config.model.name and not isinstance(given, Extractor):
        raise UserError(f"model.name must be a name or an Extractor, and {name} is neither.")
    if name in config.objectives and not isinstance(given, Definition):
        raise UserError(f"objectives must hold names, or functions under @objective; got {name}.")
    if name in config.baselines and not isinstance(given, Estimator):
        raise UserError(
            f"baselines must hold names, or pairs of a name and an estimator; got {name}."
        )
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
