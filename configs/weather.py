"""Air temperature in unseen climates, with the sizes from Appendix B.1 of the paper.

    wildtab --config=configs/weather.py        # needs an accelerator
    wildtab --config=configs/weather.py:quick  # minutes on two cores, after a 7.5 GB download

The paper's ERM has MAE 1.353 °C on test_in and 1.741 on test_out.
"""

from ml_collections import ConfigDict

from wildtab_jax.config import paper_config


def get_config(variant: str | None = None) -> ConfigDict:
    config = paper_config(variant)
    config.data.name = "weather"
    if variant == "quick":
        config.search.draws = 3  # scoring 1.1 million test rows outweighs a short run's training
    else:
        config.model.width = 512
        config.train.batch_size = 1024
    return config
