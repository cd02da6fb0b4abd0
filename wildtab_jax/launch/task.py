"""What each job does. Its imports wait until it has been given its cores."""

import dataclasses
import os
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from submitit.helpers import Checkpointable

from wildtab_jax.core.errors import run_command


@dataclasses.dataclass
class SliceTask(Checkpointable):
    """Trains one slice, of the plans that the launcher left in `folder`.

    Attributes:
        search_path: The launcher's, on which a user's own modules lie.
        cores: Those of this machine to keep to, if any are named.
        environment: Variables to set, or with None to remove, before JAX looks for devices.
    """

    workdir: Path
    folder: Path
    part: tuple[int, int]
    search_path: Sequence[str]
    cores: Sequence[int] = ()
    environment: Mapping[str, str | None] = dataclasses.field(default_factory=dict)

    def __call__(self) -> None:
        if self.cores and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, self.cores)
        for name, value in self.environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        sys.path += [each for each in self.search_path if each not in sys.path]
        # submitit would requeue at once on its signal. The sweep must save first.
        stop, warned = threading.Event(), threading.Event()

        def on_warning(*_: object) -> None:
            warned.set()
            stop.set()

        requeue = signal.signal(signal.SIGUSR2, on_warning)
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        code = run_command(lambda: self._train(stop))
        if code and warned.is_set() and callable(requeue):
            requeue(signal.SIGUSR2, None)
        if code:
            sys.exit(code)

    def _train(self, stop: threading.Event) -> None:
        from wildtab_jax.commands.search import train_slice
        from wildtab_jax.core.console import new_console
        from wildtab_jax.core.devices import cache_compilations
        from wildtab_jax.launch.handover import read_search

        cache_compilations()
        train_slice(read_search(self.folder), self.workdir, new_console(), self.part, stop)
