"""Orbax, kept from changing or cluttering the logging of the program that uses it."""

import contextlib
import functools
import logging
import re
from collections.abc import Iterator


def _is_news(record: logging.LogRecord) -> bool:
    """Orbax warns at every save without OCDBT, and logs tracebacks for a write that we report."""
    failure = str(record.exc_info[1]) if record.exc_info else ""
    return not re.search("merge of OCDBT|orbax-checkpoint-tmp", record.getMessage() + failure)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Drops Orbax's needless logs meanwhile, and leaves the loggers as they were.

    Orbax logs through absl, which calls `logging.basicConfig` if the root logger has no handler.
    The program's own call would then do nothing, so Python's fallback handler stands in. Each use
    adds and removes its own filter and entry, so that threads do not collide.
    """
    with contextlib.ExitStack() as undo:
        own, handlers = functools.partial(_is_news), logging.root.handlers
        for logger in map(logging.getLogger, ("absl", "asyncio")):
            logger.addFilter(own)
            undo.callback(logger.removeFilter, own)
        if logging.lastResort and set(handlers) <= {logging.lastResort}:
            handlers.append(logging.lastResort)
            undo.callback(logging.root.removeHandler, logging.lastResort)
        yield


with quietly():
    from orbax.checkpoint import v1 as ocp

__all__ = ["ocp", "quietly"]
