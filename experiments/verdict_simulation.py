"""How often the report's verdict names a winner, when there is none and when there is one.

python -m experiments.verdict_simulation
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.analysis.statistics import paired_interval

METHODS, PERIODS = 10, 8


class World(NamedTuple):
    """Standard deviations of a method's luck, as shares of the error itself."""

    sources: int = 15
    seeds: int = 3
    by_seed: float = 0.01
    by_source: float = 0.02
    by_period: float = 0.01
    by_row: float = 0.3
    inequality: float = 1.0  # of the logarithm of the sources' sizes


WORLDS = {
    "typical": World(),
    "seeds dominate": World(by_seed=0.04),
    "sources dominate": World(by_source=0.1),
    "periods dominate": World(by_period=0.05),
    "4 sources": World(sources=4, by_source=0.05),
    "300 sources": World(sources=300),
    "very unequal sources": World(by_source=0.05, inequality=2),
    "2 seeds": World(seeds=2, by_seed=0.02),
    "10 seeds": World(seeds=10),
}


def study(world: World, gain: float, random: np.random.Generator) -> np.ndarray:
    """Whether each rival of ERM is called better. Only the first truly is, by `gain`."""
    shares = random.lognormal(0, world.inequality, (world.sources, 1)) * np.ones(PERIODS)
    rows = random.multinomial(4000, (shares / shares.sum()).ravel()).reshape(shares.shape)
    # Neighbouring periods share some of their luck.
    shocks = random.normal(size=(METHODS, 1, 1, PERIODS + 1))
    means = (
        world.by_period * (0.95 * shocks[..., 1:] + 0.3 * shocks[..., :-1])
        + world.by_seed * random.normal(size=(METHODS, world.seeds, 1, 1))
        + world.by_source * random.normal(size=(METHODS, 1, world.sources, 1))
    )
    means[1] -= gain
    sums = rows * means + world.by_row * np.sqrt(rows) * random.normal(size=means.shape)
    return np.array(
        [paired_interval(each - sums[0], rows, METHODS - 1).high < 0 for each in sums[1:]]
    )


def winner_rate(world: World, gain: float, studies: int) -> float:
    """With no gain, the share of studies with any winner; otherwise, that find the true one."""
    random = np.random.default_rng(0)
    called = np.array([study(world, gain, random) for _ in range(studies)])
    return float((called[:, 0] if gain else called.any(axis=1)).mean())


if __name__ == "__main__":
    columns = {"false winner": 0, "finds a 10% gain": 0.1, "finds a 20% gain": 0.2}
    rates = {
        name: [winner_rate(world, gain, 2000) for gain in columns.values()]
        for name, world in WORLDS.items()
    }
    print(pd.DataFrame(rates, index=list(columns)).T.map("{:.1%}".format).to_string())
