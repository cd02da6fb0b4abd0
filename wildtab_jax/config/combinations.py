"""Settings that need, or exclude, one another. None may be set and then have no effect."""

import dataclasses
import itertools
from typing import Any

from wildtab_jax.core.errors import UserError, unknown
from wildtab_jax.core.families import REGISTRY, Role, family_names
from wildtab_jax.core.metrics import METRICS
from wildtab_jax.core.records import OBJECTIVE_NAMES
from wildtab_jax.core.target import CLASSIFICATION, REGRESSION

_FOR_ANY_DATA = {"name", "path", "task", "drop", "split_seed", "train_fraction"}
_FOR_VESSELS = {"source_bins", "valid_share"}
_BY_HAND = ("valid_sources", "test_sources", "valid_from", "test_from")
# Each field, with the fields of which it needs at least one.
_NEEDS = {
    **dict.fromkeys(["source_bins", "valid_sources", "test_sources"], ("source",)),
    **dict.fromkeys(["valid_from", "test_from"], ("time", "time_from_row_order")),
    **dict.fromkeys(["date_format", "time_zone"], ("time",)),
}


def check_combinations(config: Any) -> None:
    data = config.data
    given = {
        each.name for each in dataclasses.fields(data) if getattr(data, each.name) != each.default
    }
    if not config.objectives:
        raise UserError("objectives must be a list of at least one name.")
    for kind, names, known in (
        ("objective", config.objectives, (*OBJECTIVE_NAMES, *config.own)),
        ("baseline", config.baselines, (*family_names(Role.BASELINE), *config.own)),
        ("model.name", [config.model.name], (*family_names(Role.NETWORK), *config.own)),
    ):
        if misspelt := [name for name in names if name not in known]:
            raise unknown(kind, misspelt[0], known)
    for owner, entry in REGISTRY.items():
        for name in entry.fields:
            is_set = getattr(config.model, name) != getattr(type(config.model), name)
            if is_set and name not in getattr(REGISTRY.get(config.model.name), "fields", ()):
                raise UserError(f"model.{name} needs model.name={owner}.")
    task = data.task or (config.metric and METRICS[config.metric].task)
    if config.metric and METRICS[config.metric].task != task:
        raise UserError(f"metric={config.metric} is not for data.task={task}.")
    if task == CLASSIFICATION and config.train.loss not in (None, "mae"):
        raise UserError(
            f"train.loss is for {REGRESSION}. Classification always uses cross-entropy."
        )
    if data.name:
        allowed = _FOR_ANY_DATA | (set() if data.name == "weather" else _FOR_VESSELS)
        if data.name != "weather" and task == CLASSIFICATION:
            raise UserError(f"data.task cannot be {task} for {data.name}. Use configs/table.py.")
        allowed |= set() if data.calendar else {"calendar"}
        if fixed := sorted(given - allowed):
            raise UserError(f"data.{fixed[0]} cannot be set for {data.name}. Use configs/table.py.")
        if data.name != "weather" and not data.source_bins:
            raise UserError(f"data.source_bins must give the wind intervals for {data.name}.")
        return

    if "valid_share" in given:
        raise UserError("data.valid_share is for the vessel data. Set data.valid_from instead.")
    for name, example in (("path", "sales.csv"), ("target", "COLUMN")):
        if name not in given:
            raise UserError(f"data.{name} is not set. Add --config.data.{name}={example}")
    for name, needed in _NEEDS.items():
        if name in given and not given.intersection(needed):
            raise UserError(f"data.{name} needs {' or '.join(f'data.{each}' for each in needed)}.")
    by_hand = itertools.product(("split_column", "folds"), _BY_HAND)
    for pair in (("time", "time_from_row_order"), ("split_column", "folds"), *by_hand):
        if given.issuperset(pair):
            raise UserError("data.{} and data.{} cannot both be set.".format(*pair))
