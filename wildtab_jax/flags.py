"""The command line's flags, and which commands take them."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from wildtab_jax import __version__
from wildtab_jax.config.values import identifier
from wildtab_jax.errors import UserError
from wildtab_jax.files import user_path

_OVERRIDE = "--config."
_MAX_SLICES = 10_000
_CHOICE = "method seed draw selection"


class _Command(NamedTuple):
    help: str
    needs: str
    takes: str = ""


_COMMANDS = {
    "": _Command("trains what the workdir is missing, then reports", "config", "workdir slice"),
    "plan": _Command("shows the columns, splits, runs and costs", "config", "workdir"),
    "launch": _Command(
        "runs the slices as a Slurm array, or as local processes",
        "config slices",
        "workdir partition account gpus cpus memory time local no_wait",
    ),
    "status": _Command("shows which launched slices are done, running or failed", "workdir"),
    "report": _Command("shows the results so far", "workdir", "selection metric"),
    "predict": _Command(
        "adds predictions to a table", "workdir input output", f"config overwrite {_CHOICE}"
    ),
    "export": _Command(
        "writes a predictor to a small folder", "workdir output", f"config refit input {_CHOICE}"
    ),
}
_EXAMPLES = """
examples:
  wildtab --config=configs/flights.py
  wildtab --config=configs/flights.py --config.objectives=erm,irm --config.search.draws=5
  wildtab plan --config=configs/table.py --config.data.path=sales.csv \\
      --config.data.target=y --config.data.source=site --config.data.time=date
  wildtab launch --config=configs/weather.py --slices=20 --partition=gpu --gpus=1
  wildtab report --workdir=runs/flights --selection=worst_out --metric=rmse
  wildtab predict --workdir=runs/sales --input=new.csv --output=predicted.csv
  wildtab export --workdir=runs/sales --output=model --refit

--config.FIELD=VALUE overrides a field of the config; docs/configuration.md lists them.
"""


def parse_flags(argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, str]]:
    """The flags, of which those not given are None, and the overrides of the config."""
    flags, overrides = take_overrides(argv)
    args = _parser().parse_args(flags)
    name = args.command or ""
    command, typed = _COMMANDS[name], f"wildtab {name}".strip()
    allowed = f"command {command.needs} {command.takes}".split()
    given = [flag for flag, value in vars(args).items() if value is not None]
    for flag in given + (["config"] if overrides else []):
        if flag not in allowed:
            owners = [
                f"wildtab {other}".strip()
                for other, each in _COMMANDS.items()
                if flag in f"{each.needs} {each.takes}".split()
            ]
            hint = " For a search, use --config.selection=RULE." if flag == "selection" else ""
            raise UserError(
                f"{typed} takes no --{flag.replace('_', '-')}, which belongs to {owners[0]}.{hint}"
            )
    if overrides and name == "export":
        raise UserError("wildtab export takes its settings from the workdir, and no overrides.")
    for flag in command.needs.split():
        if flag not in given:
            example = {"config": "configs/flights.py", "slices": "4", "workdir": "runs/flights"}
            raise UserError(f"{typed} needs --{flag}, as in --{flag}={example.get(flag, 'PATH')}")
    return args, overrides


def take_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Separates `--config.FIELD=VALUE` and `--config.FIELD VALUE` from the other flags."""
    flags, overrides = [], {}
    words = list(argv)
    while words:
        word = words.pop(0)
        if not word.startswith(_OVERRIDE):
            flags.append(word)
            continue
        field, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not equals:
            has_value = words and not words[0].startswith("--") and words[0] not in _COMMANDS
            if not has_value and field not in (
                "data.time_from_row_order",
                "data.calendar",
                "recommend",
            ):
                raise UserError(f"{word} needs a value, as in {word}=VALUE.")
            value = words.pop(0) if has_value else "true"
        overrides[field] = value
    return flags, overrides


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> Any:
        raise UserError(f"{message}. wildtab --help lists the flags.")


def _parser() -> argparse.ArgumentParser:
    listed = "".join(f"\n  {name or '(none)':9}{each.help}" for name, each in _COMMANDS.items())
    parser = _Parser(
        prog="wildtab",
        usage="wildtab [COMMAND] --FLAG=VALUE ...",
        description=f"Compares out-of-distribution objectives on a table.\n\ncommands:{listed}",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("command", nargs="?", choices=list(filter(None, _COMMANDS)), help=argparse.SUPPRESS)
    add("--config", metavar="FILE", help="such as configs/flights.py")
    add("--workdir", metavar="DIR", type=user_path, help="default: runs/<config or table>")
    add("--slice", metavar="I/N", type=_slice, help="trains one share of N, counting from 0")
    add("--version", action="version", version=__version__)

    add = parser.add_argument_group("launch (resources are for each slice)").add_argument
    add("--slices", metavar="N", type=_whole(1), help="how many jobs share the search")
    add("--partition", metavar="NAME")
    add("--account", metavar="NAME")
    add("--gpus", metavar="N", type=_whole(0), help="default: none under Slurm, and locally all")
    add("--cpus", metavar="N", type=_whole(1), help="default: 4")
    add("--memory", metavar="GB", type=_whole(1), help="default: the cluster's")
    add("--time", metavar="LIMIT", type=_minutes, help="minutes, or H:MM:SS; default: 240")
    add("--local", action="store_const", const=True, help="local processes, even beside Slurm")
    add("--no-wait", action="store_const", const=True, help="returns once the jobs are submitted")

    add = parser.add_argument_group("report").add_argument
    add("--selection", metavar="RULE", help="default: the config's")
    add("--metric", metavar="NAME", help="mae, rmse, mape or accuracy")

    add = parser.add_argument_group("predict and export (--workdir may be an export)").add_argument
    add("--input", metavar="FILE", help="the rows to predict for, or to refit on")
    add(
        "--output",
        metavar="PATH",
        type=user_path,
        help="a .csv, .tsv or .parquet file, or a folder",
    )
    add("--method", metavar="NAME", type=identifier, help="default: recommended, if there is one")
    add("--seed", metavar="N", type=_whole(0), help="one seed's run; default: all, averaged")
    add("--draw", metavar="N", type=_whole(0), help="default: the one that --selection picks")
    add("--overwrite", action="store_const", const=True, help="lets predict replace any --output")
    add("--refit", action="store_const", const=True, help="first retrains on every row")
    return parser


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
