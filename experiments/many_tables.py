"""One config's search on many tables, and one verdict over them all.

    python -m experiments.many_tables FOLDER
    python -m experiments.many_tables FOLDER --config=my_objective.py --config.search.draws=10

Each folder in FOLDER holds a table as past.parquet, and its `data` fields as task.json, such as
{"target": "price", "source": "zipcode", "time": "date"}. A `path` there names another file.
"""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wildtab_jax.cli.overrides import take_overrides
from wildtab_jax.commands.overview import publish_overview
from wildtab_jax.commands.prepare import prepare
from wildtab_jax.commands.search import complete
from wildtab_jax.config import Config, load_config
from wildtab_jax.core.console import new_console
from wildtab_jax.core.devices import cache_compilations
from wildtab_jax.core.errors import UserError, run_command

_ONLY_OBJECTIVES = {"baselines": (), "recommend": False}


def configs(folder: Path, reference: str, overrides: Mapping[str, Any]) -> dict[str, Config]:
    """The config for each table in the folder, by its name."""
    found = {}
    for task in sorted(folder.glob("*/task.json")):
        fields = {"source": None, "time": None, "duplicates": None} | json.loads(task.read_text())
        fields["path"] = task.parent / fields.get("path", "past.parquet")
        settings = {f"data.{name}": value for name, value in fields.items()}
        found[task.parent.name] = load_config(
            reference, _ONLY_OBJECTIVES | settings | dict(overrides)
        )[1]
    if len(found) < 2:
        raise UserError(f"{folder} must hold two or more folders with a task.json.")
    return found


def run(argv: Sequence[str]) -> None:
    flags, overrides = take_overrides(argv)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--config", default="configs/table.py", help="default: %(default)s")
    parser.add_argument(
        "--runs", type=Path, default=Path("runs/tables"), help="default: %(default)s"
    )
    args = parser.parse_args(flags)
    tables, console = configs(args.folder, args.config, overrides), new_console()
    cache_compilations()
    for name, config in tables.items():
        console.print(f"\n{name}:")
        complete(prepare(config, workdir=args.runs / name), args.runs / name, console)
    console.print()
    publish_overview([args.runs / name for name in tables], args.runs / "overview", console)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: run(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
