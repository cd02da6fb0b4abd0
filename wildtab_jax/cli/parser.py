"""The command line's flags, with a subparser for each command."""

import argparse
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

from wildtab_jax import __version__
from wildtab_jax.cli import dispatch
from wildtab_jax.cli.overrides import take_overrides
from wildtab_jax.config.values import identifier
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.files import user_path
from wildtab_jax.core.metrics import METRICS

_DEFAULT_COMMAND = "search"
_MAX_SLICES = 10_000
_EXAMPLES = """
examples:
  wildtab --config=configs/flights.py
  wildtab --config=configs/flights.py --config.objectives=erm,irm --config.search.draws=5
  wildtab plan --config=configs/table.py --config.data.path=sales.csv \\
      --config.data.target=y --config.data.source=site --config.data.time=date
  wildtab launch --config=configs/weather.py --slices=20 --partition=gpu --gpus=1
  wildtab report --workdir=runs/flights --selection=worst_out --metric=rmse
  wildtab report --workdir=runs/flights --workdir=runs/sales --output=runs/both
  wildtab fit --config=configs/table.py --config.data.path=sales.csv \\
      --config.data.target=y --output=model
  wildtab predict --workdir=runs/sales --input=new.csv --output=predicted.csv
  wildtab check --workdir=runs/sales --input=new.csv --output=checked
  wildtab export --workdir=runs/sales --output=model --refit

--config.FIELD=VALUE overrides a field of the config; docs/configuration.md lists them.
wildtab COMMAND --help lists a command's flags.
"""


def parse_flags(argv: Sequence[str]) -> argparse.Namespace:
    """The flags, with the config's `overrides`, and the function to `run` with them."""
    parser, commands = _parser()
    words, overrides = take_overrides(argv, commands)
    args, unknown = parser.parse_known_args(_command_first(words, commands))
    own = commands[args.command]
    for flag in (word.partition("=")[0] for word in unknown):
        if owners := [each.prog for each in commands.values() if flag in each.flags]:
            hint = (
                f" For a search, use --config.{flag[2:]}=NAME."
                if flag in ("--selection", "--metric")
                else ""
            )
            raise UserError(f"{own.prog} takes no {flag}, which belongs to {owners[0]}.{hint}")
        own.error(f"unrecognized arguments: {' '.join(unknown)}")
    if overrides and not own.takes_overrides:
        raise UserError(f"{own.prog} takes its settings from the workdir, and no overrides.")
    for flag, example in own.needed.items():
        if getattr(args, flag[2:]) is None:
            raise UserError(f"{own.prog} needs {flag}, as in {flag}={example}")
    args.overrides, args.started = overrides, time.monotonic()
    return args


class _Parser(argparse.ArgumentParser):
    """Raises its errors, and knows its flags so that a stray one can be traced to its command."""

    def __init__(self, takes_overrides: bool = False, **options: Any) -> None:
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options
        )
        self.takes_overrides = takes_overrides
        self.flags: dict[str, argparse.Action] = {}
        self.needed: dict[str, str] = {}

    def add(
        self, flag: str, metavar: str = "", help: str = "", needed: str = "", **options: Any
    ) -> None:
        """A flag without a `metavar` is a switch. One that is `needed` has an example there."""
        kind: dict[str, Any] = {"metavar": metavar} if metavar else {"action": "store_true"}
        self.flags[flag] = self.add_argument(flag, help=help, **kind, **options)
        self.needed |= {flag: needed} if needed else {}

    def error(self, message: str) -> Any:
        raise UserError(f"{message}. {self.prog} --help lists the flags.")


def _command_first(words: list[str], commands: dict[str, _Parser]) -> list[str]:
    """A command may follow its flags, and without one they are a search's."""
    valued = {
        flag for each in commands.values() for flag in each.flags if each.flags[flag].nargs != 0
    }
    for index, word in enumerate(words):
        if not word.startswith("-") and (index == 0 or words[index - 1] not in valued):
            return [word, *words[:index], *words[index + 1 :]]
    return words if {"-h", "--help", "--version"} & set(words) else [_DEFAULT_COMMAND, *words]


