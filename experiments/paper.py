"""The paper's tables and figures, one resumable command each.

    python -m experiments.paper table3
    python -m experiments.paper table3 --quick
    python -m experiments.paper all --data configs/flights.py --config.search.draws=3

Each study has a workdir of its own under --runs, so tables that need the same runs share them.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from experiments import paper_tables
from experiments.paper_tables import Row
from wildtab_jax.analysis.results import Results
from wildtab_jax.analysis.search_curves import search_curves
from wildtab_jax.analysis.verdict import compare_with_erm
from wildtab_jax.cli.overrides import take_overrides
from wildtab_jax.commands.prepare import prepare
from wildtab_jax.commands.search import complete
from wildtab_jax.config import Config, load_config
from wildtab_jax.core.console import new_console
from wildtab_jax.core.devices import cache_compilations
from wildtab_jax.core.errors import UserError, run_command
from wildtab_jax.core.records import HELD_OUT_SPLITS, TEST_SPLITS
from wildtab_jax.planning.methods import find_methods
from wildtab_jax.report import canvas, data_figures, figures
from wildtab_jax.sweep.describe import describe_study

REGRESSION = ("configs/vpower_s.py", "configs/vpower_r.py", "configs/weather.py")
MODELS = ("mlp", "mlp_plr", "mlp_t_lr", "ft_transformer")
TREES = ("catboost", "xgboost")
QUICK = {"train.steps": 500, "train.evaluations": 5, "search.draws": 2}
QUICK_TRANSFORMER = (1, 32)


class Experiment(NamedTuple):
    title: str
    data: Sequence[str] = REGRESSION
    models: Sequence[str] = ("mlp",)
    only_erm: bool = False
    baselines: Sequence[str] = ()
    fractions: Sequence[float] = (1,)
    selection: str = "average_out"
    splits: Sequence[str] = HELD_OUT_SPLITS
    task: str | None = None


EXPERIMENTS = {
    "table2": Experiment("ERM's generalisation gap", only_erm=True, splits=TEST_SPLITS),
    "table3": Experiment("The ten objectives"),
    "table4": Experiment("Other models", ["configs/vpower_r.py"], MODELS),
    "table5": Experiment("Selection in domain", selection="average_in"),
    "table9": Experiment("ERM against boosted trees", only_erm=True, baselines=TREES),
    "table10": Experiment(
        "Classification", ["configs/weather_classification.py"], task="classification"
    ),
    "table11": Experiment("Less training data", fractions=(0.33, 0.66, 1)),
    "table12": Experiment("Every model", models=MODELS, baselines=TREES),
    "table13": Experiment(
        "Every model, selected in domain", models=MODELS, baselines=TREES, selection="average_in"
    ),
    "figure2": Experiment("Expected test_out error against the size of the search"),
    "figure3": Experiment("The target in each split", only_erm=True),
    "verdict": Experiment("Each objective's difference from ERM"),
}


class Study(NamedTuple):
    """One search. `data` is its config's name."""

    data: str
    config: Config
    workdir: Path


def studies(
    experiment: Experiment, args: argparse.Namespace, overrides: Mapping[str, Any]
) -> Iterator[Study]:
    references = args.data or [f"{each}:quick" if args.quick else each for each in experiment.data]
    for reference, model, fraction in itertools.product(
        references, experiment.models, experiment.fractions
    ):
        name, config = load_config(
            reference, _settings(experiment, model, fraction, args, overrides)
        )
        if config.data.name == "weather" and model in ("mlp_plr", "mlp_t_lr"):
            continue  # the paper has no such runs
        data = name if args.data else name.removesuffix("_quick")
        if experiment.task and not config.data.name:
            data += "_classes"
        # A plain MLP study has the workdir that `wildtab --config=...` would give it.
        differences = {
            model: model != "mlp",
            f"{100 * fraction:.0f}": fraction < 1,
            "trial": args.quick,
        }
        workdir = "_".join([data, *(part for part, differs in differences.items() if differs)])
        yield Study(data, config, args.runs / workdir)


