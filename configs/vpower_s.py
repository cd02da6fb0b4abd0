"""Synthetic vessel power, set up as the real one is.

    wildtab --config=configs/vpower_s.py        # hours on two cores
    wildtab --config=configs/vpower_s.py:quick  # minutes

The paper's ERM has MAE 875 kW on test_in and 933 on test_out.
"""

from ml_collections import ConfigDict
from wildtab_jax.configs import vpower_r


def get_config(variant: str | None = None) -> ConfigDict:
    config = vpower_r.get_config(variant)
    config.data.name = "vpower_s"
    return config
