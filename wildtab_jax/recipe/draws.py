"""The candidate members. They differ on purpose, since a blend gains from unlike errors.

bend      Whether skewed inputs and a skewed target are put on a gentler scale.
recency   1 weighs all rows alike, and less leans on the latest.
time      Whether it sees the time, which stops near the end of training.
trend     Whether its linear part follows the time on into the future.
linear    Whether it has a linear part.
source    Whether trees see the source's history.
hiding    The share of a network's training rows whose source it is not told.
reach     The number of trees times their learning rate.
sigma     The spread of a network's first frequencies. 0 is none.
"""

from wildtab_jax.core.records import Run, RunId

_SHARED = {"bend": 1, "recency": 1, "time": 0, "trend": 0, "linear": 1}
_RECENT: dict[str, float] = {"time": 1, "recency": 0.6}
_DEFAULTS = {
    "linear_member": {"bend": 1, "recency": 1, "trend": 0, "alpha": 1e-3},
    "trees_member": _SHARED
    | {"source": 0, "trees": 200, "reach": 12, "depth": 6, "leaf_rows": 10}
    | {"column_share": 0.5, "row_share": 0.8},
    "network_member": _SHARED
    | {"hiding": 0.5, "sigma": 0.1, "steps": 2000, "epochs": 12}
    | {"lr": 0.008, "weight_decay": 0.1, "dropout": 0},
}
# Those that matter most come first, since a short budget leaves out the last.
_CHANGES: list[tuple[str, dict[str, float]]] = [
    ("linear_member", {}),
    ("trees_member", {}),
    ("trees_member", {"source": 1}),
    ("trees_member", _RECENT | {"source": 1, "trend": 1, "recency": 0.5, "depth": 8, "trees": 120}),
    ("linear_member", {"trend": 1, "recency": 0.6}),
    ("network_member", {"time": 1, "linear": 0}),
    ("network_member", {"sigma": 0}),
    ("trees_member", _RECENT | {"source": 1, "linear": 0, "trees": 150}),
    ("network_member", {"linear": 0, "hiding": 1}),
    # This one learns each source's course by heart, which suits only tables with little noise.
    (
        "network_member",
        {"time": 1, "trend": 1, "recency": 0.45, "hiding": 0.25, "epochs": 120}
        | {"weight_decay": 0.15, "dropout": 0.03, "lr": 0.01},
    ),
    (
        "network_member",
        _RECENT
        | {"sigma": 0.05, "steps": 1200, "epochs": 60}
        | {"weight_decay": 1.5, "dropout": 0.1, "lr": 0.015},
    ),
    ("network_member", {"time": 1, "linear": 0, "epochs": 25}),
    ("network_member", {"sigma": 0.05, "bend": 0, "time": 1, "epochs": 6}),
    ("trees_member", {"bend": 0, "depth": 4, "reach": 8, "leaf_rows": 40, "trees": 120}),
]
DRAWS = [
    Run(RunId(family, "erm", draw, 0), _DEFAULTS[family] | changes)
    for draw, (family, changes) in enumerate(_CHANGES)
]
