"""A workdir's runs, the choices among them, and the two tables that list them."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from wildtab_jax.errors import UserError, unknown
from wildtab_jax.files import atomic
from wildtab_jax.records import BASELINE_NAMES, HELD_OUT_SPLITS, METRICS, RULES, Record
from wildtab_jax.selection import Choice, best_checkpoint, best_per_seed, mean_and_stderr
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.store.study import Study, read_study


@dataclasses.dataclass(frozen=True)
class Results:
    """A workdir's study and every run in it. A method is an objective or a baseline."""

    study: Study
    records: Sequence[Record]

    @property
    def metrics(self) -> tuple[str, ...]:
        return METRICS[self.study.data["task"]]

    @property
    def seeds(self) -> int:
        return self.study.config["search"]["seeds"]

    def view(self, selection: str | None, metric: str | None) -> tuple[str, str]:
        """The rule and metric that were asked for, or else the study's own."""
        selection, metric = selection or self.study.config["selection"], metric or self.metrics[0]
        if selection not in RULES:
            raise unknown("selection rule", selection, RULES)
        if metric not in self.metrics:
            raise unknown("metric", metric, self.metrics)
        return selection, metric

    def draws(self, method: str) -> int:
        """How many the latest command asked for, or would have."""
        asked = self.study.draws
        peers = [
            asked[each] for each in asked if (each in BASELINE_NAMES) == (method in BASELINE_NAMES)
        ]
        made = (record.run.id.draw + 1 for record in self.records if record.run.id.method == method)
        return peers[0] if peers else max(made)

    @functools.cached_property
    def contenders(self) -> dict[str, list[Record]]:
        """Each method's finished runs.

        Runs beyond the latest command's budget are left out, so that none gets extra tries.
        """
        methods = {record.run.id.method for record in self.records} | self.study.draws.keys()
        draws = {method: self.draws(method) for method in sorted(methods, key=_method_order)}
        groups: dict[str, list[Record]] = {method: [] for method in draws}
        for record in self.records:
            run = record.run.id
            if record.finished and run.draw < draws[run.method] and run.seed < self.seeds:
                groups[run.method].append(record)
        return groups

    @functools.cached_property
    def choices(self) -> dict[str, dict[str, list[Choice]]]:
        """By rule and method, the run and checkpoint chosen in each seed."""
        return {
            rule: {method: best_per_seed(runs, rule) for method, runs in self.contenders.items()}
            for rule in RULES
        }

    @property
    def missing(self) -> dict[str, int]:
        """The runs that each method lacks of its budget, for those that lack any."""
        lacking = {
            method: self.draws(method) * self.seeds - len(runs)
            for method, runs in self.contenders.items()
        }
        return {method: count for method, count in lacking.items() if count}

    def value(self, choice: Choice, split: str, metric: str) -> float:
        return float(choice.record.metrics[split][choice.evaluation, self.metrics.index(metric)])

    def score(self, method: str, rule: str, split: str, metric: str) -> tuple[float, float]:
        """The mean over seeds of the chosen runs' scores, and its standard error."""
        return mean_and_stderr(
            [self.value(each, split, metric) for each in self.choices[rule][method]]
        )

    def cell_rows(self, split: str) -> np.ndarray:
        return np.array(self.study.data["splits"][split]["cell_rows"])

    def cells(self, method: str, rule: str, split: str) -> dict[int, np.ndarray]:
        """By seed, the chosen run's `[domain, period]` errors times their rows."""
        return {
            choice.record.run.id.seed: choice.record.cells[split][RULES.index(rule)].astype(
                np.float64
            )
            for choice in self.choices[rule][method]
        }

    def summary(self) -> pd.DataFrame:
        """The contents of results.csv."""
        rows = [
            (
                *runs[0].run.id[:2],
                rule,
                split,
                metric,
                *self.score(method, rule, split, metric),
                len(self.choices[rule][method]),
            )
            for method, runs in self.contenders.items()
            if runs
            for rule in RULES
            for split in HELD_OUT_SPLITS
            for metric in self.metrics
        ]
        columns = ["model", "objective", "selection", "split", "metric", "mean", "stderr", "n"]
        return pd.DataFrame(rows, columns=columns)

    def runs(self, rule: str) -> pd.DataFrame:
        """Each run's hyperparameters, and its scores at the checkpoint that `rule` selects."""
        scores = {
            f"{split}_{metric}": (split, metric)
            for split in HELD_OUT_SPLITS
            for metric in self.metrics
        }
        rows = []
        for record in self.records:
            row = {**record.run.id._asdict(), "status": record.status, **record.run.hparams}
            row["selection"] = rule
            if record.finished and (choice := best_checkpoint(record, rule)):
                row |= {
                    "step": record.evaluations[choice.evaluation],
                    "selection_score": choice.score,
                }
                row |= {name: self.value(choice, *where) for name, where in scores.items()}
            rows.append(row)
        hparams = dict.fromkeys(name for record in self.records for name in record.run.hparams)
        columns = ["model", "objective", "draw", "seed", "status", *hparams]
        columns += ["selection", "step", "selection_score", *scores]
        # Nullable integers keep a column of steps from being written as "200.0".
        whole = {name for row in rows for name, value in row.items() if isinstance(value, int)}
        whole -= {name for row in rows for name, value in row.items() if isinstance(value, float)}
        return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(whole, "Int64"))


def load_results(workdir: Path) -> Results:
    study = read_study(workdir)
    if study is None:
        raise UserError(f"{workdir} holds no runs. Point --workdir at the folder of a search.")
    records = Checkpoints(workdir).records()
    order = sorted(records, key=lambda run: (_method_order(run.method), run))
    return Results(study, [records[run] for run in order])


def write_tables(results: Results, workdir: Path, rule: str) -> None:
    for name, table in (("results.csv", results.summary()), ("runs.csv", results.runs(rule))):
        if caveat := results.study.data["caveat"]:
            table["note"] = caveat
        with atomic(workdir / name) as path:
            table.to_csv(path, index=False)


def _method_order(method: str) -> tuple:
    return method in BASELINE_NAMES, method != "erm", method
