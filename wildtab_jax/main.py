"""The `wildtab` command. Heavy imports wait until the flags have been checked."""

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from wildtab_jax import __version__
from wildtab_jax.config import load_config
from wildtab_jax.errors import UserError
from wildtab_jax.files import cache_folder, user_path

_OVERRIDE = "--config."
_COMMANDS = ("plan", "report")
_CACHE_BYTES = 2**30
_EXAMPLES = """\
examples:
  wildtab --config=configs/flights.py
  wildtab --config=configs/flights.py --config.objectives=erm,irm --config.search.draws=5
  wildtab plan --config=configs/table.py --config.data.path=sales.csv \\
      --config.data.target=y --config.data.source=site --config.data.time=date
  wildtab report --workdir=runs/flights --selection=worst_out --metric=rmse

--config.FIELD=VALUE overrides a field of the config; docs/configuration.md lists them.
"""


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(_dispatch, sys.argv[1:] if argv is None else argv)


def run_command(command: Callable[[Sequence[str]], None], argv: Sequence[str]) -> int:
    """Turns what can go wrong into a short message and an exit code."""
    try:
        command(argv)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:  # a full disk, or a folder that is not the user's to write in
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="wildtab",
        description="Compares out-of-distribution objectives on a table.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "command",
        nargs="?",
        choices=_COMMANDS,
        help="plan shows the columns, splits and runs, and trains nothing; report shows the "
        "results so far; with neither, trains what the workdir is missing and then reports",
    )
    parser.add_argument("--config", metavar="FILE", help="such as configs/flights.py")
    parser.add_argument(
        "--workdir", metavar="DIR", help="default: runs/<name of the config or table>"
    )
    parser.add_argument("--selection", metavar="RULE", help="for report: as config field selection")
    parser.add_argument("--metric", metavar="NAME", help="for report: mae, rmse, mape or accuracy")
    parser.add_argument("--version", action="version", version=__version__)
    return parser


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
            if not has_value and field != "data.time_from_row_order":
                raise UserError(f"{word} needs a value, as in {word}=VALUE.")
            value = words.pop(0) if has_value else "true"
        overrides[field] = value
    return flags, overrides


def _dispatch(argv: Sequence[str]) -> None:
    flags, overrides = take_overrides(argv)
    args = _parser().parse_args(flags)
    workdir = user_path(args.workdir) if args.workdir else None
    if args.command == "report":
        if workdir is None or args.config or overrides:
            raise UserError("wildtab report takes --workdir=DIR, and no config.")
        from wildtab_jax import api

        api.report(workdir, args.selection, args.metric)
        return

    if args.selection or args.metric:
        raise UserError(
            "--selection and --metric belong to wildtab report. "
            "For a search, use --config.selection=RULE."
        )
    if not args.config:
        raise UserError("Name a config, as in: wildtab --config=configs/flights.py")
    name, config = load_config(args.config, overrides)
    cache_compilations()
    from wildtab_jax import api

    if args.command == "plan":
        api.plan(config)
    else:
        api.run(config, workdir or Path("runs", name))


def cache_compilations() -> None:
    """Keeps compiled programs in a private folder, unless the user has given JAX one."""
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            folder = cache_folder("compiled")
        except OSError:
            return  # only start-up time is lost
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A kill can truncate an entry. JAX then compiles as if it were absent.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


if __name__ == "__main__":
    sys.exit(main())
