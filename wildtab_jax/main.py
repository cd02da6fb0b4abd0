"""The `wildtab` command."""

import sys
from collections.abc import Sequence

from wildtab_jax.cli.parser import parse_flags
from wildtab_jax.core.errors import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> int | None:
        args = parse_flags(sys.argv[1:] if argv is None else argv)
        return args.run(args)

    return run_command(run)


if __name__ == "__main__":
    sys.exit(main())
