"""Air time of flights from New York in 2013, on new destinations in later months.

    wildtab --config=configs/flights.py

The paper's protocol, 600 runs, takes a few minutes on two cores. docs/flights.md has the results.
"""

from ml_collections import ConfigDict

from wildtab_jax.config import default_config
from wildtab_jax.data.bundled import FLIGHTS


def get_config() -> ConfigDict:
    config = default_config()
    config.data.path = FLIGHTS
    config.data.target = "air_time"
    config.data.source = "dest"
    config.data.time = "time_hour"
    config.data.duplicates = "apart"  # rows that agree in every column are different flights
    config.train.steps = 2000
    config.baselines = ("constant", "ridge", "xgboost")
    config.recommend = True
    return config
