"""Your own table, split by source and time. docs/your-table.md walks through it.

    wildtab --config=configs/table.py --config.data.path=sales.csv \\
        --config.data.target=y --config.data.source=site --config.data.time=date

With `fit` and `--output=DIR` it trains one model on every row instead, as docs/fit.md describes.

Runs take 2,000 steps, which is a few minutes on two cores, or up to 10,000 on a large table.
"""

from ml_collections import ConfigDict

from wildtab_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.baselines = ("constant", "ridge", "xgboost")
    config.recommend = True
    return config
