"""The nine classes of precipitation and cloud in the weather data (the paper's Table 10).

wildtab --config=configs/weather_classification.py        # needs an accelerator
wildtab --config=configs/weather_classification.py:quick  # minutes on two cores
"""

from ml_collections import ConfigDict
from wildtab_jax.configs import weather


def get_config(variant: str | None = None) -> ConfigDict:
    config = weather.get_config(variant)
    config.data.task = "classification"
    return config
