"""Settings: their defaults and checks, and how config files and flags change them."""

from wildtab_jax.config.files import default_config, load_config, paper_config
from wildtab_jax.config.schema import Config, Data, Model, Search, Train, flatten, freeze

__all__ = [
    "Config",
    "Data",
    "Model",
    "Search",
    "Train",
    "default_config",
    "flatten",
    "freeze",
    "load_config",
    "paper_config",
]
