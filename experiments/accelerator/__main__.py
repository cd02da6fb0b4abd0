"""Compiles the paper's searches for GPUs, on a machine that need not have one.

    make accelerator                        # every paper config and model, on 1 and on 4 H100s
    make accelerator ARGS="--short"         # one search, and a check of the rest
    make accelerator ARGS="--portability"   # every model, card and precision, and a TPU

It counts what the compiler made, and times nothing. It fails if a program does not compile, makes
a device wait for the host, or makes devices talk to each other.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from experiments.accelerator import cards, searches
from experiments.accelerator.searches import CONFIGS, Case
from wildtab_jax.core import devices
from wildtab_jax.core.families import Role, family_names
from wildtab_jax.core.records import OBJECTIVE_NAMES

_SMALL: dict[str, Any] = {"search.draws": 2, "search.seeds": 2, "objectives": "erm,vrex"}
_ALL_PRECISIONS = "float32", "tf32", "bfloat16"


def main() -> int:
    args = _parser().parse_args()
    jax.config.update("jax_platforms", "cpu")
    cards.find_compiler()
    if args.dump:
        args.dump.mkdir(parents=True, exist_ok=True)
    print(f"Compiled with jax {jax.__version__}. These are counts, and not timings.\n")
    print(searches.HEADING)
    faults = []
    most = args.most or (sys.maxsize if args.dump else 1)
    for case in _cases(args):
        try:
            found = searches.inspect(case, most, args.dump)
        except Exception as error:  # the compiler raises many kinds, and the rest must be tried
            faults.append(f"{case.title} does not compile: {str(error)[:500]}")
            continue
        print(found.row(), flush=True)
        if found.waits or found.collectives:
            faults.append(f"{case.title} has a wait or a collective.")
    if args.short or args.portability:
        print()
        faults += _lower_for_tpu(args.models)
    print("", *faults, sep="\n", end="\n" if faults else "", file=sys.stderr)
    return int(bool(faults))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--configs", nargs="+", default=list(CONFIGS), choices=list(CONFIGS), metavar="NAME")
    networks = family_names(Role.NETWORK)
    add("--models", nargs="+", default=networks, choices=networks, metavar="NAME")
    add("--gpus", nargs="+", default=(1, 4), type=int, metavar="N", help="default: 1 4")
    add("--card", default="h100", choices=list(cards.CARDS), help="default: h100")
    add("--precision", default="float32", choices=_ALL_PRECISIONS, help="default: float32")
    add("--most", type=int, metavar="N", help="programs to compile of each search; default: 1")
    add("--dump", type=Path, metavar="DIR", help="writes every optimised training program there")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--short", action="store_true", help="what CI runs")
    form.add_argument("--portability", action="store_true", help="on small searches")
    return parser


def _cases(args: argparse.Namespace) -> Iterator[Case]:
    if args.short:
        yield Case("vpower_r", "mlp", 1)
        yield Case("vpower_r", "mlp", 4, settings={"objectives": OBJECTIVE_NAMES})
        yield Case("vpower_r", "mlp_plr", 4, "a100", "bfloat16", _SMALL)
        yield Case("weather_classification", "mlp_t_lr", 4, "v100", "float32", _SMALL)
        # With this many lanes, XLA fails on it with its own kernels.
        yield Case("vpower_r", "ft_transformer", 1, settings={"objectives": "erm"})
    elif args.portability:
        for card, model in itertools.product(cards.CARDS, args.models):
            for precision in devices.precisions(cards.machine(cards.CARDS[card], 1).device):
                yield Case("vpower_r", model, 1, card, precision, {"objectives": "erm,dann"})
    else:
        for config, model, count in itertools.product(args.configs, args.models, args.gpus):
            yield Case(config, model, count, args.card, args.precision)


def _lower_for_tpu(models: list[str]) -> Iterator[str]:
    """Yields what fails."""
    for model, precision in itertools.product(models, devices.TPU_PRECISIONS):
        every_objective = model == "mlp" and precision == "float32"
        settings = _SMALL | ({"objectives": OBJECTIVE_NAMES} if every_objective else {})
        try:
            searches.lower_for_tpu(Case("vpower_r", model, 1, "tpu", precision, settings))
            print(f"{model} lowers for a TPU in {precision}.", flush=True)
        except Exception as error:  # as above
            yield f"{model} does not lower for a TPU in {precision}: {str(error)[:500]}"


if __name__ == "__main__":
    sys.exit(main())
