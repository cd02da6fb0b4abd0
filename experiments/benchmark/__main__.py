"""Times the product, and sets each time beside a peer's or beside its floor.

    pip install ".[benchmark]"
    python -m experiments.benchmark              # every section
    python -m experiments.benchmark erm models

The data are random numbers, since values do not affect speed. Contenders take turns, and each is
credited with its best round.
"""

import argparse

import jax
import torch

from experiments.benchmark import calls, commands, training
from wildtab_jax.core import devices

SECTIONS = {
    "erm": training.erm,
    "search": training.search,
    "objectives": training.objectives,
    "shapes": training.shapes,
    "models": training.models,
    "calls": calls.calls,
    "commands": commands.commands,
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
    args = parser.parse_args()
    if misspelt := set(args.sections) - SECTIONS.keys():
        parser.error(f"there is no section {min(misspelt)}")
    print(f"On {devices.describe()}, with jax {jax.__version__} and torch {torch.__version__}")
    options = training.Options(args.rounds, args.precision, args.compile)
    for name in args.sections or SECTIONS:
        for title, table in SECTIONS[name](options):
            print(f"\n{title}\n{table.to_string(index=False)}", flush=True)


if __name__ == "__main__":
    main()
