"""From parsed flags to the commands. Each imports what it needs only once its flags are good."""

import argparse
import importlib.util
import threading
from pathlib import Path
from typing import Any

from wildtab_jax.config import load_config, load_own
from wildtab_jax.core.console import new_console
from wildtab_jax.core.errors import UserError


def search(args: argparse.Namespace) -> None:
    planned, workdir = _prepare(args)
    from wildtab_jax.commands.search import complete, train_slice

    if args.slice:
        train_slice(planned, workdir, new_console(), args.slice, threading.Event())
    else:
        complete(planned, workdir, new_console())


def plan(args: argparse.Namespace) -> None:
    planned, _ = _prepare(args)
    from wildtab_jax.commands.plan import preview

    preview(planned, new_console())


def fit(args: argparse.Namespace) -> None:
    config = load_config(args.config, args.overrides)[1]
    from wildtab_jax.commands.fit import fit

    fit(config, None, args.output, new_console(), args.seconds, args.started, _cache_compilations)


def launch(args: argparse.Namespace) -> None:
    if not importlib.util.find_spec("submitit"):
        raise UserError('wildtab launch needs submitit. Install it with: pip install ".[launch]"')
    import jax

    from wildtab_jax.launch.submit import Resources, launch

    jax.config.update("jax_platforms", "cpu")  # leaves this machine's accelerators to the jobs
    resources = Resources(
        args.local, args.partition, args.account, args.gpus, args.cpus, args.memory, args.time
    )
    resources.check(args.slices)
    launch(*_prepare(args), args.slices, resources, new_console(), wait=not args.no_wait)


def status(args: argparse.Namespace) -> None:
    from wildtab_jax.launch.status import show_status

    show_status(args.workdir, new_console())


def report(args: argparse.Namespace) -> None:
    if len(args.workdir) == 1 and not args.output:
        from wildtab_jax.commands.report import publish

        publish(args.workdir[0], new_console(), args.selection, args.metric)
    elif args.metric:
        raise UserError("Over several workdirs, each table goes by its own metric. Drop --metric.")
    else:
        from wildtab_jax.commands.overview import publish_overview

        publish_overview(args.workdir, args.output, new_console(), args.selection)


def predict(args: argparse.Namespace) -> None:
    chosen = _choice(args)
    from wildtab_jax.commands.predict import predict

    predict(
        args.workdir,
        args.input,
        args.output,
        *chosen,
        args.overrides,
        new_console(),
        args.overwrite,
    )


def check(args: argparse.Namespace) -> int:
    chosen = _choice(args)
    from wildtab_jax.commands.check import REFIT, check

    found = check(args.workdir, args.input, args.output, *chosen, args.overrides, new_console())
    return REFIT if found.refit else 0


def export(args: argparse.Namespace) -> None:
    chosen = _choice(args)
    from wildtab_jax.commands.export import export

    export(args.workdir, args.output, *chosen, new_console(), args.refit, args.input, args.onnx)


def _prepare(args: argparse.Namespace) -> tuple[Any, Path]:
    name, config = load_config(args.config, args.overrides)
    from wildtab_jax.commands.prepare import prepare

    workdir = args.workdir or Path("runs", name)
    return prepare(config, workdir=workdir, set_up=_cache_compilations), workdir


def _cache_compilations() -> None:
    from wildtab_jax.core.devices import cache_compilations

    cache_compilations()


def _choice(args: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """Which runs the flags name, and the user's own code."""
    own = load_own(args.config) if args.config else {}
    from wildtab_jax.commands.choose import RunFilter

    _cache_compilations()
    return RunFilter(args.method, args.seed, args.draw, args.selection), own
