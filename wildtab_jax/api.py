"""Everything that the command line does, as Python functions. docs/python.md is their manual.

A mistake in the arguments or the data raises `UserError`.
"""

import functools
import html
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from ml_collections import ConfigDict

from wildtab_jax.analysis.overview import Overview
from wildtab_jax.analysis.results import Results, load_results
from wildtab_jax.analysis.verdict import compare_with_erm, remedy
from wildtab_jax.commands import choose
from wildtab_jax.commands.check import check as check_command
from wildtab_jax.commands.export import export as export_command
from wildtab_jax.commands.fit import fit as fit_command
from wildtab_jax.commands.overview import publish_overview
from wildtab_jax.commands.plan import preview
from wildtab_jax.commands.predict import predict as predict_command
from wildtab_jax.commands.prepare import prepare
from wildtab_jax.commands.report import publish, read_splits
from wildtab_jax.commands.search import complete
from wildtab_jax.config import IN_MEMORY, Config, installed_config, load_config, override
from wildtab_jax.core.console import new_console
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.files import user_path
from wildtab_jax.data.reading.typed import Frame
from wildtab_jax.models.extractor import Extractor
from wildtab_jax.objectives import Definition
from wildtab_jax.predict.predictor import Predictor
from wildtab_jax.report import deployment, page, tables
from wildtab_jax.report.answer import answer
from wildtab_jax.report.check import Check

__all__ = [
    "Check",
    "Predictor",
    "Report",
    "UserError",
    "check",
    "compare",
    "export",
    "fit",
    "load",
    "load_predictor",
    "overview",
    "plan",
    "predict",
    "report",
    "run",
]

PathLike = str | os.PathLike[str]
Settings = Mapping[str, Any]
Own = Sequence[Definition | Extractor]


class Report:
    """A workdir's results, under one selection rule and in one metric."""

    def __init__(
        self,
        workdir: Path,
        results: Results,
        selection: str | None,
        metric: str | None,
        own: Own = (),
    ) -> None:
        self.workdir, self._results, self._own = workdir, results, own
        self.selection, self.metric = results.view(selection, metric)

    @functools.cached_property
    def results(self) -> pd.DataFrame:
        """Each method's mean score and standard error by rule, split and metric: results.csv."""
        return self._results.summary()

    @functools.cached_property
    def runs(self) -> pd.DataFrame:
        """A line for each run, with its hyperparameters, status and scores: runs.csv."""
        return self._results.runs(self.selection)

    @functools.cached_property
    def splits(self) -> pd.DataFrame:
        """Each row's split and domain: splits.parquet. `row` is a position, for `iloc`."""
        return read_splits(self.workdir)

    @functools.cached_property
    def scores(self) -> pd.DataFrame:
        """The mean score of each method, in a column for each split."""
        chosen = self.results.query("selection == @self.selection and metric == @self.metric")
        is_network = chosen["model"] == self._results.study.config.model.name
        methods = chosen["objective"].where(is_network, chosen["model"])
        table = chosen.assign(method=methods)
        return table.pivot_table("mean", "method", "split", sort=False, dropna=False)

    @functools.cached_property
    def verdict(self) -> pd.DataFrame:
        """Each method's test_out error minus ERM's and over it, with intervals for both."""
        rows = [
            (
                method,
                each.verdict,
                *each.difference,
                each.wins,
                each.seeds,
                *each.ratio[:3],
                remedy(self._results, method, each),
            )
            for method, each in compare_with_erm(self._results, self.selection).items()
        ]
        columns = ["method", "verdict", "difference", "low", "high", "seeds_won", "seeds"]
        columns += ["ratio", "ratio_low", "ratio_high", "to_settle"]
        return pd.DataFrame(rows, columns=columns).set_index("method")

    @functools.cached_property
    def figures(self) -> dict[str, Figure]:
        """The figures of report.html, by name."""
        return page.draw_figures(self._results, self.selection, self.metric)

    @functools.cached_property
    def coverage(self) -> pd.DataFrame:
        """How the recommended predictor's intervals did, in each test_out domain."""
        return deployment.coverage(self._results)

    @functools.cached_property
    def predictor(self) -> Predictor:
        """The predictor that `wildtab predict` would use."""
        return load_predictor(self.workdir, own=self._own)

    def __repr__(self) -> str:
        return "\n".join([self._table().to_string(index=False), *self._sentences()])

    def _repr_html_(self) -> str:
        paragraphs = (f"<p>{html.escape(each)}</p>" for each in self._sentences())
        return self._table().to_html(index=False) + "".join(paragraphs)

    def _table(self) -> pd.DataFrame:
        return tables.main_table(self._results, self.selection, self.metric)

    def _sentences(self) -> list[str]:
        return answer(self._results, self.selection) + deployment.sentences(self._results)


