"""The candidate members. They differ on purpose, since a blend gains from unlike errors.

bend      Whether skewed inputs and a skewed target are put on a gentler scale.
recency   1 weighs all rows alike, and less leans on the latest.
time      Whether it sees the time, which stops near the end of training.
trend     Whether its linear part follows the time on into the future.
linear    Whether it has a linear part.
source    Whether trees see the source's history.
hiding    The share of a network's training rows whose source it is not told.
sigma     The spread of a network's first frequencies. 0 is none.
"""

from wildtab_jax.core.records import Run, RunId

_SHARED = {"bend": 1, "recency": 1, "time": 0, "trend": 0, "linear": 1}
_DEFAULTS = {
    "linear_member": {"bend": 1, "recency": 1, "trend": 0, "alpha": 1e-3},
    "trees_member": _SHARED
    | {"source": 0, "trees": 200, "reach": 14, "depth": 6, "leaf_rows": 10}
    | {"column_share": 0.5, "row_share": 0.8},
    "network_member": _SHARED
    | {"hiding": 0.5, "sigma": 0, "steps": 2000, "epochs": 60}
    | {"lr": 0.015, "weight_decay": 0.5, "dropout": 0.1},
}
# Those that matter most come first, since a short budget leaves out the last.
_CHANGES: list[tuple[str, dict[str, float]]] = [
    ("linear_member", {}),
    ("trees_member", {}),
    ("trees_member", {"source": 1, "time": 1, "trend": 1, "recency": 0.4, "reach": 20}),
    ("network_member", {"lr": 0.025}),
    ("network_member", {"sigma": 0.1, "time": 1, "recency": 0.6, "linear": 0}),
    ("linear_member", {"trend": 1, "recency": 0.6}),
    ("trees_member", {"source": 1, "time": 1, "recency": 0.6, "linear": 0}),
    ("network_member", {"sigma": 0.05, "hiding": 1, "weight_decay": 1.5, "lr": 0.008}),
    (
        "network_member",
        {"sigma": 0.05, "time": 1, "trend": 1, "recency": 0.45, "hiding": 0.25}
        | {"weight_decay": 0.1, "dropout": 0.03, "epochs": 100, "lr": 0.01},
    ),
    ("trees_member", {"linear": 0, "bend": 0}),
    ("network_member", {"trend": 1, "recency": 0.6, "weight_decay": 0.2, "lr": 0.01}),
    ("network_member", {"bend": 0, "steps": 600, "epochs": 12, "lr": 0.008, "hiding": 1}),
    ("linear_member", {"bend": 0}),
]
DRAWS = [
    Run(RunId(family, "erm", draw, 0), _DEFAULTS[family] | changes)
    for draw, (family, changes) in enumerate(_CHANGES)
]
