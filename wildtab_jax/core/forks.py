"""JAX's threads do not survive a fork, and a child that waits for them hangs without a word."""

import dataclasses
import os

from jax._src import xla_bridge  # JAX has no public way to ask without starting

from wildtab_jax.core.errors import UserError


class ForkError(UserError):
    """This process cannot use JAX."""


@dataclasses.dataclass
class _Process:
    has_started_jax: bool = False  # as of its latest fork
    has_lost_jax: bool = False


_THIS = _Process()


def check_jax_survives() -> None:
    """Raises `ForkError` in a process that was forked from one in which JAX had started."""
    if _THIS.has_lost_jax:
        raise ForkError(
            "This process was forked after JAX had started, so a network would hang in it.\n"
            'Start workers with multiprocessing.get_context("spawn"), or fork them before anything '
            "is fitted or predicted, or serve the file that wildtab export --onnx writes."
        )


def _before_fork() -> None:
    # Asking takes a lock, which in the child might be held by a thread that is gone.
    _THIS.has_started_jax = _THIS.has_lost_jax or xla_bridge.backends_are_initialized()


def _in_child() -> None:
    _THIS.has_lost_jax = _THIS.has_started_jax


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
