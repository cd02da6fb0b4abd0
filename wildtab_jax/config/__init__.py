"""Settings: their defaults and checks, and how config files and flags change them."""

from wildtab_jax.config.loading import (
    default_config,
    installed_config,
    keep_settings,
    load_config,
    load_own,
    override,
    paper_config,
)
from wildtab_jax.config.own import Estimator
from wildtab_jax.config.schema import (
    COLUMN_LISTS,
    IN_MEMORY,
    PER_COLUMN,
    ROLES,
    Config,
    Data,
    Model,
    Search,
    Train,
    flatten,
    freeze,
    parse_reading,
)
from wildtab_jax.config.values import EVERY_COLUMN

__all__ = [
    "COLUMN_LISTS",
    "EVERY_COLUMN",
    "IN_MEMORY",
    "PER_COLUMN",
    "ROLES",
    "Config",
    "Data",
    "Estimator",
    "Model",
    "Search",
    "Train",
    "default_config",
    "flatten",
    "freeze",
    "installed_config",
    "keep_settings",
    "load_config",
    "load_own",
    "override",
    "paper_config",
    "parse_reading",
]
