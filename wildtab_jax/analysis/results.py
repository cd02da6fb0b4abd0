"""A workdir's runs, the choices among them, and their scores pooled over its folds."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wildtab_jax.analysis.selection import Choice, best_checkpoint, best_per_seed, mean_and_stderr
from wildtab_jax.core.errors import UserError, unknown
from wildtab_jax.core.families import is_member
from wildtab_jax.core.metrics import METRICS, Metric, metrics_of
from wildtab_jax.core.records import (
    ALL_SPLITS,
    RECOMMENDED,
    RECOMMENDED_RUN,
    RULES,
    RUN_COLUMNS,
    Record,
    RunId,
)
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.store.diagnosis import Diagnosis, read_diagnosis
from wildtab_jax.store.recommended import Recommended, read_scores
from wildtab_jax.store.study import Study, read_study, stored_folds


class Grid(NamedTuple):
    """A split's `[domain, period]` cells. Folds share domains by name, and add periods."""

    domains: list[str]
    period_starts: list[str]
    period_folds: np.ndarray  # [period]
    places: dict[int, tuple]  # where each fold's own cells lie

    def pool(self, cells: Mapping[int, ArrayLike]) -> np.ndarray:
        pooled = np.zeros((len(self.domains), len(self.period_starts)))
        for fold, own in cells.items():
            domains, periods = self.places[fold]
            pooled[np.ix_(domains, periods)] = np.asarray(own)[:, : len(periods)]
        return pooled


