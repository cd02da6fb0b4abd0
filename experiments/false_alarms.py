"""How often `wildtab check` says refit: on rows like the training rows, and on changed ones.

    python -m experiments.false_alarms
    python -m experiments.false_alarms --tables=FOLDER

Without a folder the tables are made up. Each folder in FOLDER holds a table as past.parquet, and
its `data` fields as task.json. Models are kept under --runs, and are not fitted twice.
"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax import api

SECONDS, DAYS, TRAINING_ROWS = 15, 730, 10_000
FILES = {5: 60, 50: 60, 500: 40, 10_000: 10}  # how many there are, of so many rows
CHANGED_ROWS, CHANGED_FILES, STRETCHES = 500, 10, 100


class World(NamedTuple):
    """Tables that never change, though their sources and days differ.

    Attributes:
        weather: How much of the first input is the season and the week's weather.
    """

    inputs: int = 3
    sources: int = 10
    target: str = "normal"
    weather: float = 0.0

    def rows(
        self, count: int, days: range, seed: int, moved: float = 0, noise: float = 1
    ) -> pd.DataFrame:
        fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
        offsets, scales = fixed.normal(size=(2, self.sources))
        site, day = random.integers(self.sources, size=count), random.choice(days, count)
        inputs = random.normal(size=(count, self.inputs))
        weeks = random.normal(size=days.stop)[day // 7]
        inputs[:, 0] += moved + self.weather * (np.sin(2 * np.pi * day / 365) + weeks / 2)
        signal = 3 * inputs[:, 0] - 2 * inputs[:, 1] + np.abs(inputs[:, 2]) + offsets[site]
        errors = noise * np.exp(scales[site] / 3) * random.normal(size=count)
        targets = {
            "normal": signal + errors,
            "heavy tail": signal + errors * np.exp(random.normal(size=count)),
            "mostly zero": noise * random.poisson(np.exp(signal / 4 - 1.5)),
            "rare class": signal + 2 * errors > 8,
        }
        table = pd.DataFrame(inputs).add_prefix("x").assign(y=targets[self.target])
        return table.assign(site=site, day=pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"))


WORLDS = {
    "3 inputs, 3 sources": World(sources=3),
    "3 inputs, 300 sources": World(sources=300),
    "500 inputs": World(inputs=500),
    "seasons and weather": World(weather=2),
    "heavy-tailed errors": World(target="heavy tail"),
    "mostly zero": World(target="mostly zero"),
    "a class of 4%": World(target="rare class"),
}


def fitted(folder: Path, table: pd.DataFrame, fields: dict) -> api.Predictor:
    if not folder.exists():
        settings = {f"data.{name}": value for name, value in fields.items()}
        api.fit(
            table,
            target=fields["target"],
            seconds=SECONDS,
            settings=settings,
            output=folder,
            quiet=True,
        )
    return api.load_predictor(folder)


def refits(model: api.Predictor, files: Iterable[pd.DataFrame], with_targets: bool) -> str:
    dropped = [] if with_targets else [model.target.name]
    found = [api.check(model, each.drop(columns=dropped), quiet=True).refit for each in files]
    return f"{sum(found)}/{len(found)}"


def both(model: api.Predictor, files: list[pd.DataFrame]) -> str:
    return f"{refits(model, files, True)}, {refits(model, files, False)}"


def made_up(name: str, world: World, runs: Path) -> dict[str, str]:
    """Each file is one month of the year that follows training."""

    def months(rows: int, count: int, **change: float) -> list[pd.DataFrame]:
        starts = DAYS + 30 * (np.arange(count) % 12)
        return [
            world.rows(rows, range(each, each + 30), 2 + seed + rows, **change)
            for seed, each in enumerate(starts)
        ]

    fields = {"target": "y", "source": "site", "time": "day"}
    model = fitted(runs / name, world.rows(TRAINING_ROWS, range(DAYS), 1), fields)
    fewer = 3 if world.inputs > 100 else 1
    line = {f"{rows:,} rows": both(model, months(rows, FILES[rows] // fewer)) for rows in FILES}
    line["noise doubled"] = refits(model, months(CHANGED_ROWS, CHANGED_FILES, noise=2), True)
    for moved in (1, 2):
        files = months(CHANGED_ROWS, CHANGED_FILES, moved=moved)
        line[f"input moved by {moved}"] = refits(model, files, False)
    return line


def real(task: Path, runs: Path) -> dict[str, str]:
    """Every fifth stretch of time is left out of training, so its rows are like training's."""
    fields, table = json.loads(task.read_text()), pd.read_parquet(task.with_name("past.parquet"))
    times = table[fields["time"]].rank(method="dense")
    stretches = ((times - 1) * min(STRETCHES, times.max()) // times.max()).astype(int)
    is_left_out = stretches % 5 == 2
    model = fitted(runs / task.parent.name, table[~is_left_out], fields)
    rest = table[is_left_out]
    sources = rest[fields["source"]].value_counts().index[:10]
    return {
        "30 at random": both(model, [rest.sample(30, random_state=seed) for seed in range(20)]),
        "a stretch": both(model, [each for _, each in rest.groupby(stretches)]),
        "one source": both(model, [rest[rest[fields["source"]] == each] for each in sources]),
        "all": both(model, [rest]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tables", type=Path, metavar="FOLDER")
    parser.add_argument("--runs", type=Path, default=Path("runs/false_alarms"))
    args = parser.parse_args()
    if args.tables:
        tasks = sorted(args.tables.glob("*/task.json"))
        lines = {task.parent.name: real(task, args.runs) for task in tasks}
    else:
        lines = {name: made_up(name, world, args.runs) for name, world in WORLDS.items()}
    print("Files that were told to refit: with their targets, and without.")
    print(pd.DataFrame(lines).T.to_string())


if __name__ == "__main__":
    main()