def run(
    config: PathLike | ConfigDict,
    workdir: PathLike | None = None,
    *,
    data: Frame | None = None,
    settings: Settings | None = None,
    quiet: bool = False,
) -> Report:
    """Trains the runs that the workdir is missing, then reports.

    Args:
        config: A config file, or an edited `default_config()`.
        workdir: By default `runs/<name of the config file or table>`.
        data: A table, in place of `data.path`.
        settings: Overrides under dotted names, as in `{"search.draws": 5}`.
    """
    name, frozen = _configure(config, data, settings)
    if workdir is None and name is None:
        raise UserError("Name a workdir, the folder that will hold the runs.")
    folder = user_path(workdir or f"runs/{name}")
    results = complete(prepare(frozen, data, folder), folder, new_console(quiet))
    return Report(folder, results, None, None, list(frozen.own.values()))


def compare(
    data: Frame,
    *,
    target: str,
    source: str | None = None,
    time: str | None = None,
    workdir: PathLike,
    objectives: Sequence[str | Definition] | None = None,
    baselines: Sequence[str | tuple[str, Any]] | None = None,
    settings: Settings | None = None,
    quiet: bool = False,
) -> Report:
    """Runs `configs/table.py` on a DataFrame.

    Args:
        baselines: Our names, and pairs of a name and a scikit-learn estimator or pipeline.
    """
    given = _roles(target, source, time)
    listed = {"objectives": objectives, "baselines": baselines}
    given |= {field: names for field, names in listed.items() if names is not None}
    settings = {**given, **(settings or {})}
    return run(installed_config("table"), workdir, data=data, settings=settings, quiet=quiet)


def fit(
    data: Frame,
    *,
    target: str,
    source: str | None = None,
    time: str | None = None,
    seconds: float | None = None,
    settings: Settings | None = None,
    output: PathLike | None = None,
    quiet: bool = False,
) -> Predictor:
    """The best model that it can train on every row of a DataFrame.

    Args:
        seconds: A limit on the time. Without one, the same table always gives the same model.
        settings: Overrides of `configs/table.py`, as in `{"metric": "rmse"}`.
        output: A new folder, for the model as an export and its page.
    """
    settings = {**_roles(target, source, time), **(settings or {})}
    config = _configure(installed_config("table"), data, settings)[1]
    folder = None if output is None else user_path(output)
    return fit_command(config, data, folder, new_console(quiet), seconds)


def plan(
    config: PathLike | ConfigDict,
    *,
    data: Frame | None = None,
    settings: Settings | None = None,
) -> None:
    """Prints how the table was understood and what would be trained, without training."""
    preview(prepare(_configure(config, data, settings)[1], data), new_console())


def load(
    workdir: PathLike, selection: str | None = None, metric: str | None = None, *, own: Own = ()
) -> Report:
    """Opens a workdir, finished or not. It writes nothing, and needs no data."""
    return Report(user_path(workdir), load_results(user_path(workdir)), selection, metric, own)


def report(
    workdir: PathLike, selection: str | None = None, metric: str | None = None, *, own: Own = ()
) -> Report:
    """Opens a workdir, prints its results, and rewrites its tables and page."""
    results = publish(user_path(workdir), new_console(), selection, metric)
    return Report(user_path(workdir), results, selection, metric, own)


def overview(
    workdirs: Sequence[PathLike],
    output: PathLike | None = None,
    *,
    selection: str | None = None,
    quiet: bool = False,
) -> Overview:
    """One verdict over several tables' workdirs. With `output`, it writes a page there too."""
    folder = None if output is None else user_path(output)
    return publish_overview(list(map(user_path, workdirs)), folder, new_console(quiet), selection)


