"""The two tables: one row for each run, and the selected runs' scores over seeds."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from wildtab_jax.errors import UserError
from wildtab_jax.files import atomic
from wildtab_jax.records import HELD_OUT_SPLITS, METRICS, RULES, Record
from wildtab_jax.selection import Choice, best_checkpoint, best_per_seed, mean_and_stderr
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.store.study import Study, read_study


@dataclasses.dataclass(frozen=True)
class Results:
    """A workdir's study and every run in it."""

    study: Study
    records: Sequence[Record]

    @property
    def metrics(self) -> tuple[str, ...]:
        return METRICS[self.study.data["task"]]

    @property
    def budget(self) -> tuple[int, int]:
        """The draws and seeds that the latest command asked for."""
        return self.study.config["search"]["draws"], self.study.config["search"]["seeds"]

    def contenders(self) -> dict[tuple[str, str], list[Record]]:
        """The finished runs of each model and objective.

        Runs beyond the latest command's budget are left out, so that none gets extra tries.
        """
        draws, seeds = self.budget
        groups = defaultdict(list)
        for record in self.records:
            model, objective, draw, seed = record.run.id
            if record.finished and draw < draws and seed < seeds:
                groups[model, objective].append(record)
        return groups

    def summary(self) -> pd.DataFrame:
        """Under each rule, the mean over seeds of the chosen runs' scores."""
        rows = []
        for (model, objective), records in self.contenders().items():
            for rule in RULES:
                scores = [self._scores(choice) for choice in best_per_seed(records, rule)]
                for split in HELD_OUT_SPLITS:
                    for metric in self.metrics:
                        mean, stderr = mean_and_stderr([s[f"{split}_{metric}"] for s in scores])
                        rows.append(
                            (model, objective, rule, split, metric, mean, stderr, len(scores))
                        )
        columns = ["model", "objective", "selection", "split", "metric", "mean", "stderr", "n"]
        return pd.DataFrame(rows, columns=columns)

    def runs(self, rule: str) -> pd.DataFrame:
        """Each run's hyperparameters, and its scores at the checkpoint that `rule` selects."""
        rows = []
        for record in self.records:
            row = {**record.run.id._asdict(), "status": record.status, **record.run.hparams}
            row["selection"] = rule
            if record.finished and (choice := best_checkpoint(record, rule)):
                step = self.study.evaluations[choice.evaluation]
                row |= {"step": step, "selection_score": choice.score, **self._scores(choice)}
            rows.append(row)
        hparams = dict.fromkeys(name for record in self.records for name in record.run.hparams)
        scores = [f"{split}_{metric}" for split in HELD_OUT_SPLITS for metric in self.metrics]
        columns = ["model", "objective", "draw", "seed", "status", *hparams]
        columns += ["selection", "step", "selection_score", *scores]
        # Nullable integers keep a column of steps from being written as "200.0".
        whole = {name for row in rows for name, value in row.items() if isinstance(value, int)}
        return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(whole, "Int64"))

    def _scores(self, choice: Choice) -> dict[str, float]:
        return {
            f"{split}_{metric}": float(choice.record.metrics[split][choice.evaluation, index])
            for split in HELD_OUT_SPLITS
            for index, metric in enumerate(self.metrics)
        }


def load_results(workdir: Path) -> Results:
    study = read_study(workdir)
    if study is None:
        raise UserError(f"{workdir} holds no runs. Point --workdir at the folder of a search.")

    def erm_first(record: Record) -> tuple:
        return record.run.id.model, record.run.id.objective != "erm", record.run.id

    return Results(study, sorted(Checkpoints(workdir).records().values(), key=erm_first))


def write_tables(results: Results, workdir: Path, rule: str) -> None:
    for name, table in (("results.csv", results.summary()), ("runs.csv", results.runs(rule))):
        if caveat := results.study.data["caveat"]:
            table["note"] = caveat
        with atomic(workdir / name) as path:
            table.to_csv(path, index=False)
