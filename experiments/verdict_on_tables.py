"""How the verdict does on real tables, with ERM set against ERM under other random numbers.

    python -m experiments.verdict_on_tables FOLDER

FOLDER and --config.FIELD=VALUE are as for `experiments.many_tables`. ERM is searched with many
seeds on each table. Each study deals those out, three to the reference and three to each rival, so
that no rival is truly better. A change is planted by scaling one rival's errors. Objectives share
their draws with ERM and these rivals do not, so a real comparison is the sharper.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.many_tables import configs
from wildtab_jax.analysis.ratios import Runs, compare
from wildtab_jax.analysis.results import Results
from wildtab_jax.analysis.verdict import BETTER, method_runs, out_of_domain_rows, outcome
from wildtab_jax.cli.overrides import take_overrides
from wildtab_jax.commands.prepare import prepare
from wildtab_jax.commands.search import complete
from wildtab_jax.core.console import new_console
from wildtab_jax.core.devices import cache_compilations

SEEDS_EACH, STUDIES = 3, 100


def rates(results: Results) -> dict[str, float]:
    pool, rows = method_runs(results, "erm", "average_out"), out_of_domain_rows(results)
    assert pool
    random, calls = np.random.default_rng(0), []

    def search(seeds: np.ndarray, gain: float = 0) -> Runs:
        own = np.isin(pool.pairs % results.seeds, seeds)
        errors = pool.errors[:, own] * (1 - gain) ** results.metric.power
        return Runs(pool.pairs[own], pool.scores[:, own], errors, pool.draws)

    def better(reference: Runs, rivals: list[Runs]) -> list[bool]:
        return [
            outcome(each) == BETTER
            for each in compare(reference, rivals, rows.sum(axis=1), rows.sum(axis=0))
        ]

    for _ in range(STUDIES):
        first, planted, *rest = random.permutation(results.seeds).reshape(-1, SEEDS_EACH)
        equal, small, large = (
            better(search(first), [search(planted, gain), *map(search, rest)])
            for gain in (0, 0.05, 0.1)
        )
        calls.append((any(equal), small[0], large[0]))
    names = "any false winner", "finds a 5% gain", "finds a 10% gain"
    return dict(zip(names, np.mean(calls, axis=0), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rivals", type=int, default=9, help="default: %(default)s")
    parser.add_argument("--runs", type=Path, default=Path("runs/erm_against_erm"))
    flags, overrides = take_overrides(sys.argv[1:])
    args = parser.parse_args(flags)
    cache_compilations()
    settings, found = {"objectives": "erm", "search.seeds": SEEDS_EACH * (args.rivals + 1)}, {}
    for name, config in configs(args.folder, "configs/table.py", overrides | settings).items():
        found[name] = rates(complete(prepare(config), args.runs / name, new_console(quiet=True)))
    table = pd.DataFrame(found).T
    table.loc["mean"] = table.mean()
    print(table.map("{:.1%}".format).to_string())


if __name__ == "__main__":
    main()
