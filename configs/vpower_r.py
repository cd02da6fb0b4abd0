"""Real vessel power, with the sizes from Appendix B.1 of the paper.

    wildtab --config=configs/vpower_r.py        # hours on two cores
    wildtab --config=configs/vpower_r.py:quick  # minutes

The paper's ERM has MAE 996 kW on test_in and 1577 on test_out.
"""

from ml_collections import ConfigDict

from wildtab_jax.config import paper_config


def get_config(variant: str | None = None) -> ConfigDict:
    config = paper_config(variant)
    config.data.name = "vpower_r"
    config.data.source_bins = (9, 14, 19)  # knots of wind
    config.model.width = 64
    return config
