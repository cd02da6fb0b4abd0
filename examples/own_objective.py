"""A new objective against ERM. This file is a config:

wildtab --config=examples/own_objective.py
"""

import jax.numpy as jnp
from wildtab_jax.configs import flights

from wildtab_jax.objectives import objective
from wildtab_jax.spaces import log_uniform


@objective({"decay": log_uniform(0.01, 1e-4, 1)})
def spectral(outputs, decay):
    """Spectral decoupling (Pezeshki et al., 2021): weight decay on the predictions."""
    return outputs.risks.mean() + decay * jnp.square(outputs.predictions).mean()


def get_config():
    config = flights.get_config()
    config.objectives = ("erm", spectral)
    config.baselines = ()
    config.search.draws = 4
    return config
