"""Kernels, waits and collectives, counted in the text of an optimised XLA program."""

import re
from collections.abc import Mapping
from typing import NamedTuple

# These only name or arrange buffers. Every other instruction launches a kernel or a copy.
_FREE = {"parameter", "tuple", "get-tuple-element", "bitcast", "constant", "opt-barrier"}
_COLLECTIVES = ("all-", "collective-", "reduce-scatter", "ragged-all-to-all")
# The host picks a conditional's branch, so it too waits for the device.
_WAITS = {"conditional", "infeed", "outfeed", "send", "recv"}


class Instruction(NamedTuple):
    operation: str
    line: str

    def attribute(self, pattern: str) -> str | None:
        found = re.search(pattern, self.line)
        return found[1] if found else None

    @property
    def turns(self) -> int | None:
        """Of a loop, if the compiler knows them."""
        known = self.attribute(r'"known_trip_count":\{"n":"(\d+)"')
        return None if known is None else int(known)

    @property
    def waits(self) -> bool:
        calls_python = self.attribute(r'custom_call_target="(\w*callback\w*)"') is not None
        is_open_loop = self.operation == "while" and self.turns is None
        return self.operation in _WAITS or is_open_loop or calls_python


Computations = Mapping[str, list[Instruction]]


class Counts(NamedTuple):
    """Of one program.

    Attributes:
        kernels: In one turn of its outermost loop, or in all of it if it has no loop.
        waits: The places at which the device stands still until the host has answered.
    """

    kernels: int
    waits: int
    collectives: int


def count(text: str) -> Counts:
    computations = parse(text)
    everything = [each for own in computations.values() for each in own]
    loops = [each for each in computations["ENTRY"] if each.operation == "while"]
    bodies = [each.attribute(r"body=%?([\w.-]+)") or "" for each in loops]
    return Counts(
        kernels=max(_kernels(computations, name) for name in bodies or ["ENTRY"]),
        waits=sum(each.waits for each in everything),
        collectives=sum(
            each.operation.startswith(_COLLECTIVES) and not each.operation.endswith("-done")
            for each in everything
        ),
    )


def parse(text: str) -> Computations:
    """The instructions of each computation, by its name. The outermost is called ENTRY."""
    computations: dict[str, list[Instruction]] = {}
    own: list[Instruction] = []
    for line in text.splitlines():
        if heading := re.match(r"%?([\w.-]+) .*\{$", line):
            own = computations[heading[1]] = []
        elif found := re.match(r"\s+(?:ROOT )?%?[\w.-]+ = .*? ([a-z][a-z0-9-]*)\(", line):
            own.append(Instruction(found[1], line))
    return computations


def _kernels(computations: Computations, name: str) -> int:
    total = 0
    for each in computations[name]:
        inner = each.attribute(r"(?:body|to_apply)=%?([\w.-]+)")
        if inner and each.operation in ("while", "call"):
            total += (each.turns or 1) * _kernels(computations, inner)
        else:
            total += each.operation not in _FREE
    return total
