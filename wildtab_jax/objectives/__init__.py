"""The ten objectives with the search spaces of the paper's Table 8, and the way to add one."""

import dataclasses
import functools

from wildtab_jax.objectives import adversarial, penalised, regression, robust
from wildtab_jax.objectives.interface import (
    Adversary,
    Batch,
    Definition,
    Objective,
    Outputs,
    Update,
    objective,
)
from wildtab_jax.spaces import Hyperparameter, log_uniform, same_as, step_count

__all__ = [
    "OBJECTIVES",
    "TABLE_RANGES",
    "WITH_IRM_PENALTY",
    "Adversary",
    "Batch",
    "Definition",
    "Objective",
    "Outputs",
    "Update",
    "objective",
    "search_objectives",
]

_MATCHING = {"penalty_weight": log_uniform(1, 0.1, 10)}
_IRM = {"irm_weight": log_uniform(100, 0.1, 1e5), "irm_anneal": step_count(500, 1, 1e4)}
_IB = {"ib_weight": log_uniform(100, 0.1, 1e5), "ib_anneal": step_count(500, 1, 1e4)}
_VREX = {"vrex_weight": log_uniform(10, 0.1, 1e5), "vrex_anneal": step_count(500, 1, 1e4)}
_GROUP_DRO = {"eta": log_uniform(0.01, 1e-3, 10)}
_EQRM = {
    "quantile": Hyperparameter(0.75, (0.5, 0.99), limits=(1e-6, 0.999999)),
    "burnin": step_count(500, 10**2.5, 10**3.5),
    "lr_after_burnin": same_as("lr"),
}
_DANN = {
    "adv_weight": log_uniform(1, 0.01, 100),
    "disc_steps": Hyperparameter(1, (1, 7), log=True, integer=True, limits=(1, 1000)),
    "grad_penalty": log_uniform(0, 0.01, 10),
    "beta1": Hyperparameter(0.5, choices=(0, 0.5), limits=(0, 0.999999)),
    "disc_lr": same_as("lr"),
    "disc_weight_decay": same_as("weight_decay"),
}
# On a user's table runs are short, and most of the paper's weights would stall them. These were
# chosen on validation rows: from where a penalty begins to act, to where it doubles the error.
_TABLE_IRM = {"irm_weight": log_uniform(0.1, 0.02, 1), "irm_anneal": step_count(8000, 6000, 12_000)}
_TABLE_IB = {"ib_weight": log_uniform(1, 0.1, 10)}
TABLE_RANGES = {
    "dann": {
        "adv_weight": log_uniform(0.1, 0.01, 0.3),
        "disc_steps": dataclasses.replace(_DANN["disc_steps"], range=(1, 2)),
    },
    "ib_erm": _TABLE_IB,
    "ib_irm": _TABLE_IRM | _TABLE_IB,
    "irm": _TABLE_IRM,
    "mmd": {"penalty_weight": log_uniform(0.1, 0.02, 0.3)},
    "vrex": {"vrex_weight": log_uniform(3, 0.3, 10)},
}

_DEFINITIONS = (
    Definition("erm", penalised.erm, {}),
    Definition("coral", penalised.coral, _MATCHING, min_domains=2, cost=1.5),
    Definition("dann", adversarial.dann, _DANN, min_domains=2, cost=5),
    Definition("eqrm", robust.eqrm, _EQRM, min_domains=2, cost=0.5),
    Definition("group_dro", robust.group_dro, _GROUP_DRO, min_domains=2),
    Definition("ib_erm", penalised.ib_erm, _IB, cost=0.5),
    Definition("ib_irm", penalised.ib_irm, _IRM | _IB, cost=0.5),
    Definition("irm", penalised.irm, _IRM),
    Definition("mmd", penalised.mmd, _MATCHING, min_domains=2, cost=4),
    Definition("vrex", penalised.vrex, _VREX, min_domains=2),
    regression.anchor,
    regression.c_mixup,
)
OBJECTIVES = {each.name: each for each in _DEFINITIONS}
WITH_IRM_PENALTY = ("irm", "ib_irm")


@functools.cache
def search_objectives(squared: bool, for_table: bool) -> dict[str, Definition]:
    """`OBJECTIVES`, with IRM's penalty in the form that a search takes.

    Args:
        squared: Whether a regression's is taken on the squared loss. `penalties.irm` says why.
        for_table: Whether it is off until its anneal. It is zero for a prediction of zero, and so
            would hold a domain with far targets where an untrained model starts.
    """
    form = {"squared": squared, "early": float(not for_table)}
    return OBJECTIVES | {
        name: dataclasses.replace(each, build=functools.partial(each.build, **form))
        for name, each in OBJECTIVES.items()
        if name in WITH_IRM_PENALTY
    }
