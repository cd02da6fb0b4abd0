"""The configs, installed as `wildtab_jax.configs` so that they work from any folder."""
