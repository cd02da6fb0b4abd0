"""The `wildtab` command. Heavy imports wait until the flags have been checked."""

import argparse
import importlib.util
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from wildtab_jax.config import Config, load_config
from wildtab_jax.console import new_console
from wildtab_jax.errors import UserError, run_command
from wildtab_jax.flags import parse_flags


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: _dispatch(*parse_flags(sys.argv[1:] if argv is None else argv)))


def _dispatch(args: argparse.Namespace, overrides: Mapping[str, str]) -> None:
    if args.command == "report":
        from wildtab_jax import api

        api.report(args.workdir, args.selection, args.metric)
        return
    if args.command == "status":
        from wildtab_jax.launch.status import show_status

        show_status(args.workdir, new_console())
        return

    name, config = load_config(args.config, overrides)
    workdir = args.workdir or Path("runs", name)
    from wildtab_jax import workflow
    from wildtab_jax.devices import cache_compilations

    cache_compilations()
    if args.command == "launch":
        _launch(args, config, workdir)
        return
    plan = workflow.prepare(config)
    if args.command == "plan":
        workflow.preview(plan, new_console())
    elif args.slice:
        workflow.train_slice(plan, workdir, new_console(), args.slice, threading.Event())
    else:
        workflow.complete(plan, workdir, new_console())


def _launch(args: argparse.Namespace, config: Config, workdir: Path) -> None:
    if not importlib.util.find_spec("submitit"):
        raise UserError('wildtab launch needs submitit. Install it with: pip install ".[launch]"')
    import jax

    from wildtab_jax import workflow
    from wildtab_jax.launch.submit import Resources, launch

    jax.config.update("jax_platforms", "cpu")  # leaves this machine's accelerators to the jobs
    resources = Resources(
        bool(args.local),
        args.partition,
        args.account,
        args.gpus or 0,
        args.cpus,
        args.memory,
        args.time,
    )
    resources.check(args.slices)
    plan = workflow.prepare(config)
    launch(plan, workdir, args.slices, resources, new_console(), wait=not args.no_wait)


if __name__ == "__main__":
    sys.exit(main())
