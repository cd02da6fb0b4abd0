"""Times the product, and sets each time beside a peer's or beside its floor.

    pip install ".[benchmark]"
    python -m experiments.benchmark              # every section
    python -m experiments.benchmark erm models

The data are random numbers, since values do not affect speed. Contenders take turns, and each is
credited with its best round.
"""

import argparse
import tempfile
from pathlib import Path

import jax
import torch

from experiments.benchmark import calls, commands, training
from wildtab_jax.core import devices

SECTIONS = {
    "erm": training.erm,
    "precision": training.precision,
    "search": training.search,
    "objectives": training.objectives,
    "shapes": training.shapes,
    "models": training.models,
    "bins": training.bins,
    "calls": calls.calls,
    "commands": commands.commands,
    "compiling": commands.compiling,
    "reading": commands.reading,
    "fitting": commands.fitting,
    "opening": commands.opening,
    "scaling": commands.scaling,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--precision", default="float32", choices=["float32", "tf32"])
    parser.add_argument("--compile", action="store_true", help="also tries torch.compile, slowly")
    parser.add_argument("--against", type=Path, help="another checkout, whose demo is timed too")
    parser.add_argument("--folder", type=Path, help="keeps the made-up files for the next time")
    args = parser.parse_args()
    if misspelt := set(args.sections) - SECTIONS.keys():
        parser.error(f"there is no section {min(misspelt)}")
    print(f"On {devices.describe()}, with jax {jax.__version__} and torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        against = args.against and args.against.resolve()
        options = training.Options(args.rounds, args.precision, args.compile, folder, against)
        for name in args.sections or SECTIONS:
            for title, table in SECTIONS[name](options):
                print(f"\n{title}\n{table.to_string(index=False)}", flush=True)


if __name__ == "__main__":
    main()
