"""How often the verdict names a winner, when there is none and when there is one.

python -m experiments.verdict_simulation [STUDIES]
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.analysis.ratios import Ratio, Runs, compare
from wildtab_jax.analysis.verdict import BETTER, NO_BETTER, WORSE, outcome

METHODS, PERIODS, TEST_ROWS = 10, 8, 4000


class World(NamedTuple):
    """A random search and its test rows. The spreads are deviations of an error's logarithm.

    Attributes:
        by_draw: The mean cost of a draw's model settings, which all methods share.
        by_penalty: The mean cost of a draw's settings for one method alone.
        stalled: The share of a method's draws that end at several times the error.
        by_validation: Luck that only validation sees, and which so misleads the search.
        by_seed: Luck that only the test sees.
        by_source: A method's luck on each source. That on each period is `by_period`.
        inequality: Of the logarithm of the sources' sizes.
    """

    sources: int = 15
    seeds: int = 3
    draws: int = 20
    by_draw: float = 0.15
    by_penalty: float = 0.03
    stalled: float = 0.15
    by_validation: float = 0.01
    by_seed: float = 0.01
    by_source: float = 0.02
    by_period: float = 0.01
    by_row: float = 0.3
    inequality: float = 1.0


WORLDS = {
    "typical": World(),
    "seeds dominate": World(by_seed=0.06),
    "draws dominate": World(by_penalty=0.3),
    "most draws stall": World(stalled=0.7),
    "validation misleads": World(by_validation=0.1),
    "sources dominate": World(by_source=0.1),
    "periods dominate": World(by_period=0.05),
    "4 sources": World(sources=4, by_source=0.05),
    "300 sources": World(sources=300),
    "very unequal sources": World(by_source=0.05, inequality=2),
    "5 draws": World(draws=5),
    "2 seeds": World(seeds=2, by_seed=0.02),
    "10 seeds": World(seeds=10),
}


def study(world: World, gain: float, random: np.random.Generator) -> list[Ratio]:
    """Each rival of ERM against it. All are searched alike, and the first truly gains `gain`."""
    shares = random.lognormal(0, world.inequality, (world.sources, 1)) * np.ones(PERIODS)
    rows = random.multinomial(TEST_ROWS, (shares / shares.sum()).ravel()).reshape(shares.shape)
    runs = METHODS, world.seeds * world.draws
    costs = random.exponential(world.by_draw, runs[1]) + random.exponential(world.by_penalty, runs)
    costs += (random.random(runs) < world.stalled) * random.uniform(0.5, 1.5, runs)
    costs[1] += np.log1p(-gain)
    scores = np.exp(costs + world.by_validation * random.normal(size=runs))

    # Neighbouring periods share some of their luck.
    shocks = random.normal(size=(METHODS, 1, 1, PERIODS + 1))
    luck = (
        world.by_period * (0.95 * shocks[..., 1:] + 0.3 * shocks[..., :-1])
        + world.by_source * random.normal(size=(METHODS, 1, world.sources, 1))
        + world.by_seed * random.normal(size=(*runs, 1, 1))
    )
    noise = world.by_row * np.sqrt(rows) * random.standard_normal(luck.shape, np.float32)
    sums = np.exp(costs)[..., None, None] * (rows * np.exp(luck) + noise)
    errors = np.concatenate([sums.sum(axis=3), sums.sum(axis=2)], axis=2)
    erm, *rivals = (
        Runs(np.arange(runs[1]), own[None], each[None], world.draws)
        for own, each in zip(scores, errors, strict=True)
    )
    return compare(erm, rivals, rows.sum(axis=1), rows.sum(axis=0))


def outcomes(world: World, gain: float, studies: int) -> np.ndarray:
    """`[study, rival]` verdicts."""
    random = np.random.default_rng(0)
    return np.array([list(map(outcome, study(world, gain, random))) for _ in range(studies)])


def rates(world: World, studies: int) -> dict[str, float]:
    equal, small, large = (outcomes(world, gain, studies) for gain in (0, 0.05, 0.1))
    return {
        "any false winner": (equal == BETTER).any(axis=1).mean(),
        "an equal is no better": (equal == NO_BETTER).mean(),
        "a 5% gain is denied": np.isin(small[:, 0], [NO_BETTER, WORSE]).mean(),
        "finds a 5% gain": (small[:, 0] == BETTER).mean(),
        "finds a 10% gain": (large[:, 0] == BETTER).mean(),
    }


if __name__ == "__main__":
    studies = int(sys.argv[1]) if sys.argv[1:] else 1000
    table = pd.DataFrame({name: rates(world, studies) for name, world in WORLDS.items()})
    print(table.T.map("{:.1%}".format).to_string())
