"""Scores `wildtab fit` on the futures of real tables, beside other tools.

    python -m experiments.trial FOLDER
    python -m experiments.trial FOLDER --tools wildtab autogluon catboost lightgbm

Each folder in FOLDER holds task.json, with the table's `data` fields, and three files: past.parquet
to train on, and new_sources.parquet and known_sources.parquet to score. A tool that is not run
takes its scores from FOLDER/peers.csv, if that has any. `make peers` installs the other tools.
Each fit runs in a process of its own, and its time includes importing and compiling.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.peers import PEERS

OURS, PARTS = "wildtab", ("new_sources", "known_sources")
_MISSED = 0.1  # of the rows may lie outside their intervals
_ATTEMPT = """
import json, sys
from experiments.trial import attempt
print(json.dumps(attempt(*json.loads(sys.argv[1]))))
"""


def load(folder: Path, split: int | None) -> tuple[dict, pd.DataFrame, dict[str, pd.DataFrame]]:
    """The task, its past and its futures. A numbered `split` cuts futures from the past itself."""
    task, past = (
        json.loads((folder / "task.json").read_text()),
        pd.read_parquet(folder / "past.parquet"),
    )
    if split is None:
        return task, past, {part: pd.read_parquet(folder / f"{part}.parquet") for part in PARTS}
    shares = past[task["source"]].value_counts(normalize=True).sample(frac=1, random_state=split)
    shares = shares[shares < 0.3]
    is_new = past[task["source"]].isin(shares.index[(shares.cumsum() - shares / 2) < 0.25])
    is_late = past[task["time"]] >= past[task["time"]].quantile(0.8, "higher")
    futures = past[is_late & is_new], past[is_late & ~is_new]
    return task, past[~is_late & ~is_new], dict(zip(PARTS, futures, strict=True))


def fit_ours(task: dict, past: pd.DataFrame, seconds: float | None) -> Any:
    from wildtab_jax import api

    settings = {f"data.{name}": value for name, value in task.items()}
    return api.fit(
        past, target=task["target"], settings=settings, seconds=seconds, quiet=True
    ).predict


def measure(task: dict, predicted: pd.DataFrame) -> dict[str, float]:
    """MAE or log loss, and how the intervals did if there are any."""
    truth = predicted[task["target"]]
    if task["task"] == "classification":
        chances = predicted.filter(like="probability_")
        own = chances.to_numpy()[
            chances.columns.to_numpy() == ("probability_" + truth).to_numpy()[:, None]
        ]
        return {"error": -np.log(own.clip(1e-15)).mean()}
    found = {"error": (predicted["prediction"] - truth).abs().mean()}
    if "lower" in predicted:
        lower, upper = predicted["lower"], predicted["upper"]
        misses = np.maximum(lower - truth, truth - upper).clip(lower=0)
        found["coverage"] = (misses == 0).mean()
        found["interval_score"] = (upper - lower + 2 / _MISSED * misses).mean()
    return {name: float(value) for name, value in found.items()}


def attempt(tool: str, path: str, split: int | None, seconds: float | None) -> list[dict]:
    task, past, futures = load(folder := Path(path), split)
    started = time.monotonic()
    predict = fit_ours(task, past, seconds) if tool == OURS else PEERS[tool](task, past)
    used = resource.getrusage(resource.RUSAGE_SELF)
    cost = {"seconds": time.monotonic() - started, "cpu_seconds": used.ru_utime + used.ru_stime}
    cost["gigabytes"] = used.ru_maxrss / 2**20
    return [
        {"table": folder.name, "part": part, "tool": tool} | measure(task, predict(rows)) | cost
        for part, rows in futures.items()
    ]


def summarise(scores: pd.DataFrame) -> None:
    errors = scores.pivot_table("error", ["part", "table"], "tool")
    errors = errors.loc[errors[OURS].notna()] if OURS in errors else errors
    means = np.exp(np.log(errors).groupby("part").mean())
    peers = means.columns.intersection(list(PEERS))
    summary = means.div(means[peers].min(axis=1) if len(peers) else 1, axis=0).T
    print("Geometric mean of the error, over the best peer's:")
    print(summary.assign(seconds=scores.groupby("tool")["seconds"].mean()).round(3).to_string())
    ours = scores[scores["tool"] == OURS].set_index(["part", "table"]).drop(columns="tool")
    if "catboost" in errors and len(ours):
        ours.insert(1, "over_catboost", errors[OURS] / errors["catboost"])
        print(f"\n{ours.sort_index().to_string(float_format='{:.4g}'.format)}")
    if "coverage" in ours:
        print(f"\nMean coverage: {ours['coverage'].mean():.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tools", nargs="+", default=[OURS], choices=[OURS, *PEERS])
    parser.add_argument("--tables", nargs="+", help="default: all")
    parser.add_argument("--seconds", type=float, help="a budget for wildtab fit")
    parser.add_argument("--split", type=int, help="scores within the past, for developing")
    parser.add_argument("--autogluon", default=".venv/autogluon/bin/python", help="its Python")
    parser.add_argument("--output", type=Path, help="a CSV file for every score")
    args = parser.parse_args()
    folders = [each.parent for each in sorted(args.folder.glob("*/task.json"))]
    rows = []
    for folder in (each for each in folders if each.name in (args.tables or [each.name])):
        for tool in args.tools:
            python = args.autogluon if tool.startswith("autogluon") else sys.executable
            given = json.dumps([tool, str(folder), args.split, args.seconds])
            done = subprocess.run(
                [python, "-c", _ATTEMPT, given], check=True, stdout=subprocess.PIPE
            )
            rows += json.loads(done.stdout.splitlines()[-1])
    scores = pd.DataFrame(rows)
    if args.split is None and (args.folder / "peers.csv").exists():
        stored = pd.read_csv(args.folder / "peers.csv")
        is_wanted = ~stored["tool"].isin(args.tools) & stored["table"].isin(scores["table"])
        scores = pd.concat([scores, stored[is_wanted]], ignore_index=True)
    if args.output:
        scores.to_csv(args.output, index=False)
    summarise(scores)


if __name__ == "__main__":
    main()
