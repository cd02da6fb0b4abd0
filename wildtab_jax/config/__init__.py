"""Settings: their defaults and checks, and how config files and flags change them."""

from wildtab_jax.config.files import (
    default_config,
    installed_config,
    load_config,
    load_own,
    override,
    paper_config,
)
from wildtab_jax.config.schema import (
    IN_MEMORY,
    Config,
    Data,
    Model,
    Search,
    Train,
    flatten,
    freeze,
    parse_reading,
)

__all__ = [
    "IN_MEMORY",
    "Config",
    "Data",
    "Model",
    "Search",
    "Train",
    "default_config",
    "flatten",
    "freeze",
    "installed_config",
    "load_config",
    "load_own",
    "override",
    "paper_config",
    "parse_reading",
]