def _settings(
    experiment: Experiment,
    model: str,
    fraction: float,
    args: argparse.Namespace,
    overrides: Mapping[str, Any],
) -> dict[str, Any]:
    settings: dict[str, Any] = {"model.name": model, "data.train_fraction": fraction}
    settings["baselines"] = experiment.baselines if model == "mlp" else ()
    if model != "mlp" or fraction < 1 or experiment.task:  # no command shares such a workdir
        settings["recommend"] = False
    if experiment.task:
        settings["data.task"] = experiment.task
    if args.quick:
        settings |= QUICK
    if "train.epochs" in overrides:
        settings["train.steps"] = None
    settings |= overrides
    if experiment.only_erm:
        settings["objectives"] = "erm"
    if model == "ft_transformer" and (args.transformer or args.quick):
        settings["model.blocks"], settings["model.width"] = args.transformer or QUICK_TRANSFORMER
    return settings


def train(study: Study) -> Results:
    results = complete(prepare(study.config, workdir=study.workdir), study.workdir, new_console())
    jax.clear_caches()  # a study's programs take up to a gigabyte, and there may be dozens
    return results


def table_rows(experiment: Experiment, study: Study, metric: str | None) -> Iterator[Row]:
    results = train(study)
    metric = metric if metric in results.metrics else None
    for method in (*study.config.objectives, *study.config.baselines):
        if results.contenders.get(method):
            yield Row(
                study.data, results, method, experiment.selection, metric or results.metric.name
            )


def draw(name: str, study: Study, args: argparse.Namespace) -> None:
    rule, variant = EXPERIMENTS[name].selection, ""
    with canvas.style():
        if name == "figure3":
            figure = data_figures.target_distributions(
                describe_study(prepare(study.config).latest).data
            )
        elif name == "verdict":
            results = train(study)
            figure = compare_with_erm(results, rule) and figures.verdict(results, rule)
        else:
            results = train(study)
            curves = search_curves(
                results, rule, oracle=args.oracle, replacement=not args.without_replacement
            )
            figure = curves and figures.search_curves(curves, results.metric)
            variant = "".join(
                f"_{flag}" for flag in ("oracle", "without_replacement") if vars(args)[flag]
            )
            if figure and args.oracle:
                figure.suptitle("Oracle: runs are ranked by their test error")
        if not figure:
            print(f"No {name} for {study.data}: there are no usable runs to draw it from.")
        for suffix in ("png", "pdf") if figure else ():
            figure.savefig(args.output / f"{name}_{study.data}{variant}.{suffix}", dpi=200)


def run(argv: Sequence[str]) -> None:
    flags, overrides = take_overrides(argv)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "names",
        nargs="+",
        choices=[*EXPERIMENTS, "all"],
        metavar="NAME",
        help=", ".join([*EXPERIMENTS, "all"]),
    )
    add(
        "--data", action="append", metavar="CONFIG", help="in place of the paper's; may be repeated"
    )
    add("--quick", action="store_true", help="2 draws of 500 steps, and a small transformer")
    add("--transformer", nargs=2, type=int, metavar=("BLOCKS", "WIDTH"), help="its shape")
    add("--metric", choices=["mae", "rmse", "mape"], help="for the regression tables")
    add("--oracle", action="store_true", help="figure2: rank runs by their test error")
    add("--without-replacement", action="store_true", help="figure2: the unbiased curves")
    add("--runs", type=Path, default=Path("runs"), help="holds the workdirs; default: runs")
    add("--output", type=Path, default=Path("runs/paper"), help="default: runs/paper")
    args = parser.parse_args(flags)
    if fixed := {"model.name", "data.train_fraction", "baselines", "selection"} & overrides.keys():
        raise UserError(f"Each experiment sets {min(fixed)} itself.")

    names = list(EXPERIMENTS) if "all" in args.names else args.names
    if "all" in args.names and args.data:
        names.remove("table10")  # it needs a target of its own
    work = {name: list(studies(EXPERIMENTS[name], args, overrides)) for name in names}
    for study in (study for each in work.values() for study in each):
        find_methods(study.config)  # finds a missing extra now, and not hours in
    scored = [study for name in work if name.startswith("table") for study in work[name]]
    if args.metric and all(study.config.data.task == "classification" for study in scored):
        raise UserError("--metric is for tables of regression, and none was asked for.")
    cache_compilations()
    args.output.mkdir(parents=True, exist_ok=True)
    for name, each in work.items():
        experiment = EXPERIMENTS[name]
        if name.startswith("table"):
            rows = [row for study in each for row in table_rows(experiment, study, args.metric)]
            paper_tables.write(args.output / name, experiment.title, rows, experiment.splits)
        else:
            for study in each:
                draw(name, study, args)
        print(f"\nWrote {args.output / name}*")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: run(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
