"""The models, with the search space of the paper's Table 7."""

from wildtab_jax.models.mlp import MLP
from wildtab_jax.spaces import Hyperparameter, Space, log_uniform

__all__ = ["MLP", "SPACES"]

SPACES: dict[str, Space] = {
    "mlp": {
        "layers": Hyperparameter(4, (1, 8), integer=True, limits=(1, 32)),
        "dropout": Hyperparameter(0, (0, 0.5), limits=(0, 0.99)),
        "lr": log_uniform(1e-4, 5e-5, 5e-3),
        "weight_decay": log_uniform(0, 1e-6, 1e-3),
    }
}