@dataclasses.dataclass(frozen=True)
class Results:
    """A workdir's study and every run in it. A method is an objective, a baseline or `recommended`.

    Attributes:
        study: That of the latest fold.
        earlier: Those of the other folds, if it is a backtest.
        recommended: One for each fold, or none.
        diagnosis: Of the latest fold's model, once its search has finished.
        verdicts: Where `compare_with_erm` keeps what it has worked out, by rule.
    """

    study: Study
    records: Sequence[Record]
    earlier: Sequence[Study] = ()
    recommended: Sequence[Recommended] = ()
    diagnosis: Diagnosis | None = None
    verdicts: dict[str, Any] = dataclasses.field(default_factory=dict, init=False)

    @property
    def studies(self) -> list[Study]:
        return [*self.earlier, self.study]

    @property
    def metric(self) -> Metric:
        """What selection and the verdict go by."""
        return self.study.metric

    @functools.cached_property
    def metrics(self) -> list[str]:
        """The names of those that the runs were scored in."""
        scored = {name for record in self.records for name in record.metrics["valid_in"]}
        return [
            each.name for each in metrics_of(self.metric.task) if each.name in scored or not scored
        ]

    @property
    def seeds(self) -> int:
        return self.study.config.search.seeds

    @property
    def held_out(self) -> list[str]:
        return [name for name in ALL_SPLITS[1:] if self._rows[name]]

    @property
    def methods(self) -> list[str]:
        return [*self.contenders, *([RECOMMENDED] if self.recommended else [])]

    def view(self, selection: str | None, metric: str | None) -> tuple[str, str]:
        """The rule and metric that were asked for, or else the study's own."""
        selection, metric = selection or self.study.config.selection, metric or self.metric.name
        if selection not in RULES:
            raise unknown("selection rule", selection, RULES)
        if metric not in self.metrics:
            raise unknown("metric", metric, self.metrics)
        return selection, metric

    def is_baseline(self, method: str) -> bool:
        return method != RECOMMENDED and method not in self._objectives and not is_member(method)

    def draws(self, method: str) -> int:
        """How many the latest command asked for, or would have."""
        asked = self.study.draws
        if method in asked:
            return asked[method]
        runs = [record.run for record in self.records if self.study.method(record.id) == method]
        tuned = [
            each
            for each in asked
            if self.is_baseline(each) == self.is_baseline(method) and self._is_tuned(each)
        ]
        return (
            asked[tuned[0]]
            if tuned and self._is_tuned(method)
            else max(run.id.draw + 1 for run in runs)
        )

    def budget(self, method: str) -> int:
        return self.draws(method) * self.seeds * len(self.studies)

    @functools.cached_property
    def contenders(self) -> dict[str, list[Record]]:
        """The finished runs of each objective and baseline.

        Runs beyond the latest command's budget are left out, so that none gets extra tries.
        """
        methods = {
            self.study.method(record.id) for record in self.records
        } | self.study.draws.keys()
        draws = {
            each: self.draws(each)
            for each in sorted(methods, key=self._order)
            if not is_member(each)
        }
        groups: dict[str, list[Record]] = {method: [] for method in draws}
        for record in self.records:
            run, method = record.id, self.study.method(record.id)
            if record.finished and run.draw < draws.get(method, 0) and run.seed < self.seeds:
                groups[method].append(record)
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
            found.setdefault(choice.record.id.seed, []).append(choice)
        return {seed: each for seed, each in found.items() if len(each) == len(self.studies)}

    @property
    def missing(self) -> dict[str, int]:
        """The runs that each method lacks of its budget, for those that lack any."""
        lacking = {each: self.budget(each) - len(runs) for each, runs in self.contenders.items()}
        return {method: count for method, count in lacking.items() if count}

    def value(self, choice: Choice, split: str, metric: str) -> float:
        scores = choice.record.metrics[split]
        return float(scores[metric][choice.evaluation]) if metric in scores else np.nan

    def score(self, method: str, rule: str, split: str, metric: str) -> tuple[float, float]:
        """The mean over seeds of the chosen runs' scores, and its standard error."""
        rows, power = self._rows[split], METRICS[metric].power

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
            own = self.studies[fold].data.splits[split]
            periods = range(len(starts), len(starts) + len(own.period_starts))
            places[fold] = (
                [domains.setdefault(each, len(domains)) for each in own.domains],
                periods,
            )
            starts += own.period_starts
            folds += [fold] * len(periods)
        return Grid(list(domains), starts, np.array(folds), places)

    def cell_rows(self, split: str) -> np.ndarray:
        folds = {fold: self.studies[fold].data.splits[split] for fold in self._rows[split]}
        return self.grid(split).pool({fold: each.cell_rows for fold, each in folds.items()})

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
            names[RECOMMENDED] = RECOMMENDED_RUN[:2]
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
        for record in sorted(
            self.records, key=lambda each: self._order(self.study.method(each.id))
        ):
            row = {**record.id._asdict(), "status": record.status, **record.run.hparams}
            row |= {"fold": record.fold, "selection": rule}
            if record.finished and (choice := best_checkpoint(record, rule)):
                row |= {
                    "step": record.evaluations[choice.evaluation],
                    "selection_score": choice.score,
                }
                row |= {
                    f"{split}_{metric}": values[choice.evaluation]
                    for split, named in record.metrics.items()
                    for metric, values in named.items()
                }
            rows.append(row)
        named = {*RunId._fields, *RUN_COLUMNS, "selection_score", *scores}
        hparams = dict.fromkeys(name for row in rows for name in row if name not in named)
        columns = ["model", "objective", "draw", "seed", *(["fold"] if self.earlier else [])]
        columns += ["status", *hparams, "selection", "step", "selection_score", *scores]
        # Nullable integers keep a column of steps from being written as "200.0".
        whole = {name for row in rows for name, value in row.items() if isinstance(value, int)}
        whole -= {name for row in rows for name, value in row.items() if isinstance(value, float)}
        table = pd.DataFrame(rows, columns=columns)
        return table.astype(dict.fromkeys(whole & set(columns), "Int64"))

    def _order(self, method: str) -> tuple:
        return is_member(method), self.is_baseline(method), method != "erm", method

    def _is_tuned(self, method: str) -> bool:
        """Whether it has hyperparameters to draw."""
        return not self.is_baseline(method) or any(
            each.run.hparams for each in self.records if each.id.model == method
        )

    @functools.cached_property
    def _objectives(self) -> set[str]:
        config = self.study.config
        trained = {each.id.objective for each in self.records if each.id.model == config.model.name}
        return trained | set(config.objectives)

    @functools.cached_property
    def _rows(self) -> dict[str, dict[int, int]]:
        """By split, the rows in each fold that has it."""
        return {
            name: {
                fold: study.data.splits[name].rows
                for fold, study in enumerate(self.studies)
                if name in study.data.splits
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
    records.sort(key=lambda each: (each.id, each.fold))
    recommended = list(filter(None, map(read_scores, folders, studies)))
    return Results(
        studies[-1],
        records,
        studies[:-1],
        recommended if len(recommended) == len(folders) else (),
        read_diagnosis(folders[-1], studies[-1]),
    )
