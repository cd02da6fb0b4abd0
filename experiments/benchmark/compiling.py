"""Runs a `wildtab` command, and writes down how long its threads spent in tracing and compiling.

python -m experiments.benchmark.compiling SECONDS_FILE [ARGUMENT ...]
"""

import sys
import threading
from collections import defaultdict
from pathlib import Path

import jax

from wildtab_jax.main import main


def covered(spans: list[tuple[float, float]]) -> float:
    """The length of their union, since one trace may lie within another."""
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(end, reached)
    return total


def measure(output: str, *arguments: str) -> int:
    by_thread = defaultdict(list)

    def note(event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event.startswith("/jax/core/compile/"):
            by_thread[threading.get_ident()].append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(note)
    code = main(arguments)
    Path(output).write_text(str(sum(map(covered, by_thread.values()))))
    return code


if __name__ == "__main__":
    sys.exit(measure(*sys.argv[1:]))
