"""One search, planned and compiled as it would be on a machine that is not there."""

import functools
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from experiments.accelerator import cards, counting
from experiments.random_data import Shape, random_dataset
from wildtab_jax.config import load_config
from wildtab_jax.core import devices
from wildtab_jax.planning.plan import Plan
from wildtab_jax.planning.search import make_search
from wildtab_jax.sweep import sizing
from wildtab_jax.sweep.device_data import DeviceData
from wildtab_jax.sweep.sizing import Group
from wildtab_jax.trainer.joint_programs import compile_joint

# The paper's inputs, domains and classes. A table's length changes no count, so it is cut short.
_VESSEL, _WEATHER = Shape(10, domains=4, rows=50_000), Shape(123, domains=3, rows=50_000)
CONFIGS = {
    "vpower_r": _VESSEL,
    "vpower_s": _VESSEL,
    "weather": _WEATHER,
    "weather_classification": _WEATHER._replace(classes=9),
}
_HELD_OUT_ROWS = 8192
_ROW = "{:<22} {:<14} {:<17} {:>8} {:>8} {:>7} {:>9} {:>7} {:>5} {:>11} {:>5}"
_COLUMNS = "config model on programs compiled lanes kernels padding waits collectives GB"
HEADING = _ROW.format(*_COLUMNS.split())


class Case(NamedTuple):
    config: str
    model: str
    gpus: int
    card: str = "h100"
    precision: str = "float32"
    settings: Mapping[str, Any] = {}

    @property
    def hardware(self) -> str:
        return f"{self.gpus} {self.card} {self.precision}"

    @property
    def title(self) -> str:
        return f"{self.config} with {self.model} on {self.hardware}"


class Findings(NamedTuple):
    """Of a whole search. Lanes and bytes are those of one device.

    Attributes:
        programs: How many train, one after another.
        compiled: How many of those the kernels, waits, collectives and bytes are counted in.
        lanes: The fewest and the most in a program.
        kernels: In one step of all the compiled programs.
        padding: The share of the models' multiplications that no run needs.
        bytes: The most that a program needs, beside the table.
    """

    case: Case
    programs: int
    compiled: int
    lanes: tuple[int, int]
    kernels: int
    padding: float
    waits: int
    collectives: int
    bytes: int

    def row(self) -> str:
        return _ROW.format(
            self.case.config,
            self.case.model,
            self.case.hardware,
            self.programs,
            self.compiled,
            "-".join(map(str, dict.fromkeys(self.lanes))),
            self.kernels,
            f"{self.padding:.1%}",
            self.waits,
            self.collectives,
            f"{self.bytes / 1e9:.1f}",
        )


class _WidePlan(Plan):
    @property
    def wide(self) -> bool:
        return True


def inspect(case: Case, most: int, dump: Path | None = None) -> Findings:
    """Compiles the first `most` programs of a search, and writes each once to `dump`."""
    plan, machine = _plan(case), _machine(case.card, case.gpus)
    devices.check_precision(case.precision, machine.device)
    data, planned = DeviceData(plan), sizing.join(plan, plan.cohorts(plan.runs), machine)
    fitted = [each for group in planned[:most] for each in sizing.fit(plan, data, group, machine)]
    groups = [group for group, _ in fitted] + planned[most:]

    texts = [[each.as_text() for each in trainer.compiled] for _, trainer in fitted]
    training = [own[0] for own in texts]
    if dump:
        for index, text in enumerate(dict.fromkeys(training)):
            (dump / f"{case.config}-{case.model}-{case.gpus}gpu-{index}.hlo").write_text(text)
    counts = {text: counting.count(text) for text in set(itertools.chain(*texts))}
    return Findings(
        case,
        programs=len(groups),
        compiled=len(fitted),
        lanes=(min(map(len, groups)), max(map(len, groups))),
        kernels=sum(counts[text].kernels for text in training),
        padding=_padding(plan, groups),
        waits=sum(each.waits for each in counts.values()),
        collectives=sum(each.collectives for each in counts.values()),
        bytes=max(trainer.bytes for _, trainer in fitted),
    )


def lower_for_tpu(case: Case) -> None:
    """Raises if a program cannot be lowered. This needs no TPU runtime, and starts none."""

    def lower(function: Callable, static: tuple, shapes: tuple) -> None:
        jax.export.export(jax.jit(functools.partial(function, *static)), platforms=["tpu"])(*shapes)

    plan, machine = _plan(case), devices.local()
    for group in sizing.join(plan, plan.cohorts(plan.runs), machine):
        compile_joint(sizing.describe_joint(plan, DeviceData(plan), group, machine), lower)


@functools.cache  # programs are remembered for their machine
def _machine(card: str, count: int) -> devices.Machine:
    return cards.machine(cards.CARDS[card], count)


def _plan(case: Case) -> Plan:
    settings = {"model.name": case.model, "model.precision": case.precision, **case.settings}
    _, config = load_config(f"configs/{case.config}.py", settings)
    return _WidePlan(
        **vars(make_search(config, [random_dataset(CONFIGS[case.config], _HELD_OUT_ROWS)]).latest)
    )


def _padding(plan: Plan, groups: list[Group]) -> float:
    needed = sum(plan.exact_program(run).model.multiplications(plan.inputs) for run in plan.runs)
    done = sum(
        len(slot.runs) * slot.program.model.multiplications(plan.inputs)
        for group in groups
        for slot in group
    )
    return 1 - needed / done
