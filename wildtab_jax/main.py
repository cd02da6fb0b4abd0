"""The `wildtab` command. Heavy imports wait until the flags have been checked."""

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from wildtab_jax import __version__
from wildtab_jax.config import load_config
from wildtab_jax.errors import UserError

_OVERRIDE = "--config."
_CACHE_BYTES = 2**30
_EXAMPLES = """\
examples:
  wildtab --config=configs/flights.py
  wildtab --config=configs/flights.py --config.objectives=erm,irm --config.search.draws=5
  wildtab report --workdir=runs/flights --selection=worst_out --metric=rmse

--config.FIELD=VALUE overrides a field of the config; docs/configuration.md lists them.
"""


def main(argv: Sequence[str] | None = None) -> int:
    try:
        flags, overrides = _take_overrides(sys.argv[1:] if argv is None else argv)
        _dispatch(_parser().parse_args(flags), overrides)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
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
        choices=["report"],
        help="without one, trains what the workdir is missing and then reports",
    )
    parser.add_argument("--config", metavar="FILE", help="such as configs/flights.py")
    parser.add_argument("--workdir", metavar="DIR", help="default: runs/<name of the config>")
    parser.add_argument("--selection", metavar="RULE", help="for report: as config field selection")
    parser.add_argument("--metric", metavar="NAME", help="for report: mae, rmse or mape")
    parser.add_argument("--version", action="version", version=__version__)
    return parser


def _take_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Separates `--config.FIELD=VALUE` and `--config.FIELD VALUE` from the other flags."""
    flags, overrides = [], {}
    words = iter(argv)
    for word in words:
        if not word.startswith(_OVERRIDE):
            flags.append(word)
            continue
        field, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not equals and (value := next(words, "--")).startswith("--"):
            raise UserError(f"{word} needs a value, as in {word}=VALUE.")
        overrides[field] = value
    return flags, overrides


def _dispatch(args: argparse.Namespace, overrides: dict[str, str]) -> None:
    workdir = Path(args.workdir).expanduser() if args.workdir else None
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
    _cache_compilations()
    from wildtab_jax import api

    api.run(config, workdir or Path("runs", name))


def _cache_compilations() -> None:
    """Keeps compiled programs in a private folder, unless the user has given JAX one."""
    import jax
    import platformdirs

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = platformdirs.user_cache_path("wildtab_jax") / "compiled"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return  # only start-up time is lost
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A kill can truncate an entry. JAX then compiles as if it were absent.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


if __name__ == "__main__":
    sys.exit(main())