def _parser() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(
        prog="wildtab",
        usage="wildtab [COMMAND] --FLAG=VALUE ...",
        description="Compares out-of-distribution objectives on a table.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", prog="wildtab"
    )

    def command(run: Callable, summary: str, takes_overrides: bool = False) -> _Parser:
        own = subparsers.add_parser(
            run.__name__,
            help=summary,
            description=f"It {summary}.",
            takes_overrides=takes_overrides,
        )
        own.set_defaults(run=run)
        return own

    search = command(
        dispatch.search, "trains what the workdir is missing, then reports (the default)", True
    )
    plan = command(dispatch.plan, "shows the columns, splits, runs and costs", True)
    launch = command(
        dispatch.launch, "runs the slices as a Slurm array, or as local processes", True
    )
    status = command(dispatch.status, "shows which launched slices are done, running or failed")
    report = command(dispatch.report, "shows the results so far")
    fit = command(dispatch.fit, "trains the best model that it can on every row", True)
    predict = command(dispatch.predict, "adds predictions to a table", True)
    check = command(
        dispatch.check, "says whether a model still suits new rows, and exits with 3 if not", True
    )
    export = command(dispatch.export, "writes a predictor to a small folder")

    for each in (search, plan, launch):
        each.add("--config", "FILE", "such as configs/flights.py", needed="configs/flights.py")
        each.add("--workdir", "DIR", "default: runs/<config or table>", type=user_path)
    search.add("--slice", "I/N", "trains one share of N, counting from 0", type=_slice)
    _add_resources(launch)
    status.add("--workdir", "DIR", "the folder of a search", "runs/flights", type=user_path)
    several = "the folder of a search; repeat it for one verdict over several"
    report.add("--workdir", "DIR", several, "runs/flights", type=user_path, action="append")
    report.add("--output", "DIR", "the folder for a report on several workdirs", type=user_path)
    report.add("--selection", "RULE", "default: the config's")
    report.add("--metric", "NAME", f"one of {', '.join(METRICS)}", type=identifier)
    fit.add("--config", "FILE", "such as configs/table.py", needed="configs/table.py")
    fit.add("--output", "DIR", "a new folder", needed="model", type=user_path)
    fit.add("--seconds", "N", "a limit on the time, which it also makes use of", type=float)
    for each in (predict, check, export):
        _add_predictor(each)
    predict.add("--input", "FILE", "the rows to predict for", needed="new.csv")
    predict.add(
        "--output", "FILE", "a .csv, .tsv or .parquet file", "predicted.csv", type=user_path
    )
    predict.add("--overwrite", help="replaces an output that predict did not write")
    check.add("--input", "FILE", "the new rows, with or without their targets", needed="new.csv")
    check.add("--output", "DIR", "the folder for a page and two tables", "checked", type=user_path)
    export.add("--output", "DIR", "a new folder", needed="model", type=user_path)
    export.add("--refit", help="first trains again, on every row")
    export.add("--onnx", help="adds model.onnx, which needs only ONNX Runtime")
    export.add("--input", "FILE", "the table to refit on, if it has moved or grown")
    return parser, dict(subparsers.choices)


def _add_resources(launch: _Parser) -> None:
    launch.add("--slices", "N", "how many jobs share the search", needed="4", type=_whole(1))
    launch.add("--partition", "NAME")
    launch.add("--account", "NAME")
    launch.add(
        "--gpus", "N", "for each slice; default: none under Slurm, and locally all", type=_whole(0)
    )
    launch.add("--cpus", "N", "for each slice; default: 4", type=_whole(1))
    launch.add("--memory", "GB", "for each slice; default: the cluster's", type=_whole(1))
    launch.add("--time", "LIMIT", "minutes, or H:MM:SS; default: 240", type=_minutes)
    launch.add("--local", help="local processes, even beside Slurm")
    launch.add("--no-wait", help="returns once the jobs are submitted")


def _add_predictor(parser: _Parser) -> None:
    parser.add(
        "--workdir", "DIR", "the folder of a search, or an export", "runs/flights", type=user_path
    )
    parser.add("--config", "FILE", "the config that defines your own model, if it has one")
    parser.add("--method", "NAME", "default: recommended, if there is one", type=identifier)
    parser.add("--seed", "N", "one seed's run; default: all, averaged", type=_whole(0))
    parser.add("--draw", "N", "default: the one that --selection picks", type=_whole(0))
    parser.add("--selection", "RULE", "default: the config's")


def _whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= _MAX_SLICES):
            raise argparse.ArgumentTypeError(
                f"must be from {least} to {_MAX_SLICES:,}, got {text!r}"
            )
        return int(text)

    return parse


def _slice(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"(\d+)/(\d+)", text)
    if not parts or not int(parts[1]) < int(parts[2]) <= _MAX_SLICES:
        raise argparse.ArgumentTypeError(f"must be I/N with I from 0 to N - 1, got {text!r}")
    return int(parts[1]), int(parts[2])


def _minutes(text: str) -> int:
    """In two of Slurm's own forms: minutes, and [days-]hours:minutes:seconds."""
    if text.isdecimal() and int(text):
        return int(text)
    if parts := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):\d\d", text):
        return max(1, (int(parts[1] or 0) * 24 + int(parts[2])) * 60 + int(parts[3]))
    raise argparse.ArgumentTypeError(f"must be minutes or [D-]H:MM:SS, got {text!r}")