def load_predictor(
    workdir: PathLike,
    *,
    method: str | None = None,
    seed: int | None = None,
    draw: int | None = None,
    selection: str | None = None,
    own: Own = (),
) -> Predictor:
    """The predictor of an export or a workdir: by default the recommended one, if there is one.

    Args:
        method: An objective or baseline, whose chosen runs are averaged over the seeds.
        seed: Takes only that seed's run.
        draw: Takes that draw, and not the one that `selection` picks.
        own: The user's own model, if the runs used one. A refit also needs their own objective.
    """
    wanted = choose.RunFilter(method, seed, draw, selection)
    return choose.load_predictor(user_path(workdir), wanted, _by_name(own))


def predict(
    workdir: PathLike,
    input: PathLike,
    output: PathLike,
    *,
    settings: Settings | None = None,
    overwrite: bool = False,
    own: Own = (),
    quiet: bool = False,
    method: str | None = None,
    seed: int | None = None,
    draw: int | None = None,
    selection: str | None = None,
) -> None:
    """Writes the rows of `input` to `output` with their predictions, in bounded memory.

    Args:
        workdir: The folder of a search or an export.
        input: A file, a folder or a glob.
        output: A .csv, .tsv or .parquet file.
        settings: How to read the cells, as in `{"data.unit.humidity": "%"}`.
        overwrite: Whether `output` may replace a file that predict did not write.
        method: An objective or baseline, in place of the recommended predictor. `seed`, `draw`
            and `selection` choose among its runs.
    """
    if not isinstance(input, str | os.PathLike):
        raise UserError("predict takes files. For a DataFrame, use load_predictor(...).predict.")
    paths = user_path(workdir), os.fspath(input), user_path(output)
    predict_command(
        *paths,
        choose.RunFilter(method, seed, draw, selection),
        _by_name(own),
        settings or {},
        new_console(quiet),
        overwrite,
    )


def check(
    model: Predictor | PathLike,
    data: Frame | PathLike,
    output: PathLike | None = None,
    *,
    settings: Settings | None = None,
    own: Own = (),
    quiet: bool = False,
) -> Check:
    """Whether a model still suits new rows, which may have their targets or not.

    Args:
        model: A predictor, or the folder of a search or an export.
        data: A table, or the path of its files.
        output: A folder for a page and two tables. Without one, nothing is written.
        settings: How to read the cells, as in `{"data.unit.humidity": "%"}`.
    """
    return check_command(
        model if isinstance(model, Predictor) else user_path(model),
        os.fspath(data) if isinstance(data, os.PathLike) else data,
        None if output is None else user_path(output),
        choose.RunFilter(),
        _by_name(own),
        settings or {},
        new_console(quiet),
    )


def export(
    workdir: PathLike | Predictor,
    output: PathLike,
    *,
    refit: bool = False,
    onnx: bool = False,
    data: PathLike | Frame | None = None,
    own: Own = (),
    quiet: bool = False,
    method: str | None = None,
    seed: int | None = None,
    draw: int | None = None,
    selection: str | None = None,
) -> Predictor:
    """Writes a predictor to a new folder. The predictor is chosen as in `load_predictor`.

    Args:
        workdir: The folder of a search or an export, or a predictor itself.
        refit: Whether first to train it again on every row.
        data: The table for that, if it is not where the search found it.
        onnx: Whether to add `model.onnx`, which needs only ONNX Runtime.
    """
    table = os.fspath(data) if isinstance(data, os.PathLike) else data
    paths, wanted = (
        (workdir if isinstance(workdir, Predictor) else user_path(workdir), user_path(output)),
        choose.RunFilter(method, seed, draw, selection),
    )
    return export_command(*paths, wanted, _by_name(own), new_console(quiet), refit, table, onnx)


def _roles(target: str, source: str | None, time: str | None) -> dict[str, Any]:
    named = {"data.target": target, "data.source": source, "data.time": time}
    return {key: str(name) for key, name in named.items() if name is not None}


def _by_name(own: Own) -> dict[str, Any]:
    return {each.name: each for each in own}


def _configure(
    config: PathLike | ConfigDict, data: Frame | None, settings: Settings | None
) -> tuple[str | None, Config]:
    overrides = dict(settings or {})
    if data is not None:
        overrides["data.path"] = IN_MEMORY
    if isinstance(config, ConfigDict):
        name, frozen = None, override(config, overrides)
    else:
        name, frozen = load_config(os.fspath(config), overrides)
    if data is not None and frozen.data.name:
        raise UserError(f"{frozen.data.name} is read from its own files. Use configs/table.py.")
    return name if data is None else None, frozen
