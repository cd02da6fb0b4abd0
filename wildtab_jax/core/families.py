"""The model families. To add one, write its class and list it in `REGISTRY`.

A family owns its search space, its fitting, what is stored of it and its loading.
The registry only says where each is, so that a name is checked before JAX is imported.
"""

import dataclasses
import enum
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from wildtab_jax.core.errors import UserError
from wildtab_jax.core.metrics import ESTIMATES, Metric
from wildtab_jax.core.records import Arrays
from wildtab_jax.core.target import Target
from wildtab_jax.spaces import Space

# From `[row, input]` to `[row, output]` standardised values or logits.
Forward = Callable[[np.ndarray], np.ndarray]


class Role(enum.Enum):
    NETWORK = "network"  # trained under each objective, if `model.name` names it
    BASELINE = "baseline"  # fitted by its own library, if `baselines` lists it
    MEMBER = "member"  # a part of the recommended predictor, which is never compared by itself


class Entry(NamedTuple):
    """A family's place in the package.

    Attributes:
        fields: Those of `model` that it alone uses. With any, a config file's width is not for it.
        noun: What a member is called in a report.
    """

    role: Role
    path: str
    fields: tuple[str, ...] = ()
    noun: str = ""


CONSTANT = "constant"  # what every other model must beat
REGISTRY = {
    "mlp": Entry(Role.NETWORK, "models.mlp:MLPFamily"),
    "mlp_plr": Entry(Role.NETWORK, "models.mlp:PeriodicFamily"),
    "mlp_t_lr": Entry(Role.NETWORK, "models.mlp:BinnedFamily"),
    "ft_transformer": Entry(
        Role.NETWORK, "models.transformer:TransformerFamily", ("blocks", "heads")
    ),
    CONSTANT: Entry(Role.BASELINE, "baselines.constant:Constant"),
    "ridge": Entry(Role.BASELINE, "baselines.linear:Ridge"),
    "xgboost": Entry(Role.BASELINE, "baselines.trees:XGBoost"),
    "catboost": Entry(Role.BASELINE, "baselines.trees:CatBoost"),
    "linear_member": Entry(Role.MEMBER, "members.linear:LinearMember", noun="linear model"),
    "trees_member": Entry(Role.MEMBER, "members.trees:TreesMember", noun="boosted tree model"),
    "network_member": Entry(Role.MEMBER, "members.network:NetworkMember", noun="network"),
    # Of the recipe's first version, whose workdirs and exports hold some.
    "residual": Entry(Role.MEMBER, "models.residual:ResidualFamily", noun="residual network"),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Family:
    """What every kind of model offers. Networks and baselines each add how they are fitted.

    Attributes:
        settings: The config's `model`.
        own: The user's own definitions, by name.
    """

    name: str
    settings: Any
    own: Mapping[str, Any]

    @property
    def space(self) -> Space:
        return {}

    @property
    def own_code(self) -> str | None:
        """The name of the user's own definition that it is made of, if it is."""
        return None if self.name in REGISTRY else self.name

    def check(self) -> None:
        """Raises `UserError` if it cannot be used as it is set up or installed."""

    def estimates(self, metric: Metric, loss: str) -> str:
        """What its prediction is, after fitting by this loss: a median, a mean or a class."""
        return ESTIMATES[loss]

    def description(self) -> str:
        """What tells it from another of its name, if it is the user's own and is not traced."""
        return ""

    def stopping_at(self, hparams: Mapping[str, float], step: int) -> Mapping[str, float]:
        """The hyperparameters of a run that ends at one of its checkpoints."""
        return hparams

    def load(self, weights: Arrays, hparams: Mapping[str, float], target: Target) -> Forward:
        raise NotImplementedError


def family_names(role: Role) -> list[str]:
    return [name for name, entry in REGISTRY.items() if entry.role is role]


def is_member(name: str) -> bool:
    return name in family_names(Role.MEMBER)


def load_family(path: str) -> type[Family]:
    return pkgutil.resolve_name(f"wildtab_jax.{path}")


def find_family(name: str, settings: Any, own: Mapping[str, Any]) -> Any:
    """Ours of that name, or else the user's own."""
    if name in REGISTRY:
        return load_family(REGISTRY[name].path)(name, settings, own)
    if not hasattr(own.get(name), "family"):
        raise own_code_needed(name)
    return own[name].family(name, settings, own)


def own_code_needed(name: str) -> UserError:
    return UserError(
        f"{name} is your own code, which is never stored. Add --config=FILE, with the config that "
        "defines it, or from Python pass it in own=[...]."
    )
