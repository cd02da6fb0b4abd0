"""The ten objectives, with the search spaces of the paper's Table 8."""

from wildtab_jax.objectives import adversarial, penalised, robust
from wildtab_jax.objectives.interface import Definition
from wildtab_jax.spaces import Hyperparameter, log_uniform, same_as, step_count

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

OBJECTIVES = {
    "erm": Definition(penalised.erm, {}),
    "coral": Definition(penalised.coral, _MATCHING, min_domains=2, cost=1.5),
    "dann": Definition(adversarial.dann, _DANN, min_domains=2, cost=5),
    "eqrm": Definition(robust.eqrm, _EQRM, min_domains=2, cost=0.5),
    "group_dro": Definition(robust.group_dro, _GROUP_DRO, min_domains=2),
    "ib_erm": Definition(penalised.ib_erm, _IB, cost=0.5),
    "ib_irm": Definition(penalised.ib_irm, _IRM | _IB, cost=0.5),
    "irm": Definition(penalised.irm, _IRM),
    "mmd": Definition(penalised.mmd, _MATCHING, min_domains=2, cost=4),
    "vrex": Definition(penalised.vrex, _VREX, min_domains=2),
}
