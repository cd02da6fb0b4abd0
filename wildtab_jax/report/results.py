"""A workdir's runs, the choices among them, and their scores pooled over its folds."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from wildtab_jax.errors import UserError, unknown
from wildtab_jax.records import (
    ALL_SPLITS,
    BASELINE_NAMES,
    METRICS,
    RECOMMENDED,
    RESIDUAL,
    RULES,
    Record,
)
from wildtab_jax.selection import Choice, best_checkpoint, best_per_seed, mean_and_stderr
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.store.recommended import Recommended, read_scores
from wildtab_jax.store.study import Study, read_study, stored_folds


class Grid(NamedTuple):
    """A split's `[domain, period]` cells. Folds share domains by name, and add periods."""

    domains: list[str]
    period_starts: list[str]
    period_folds: np.ndarray  # [period]
    places: dict[int, tuple]  # where each fold's own cells lie

    def pool(self, cells: dict[int, np.ndarray]) -> np.ndarray:
        pooled = np.zeros((len(self.domains), len(self.period_starts)))
        for fold, (domains, periods) in self.places.items():
            pooled[np.ix_(domains, periods)] = np.asarray(cells[fold])[:, : len(periods)]
        return pooled


@dataclasses.dataclass(frozen=True)
class Results:
    """A workdir's study and every run in it. A method is an objective, a baseline or `recommended`.

    Attributes:
        study: That of the latest fold.
        earlier: Those of the other folds, if it is a backtest.
        recommended: One for each fold, or none.
    """

    study: Study
    records: Sequence[Record]
    earlier: Sequence[Study] = ()
    recommended: Sequence[Recommended] = ()

    @property
    def studies(self) -> list[Study]:
        return [*self.earlier, self.study]

    @property
    def metrics(self) -> tuple[str, ...]:
        return METRICS[self.study.data["task"]]

    @property
    def seeds(self) -> int:
        return self.study.config["search"]["seeds"]

    @property
    def held_out(self) -> list[str]:
        return [name for name in ALL_SPLITS[1:] if self._rows[name]]

    @property
    def methods(self) -> list[str]:
        return [*self.contenders, *([RECOMMENDED] if self.recommended else [])]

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

    def budget(self, method: str) -> int:
        return self.draws(method) * self.seeds * len(self.studies)

    @functools.cached_property
    def contenders(self) -> dict[str, list[Record]]:
        """The finished runs of each objective and baseline.

        Runs beyond the latest command's budget are left out, so that none gets extra tries.
        """
        methods = {record.run.id.method for record in self.records} | self.study.draws.keys()
        draws = {each: self.draws(each) for each in sorted(methods - {RESIDUAL}, key=_method_order)}
        groups: dict[str, list[Record]] = {method: [] for method in draws}
        for record in self.records:
            run = record.run.id
            if record.finished and run.draw < draws.get(run.method, 0) and run.seed < self.seeds:
                groups[run.method].append(record)
        return groups

    @functools.cached_property
    def choices(self) -> dict[str, dict[str, list[Choice]]]:
        """By rule and method, the run and checkpoint chosen in each seed and fold."""
        groups = dict(self.contenders)
        if self.recommended:
            groups[RECOMMENDED] = [
                dataclasses.replace(each.record, fold=fold)
                for fold, each in enumerate(self.recommended)
            ]
        return {
            rule: {
                method: [
                    choice
                    for fold in range(len(self.studies))
                    for choice in best_per_seed((each for each in runs if each.fold == fold), rule)
                ]
                for method, runs in groups.items()
            }
            for rule in RULES
        }

    def by_seed(self, method: str, rule: str) -> dict[int, list[Choice]]:
        """Each fold's choice, for the seeds that have one in every fold."""
        found: dict[int, list[Choice]] = {}
        for choice in self.choices[rule][method]:
            found.setdefault(choice.record.run.id.seed, []).append(choice)
        return {seed: each for seed, each in found.items() if len(each) == len(self.studies)}

    @property
    def missing(self) -> dict[str, int]:
        """The runs that each method lacks of its budget, for those that lack any."""
        lacking = {each: self.budget(each) - len(runs) for each, runs in self.contenders.items()}
        return {method: count for method, count in lacking.items() if count}

    def value(self, choice: Choice, split: str, metric: str) -> float:
        return float(choice.record.metrics[split][choice.evaluation, self.metrics.index(metric)])

    def score(self, method: str, rule: str, split: str, metric: str) -> tuple[float, float]:
        """The mean over seeds of the chosen runs' scores, and its standard error."""
        rows, power = self._rows[split], 2 if metric == "rmse" else 1

        def pooled(choices: list[Choice]) -> float:
            if not self.earlier:
                return self.value(choices[0], split, metric)
            total = sum(
                rows[fold] * self.value(choices[fold], split, metric) ** power for fold in rows
            )
            return (total / sum(rows.values())) ** (1 / power)

        return mean_and_stderr([pooled(each) for each in self.by_seed(method, rule).values()])

    def grid(self, split: str) -> Grid:
        domains: dict[str, int] = {}
        starts: list[str] = []
        folds, places = [], {}
        for fold in self._rows[split]:
            own = self.studies[fold].data["splits"][split]
            periods = range(len(starts), len(starts) + len(own["period_starts"]))
            places[fold] = (
                [domains.setdefault(each, len(domains)) for each in own["domains"]],
                periods,
            )
            starts += own["period_starts"]
            folds += [fold] * len(periods)
        return Grid(list(domains), starts, np.array(folds), places)

    def cell_rows(self, split: str) -> np.ndarray:
        folds = {fold: self.studies[fold].data["splits"][split] for fold in self._rows[split]}
        return self.grid(split).pool({fold: each["cell_rows"] for fold, each in folds.items()})

    def cells(self, method: str, rule: str, split: str) -> dict[int, np.ndarray]:
        """By seed, the chosen runs' `[domain, period]` errors times their rows."""
        grid, index = self.grid(split), RULES.index(rule)
        return {
            seed: grid.pool(
                {fold: choices[fold].record.cells[split][index] for fold in grid.places}
            )
            for seed, choices in self.by_seed(method, rule).items()
        }

    def summary(self) -> pd.DataFrame:
        """The contents of results.csv."""
        names = {method: runs[0].run.id[:2] for method, runs in self.contenders.items() if runs}
        if self.recommended:
            names[RECOMMENDED] = RECOMMENDED, "erm"
        rows = [
            (
                *name,
                rule,
                split,
                metric,
                *self.score(method, rule, split, metric),
                len(self.by_seed(method, rule)),
            )
            for method, name in names.items()
            for rule in RULES
            for split in self.held_out
            for metric in self.metrics
        ]
        columns = ["model", "objective", "selection", "split", "metric", "mean", "stderr", "n"]
        return pd.DataFrame(rows, columns=columns)

    def runs(self, rule: str) -> pd.DataFrame:
        """Each run's hyperparameters, and its scores at the checkpoint that `rule` selects."""
        scores = [f"{split}_{metric}" for split in self.held_out for metric in self.metrics]
        rows = []
        for record in self.records:
            row = {**record.run.id._asdict(), "status": record.status, **record.run.hparams}
            row |= {"fold": record.fold, "selection": rule}
            if record.finished and (choice := best_checkpoint(record, rule)):
                row |= {
                    "step": record.evaluations[choice.evaluation],
                    "selection_score": choice.score,
                }
                row |= {
                    f"{split}_{metric}": value
                    for split, values in record.metrics.items()
                    for metric, value in zip(self.metrics, values[choice.evaluation], strict=True)
                }
            rows.append(row)
        hparams = dict.fromkeys(name for record in self.records for name in record.run.hparams)
        columns = ["model", "objective", "draw", "seed", *(["fold"] if self.earlier else [])]
        columns += ["status", *hparams, "selection", "step", "selection_score", *scores]
        # Nullable integers keep a column of steps from being written as "200.0".
        whole = {name for row in rows for name, value in row.items() if isinstance(value, int)}
        whole -= {name for row in rows for name, value in row.items() if isinstance(value, float)}
        table = pd.DataFrame(rows, columns=columns)
        return table.astype(dict.fromkeys(whole & set(columns), "Int64"))

    @functools.cached_property
    def _rows(self) -> dict[str, dict[int, int]]:
        """By split, the rows in each fold that has it."""
        return {
            name: {
                fold: int(np.sum(study.data["splits"][name]["cell_rows"]))
                for fold, study in enumerate(self.studies)
                if name in study.data["splits"]
            }
            for name in ALL_SPLITS
        }


def load_results(workdir: Path) -> Results:
    folders = stored_folds(workdir)
    studies = list(filter(None, map(read_study, folders)))
    if not studies:
        raise UserError(f"{workdir} holds no runs. Point --workdir at the folder of a search.")
    if len(studies) < len(folders):
        raise UserError(
            f"Only {len(studies)} of the {len(folders)} folds in {workdir} have begun. Finish the "
            f"search, or look at one fold, as in --workdir={folders[0]}"
        )
    records = [
        dataclasses.replace(record, fold=fold)
        for fold, folder in enumerate(folders)
        for record in Checkpoints(folder).records().values()
    ]
    records.sort(key=lambda each: (_method_order(each.run.id.method), each.run.id, each.fold))
    recommended = list(filter(None, map(read_scores, folders, studies)))
    return Results(
        studies[-1], records, studies[:-1], recommended if len(recommended) == len(folders) else ()
    )


def _method_order(method: str) -> tuple:
    return method == RESIDUAL, method in BASELINE_NAMES, method != "erm", method
