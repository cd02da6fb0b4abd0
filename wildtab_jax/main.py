"""The `wildtab` command. Heavy imports wait until the flags have been checked."""

import argparse
import importlib.util
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from wildtab_jax.config import Config, load_config, load_own
from wildtab_jax.console import new_console
from wildtab_jax.errors import UserError, run_command
from wildtab_jax.flags import parse_flags


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: _dispatch(*parse_flags(sys.argv[1:] if argv is None else argv)))


def _dispatch(args: argparse.Namespace, overrides: Mapping[str, str]) -> None:
    if args.command == "report":
        from wildtab_jax.report.publish import publish

        publish(args.workdir, new_console(), args.selection, args.metric)
    elif args.command == "status":
        from wildtab_jax.launch.status import show_status

        show_status(args.workdir, new_console())
    elif args.command in ("predict", "export"):
        _deploy(args, overrides)
    else:
        name, config = load_config(args.config, overrides)
        _search(args, config, args.workdir or Path("runs", name))


def _deploy(args: argparse.Namespace, overrides: Mapping[str, str]) -> None:
    own = load_own(args.config) if args.config else {}
    from wildtab_jax import deploy, devices
    from wildtab_jax.predict.choose import Wanted

    devices.cache_compilations()
    wanted, console = Wanted(args.method, args.seed, args.draw, args.selection), new_console()
    if args.command == "predict":
        deploy.predict(
            args.workdir,
            args.input,
            args.output,
            wanted,
            own,
            overrides,
            console,
            bool(args.overwrite),
        )
    else:
        deploy.export(args.workdir, args.output, wanted, own, console, bool(args.refit), args.input)


def _search(args: argparse.Namespace, config: Config, workdir: Path) -> None:
    from wildtab_jax import devices, workflow

    devices.cache_compilations()
    if args.command == "launch":
        _launch(args, config, workdir)
    elif args.command == "plan":
        workflow.preview(workflow.prepare(config, workdir=workdir), new_console())
    elif args.slice:
        plans = workflow.prepare(config, workdir=workdir)
        workflow.train_slice(plans, workdir, new_console(), args.slice, threading.Event())
    else:
        workflow.complete(workflow.prepare(config, workdir=workdir), workdir, new_console())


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
        args.gpus,
        args.cpus,
        args.memory,
        args.time,
    )
    resources.check(args.slices)
    plans = workflow.prepare(config, workdir=workdir)
    launch(plans, workdir, args.slices, resources, new_console(), wait=not args.no_wait)


if __name__ == "__main__":
    sys.exit(main())
