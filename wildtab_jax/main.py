"""The `wildtab` command."""

import atexit
import gc
import sys
from collections.abc import Sequence

from wildtab_jax.cli.parser import parse_flags
from wildtab_jax.core.errors import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> int | None:
        args = parse_flags(sys.argv[1:] if argv is None else argv)
        return args.run(args)

    if argv is None:  # the process is ours
        _collect_less()
    return run_command(run)


def _collect_less() -> None:
    """Searching the libraries' objects for garbage would take a fifth of a short command."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # which spares the last search, as Python exits


if __name__ == "__main__":
    sys.exit(main())
