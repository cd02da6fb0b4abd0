"""Mistakes that the user can put right, and how a command ends on one."""

import difflib
import signal
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path

_NAMES_LISTED = 20


class UserError(Exception):
    """Its message names the file, column or field at fault, and the fix."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the likely intention."""
    names = list(known)
    by_lower_case = {each.lower(): each for each in names}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""
    return UserError(f"Unknown {kind} {name!r}.{hint}\nThe choices are {listing(names)}.")


def listing(names: Iterable[object], most: int = _NAMES_LISTED) -> str:
    """The first few names, quoted so that stray spaces and control characters show."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def in_users_code(error: BaseException) -> str:
    """The last line of the user's own that an error passed through, and what it says."""
    libraries = (*map(sysconfig.get_path, ("stdlib", "purelib")), str(Path(__file__).parent) + "/")
    frames = traceback.extract_tb(error.__traceback__)
    frames_of_theirs = [f for f in frames if not f.filename.startswith((*libraries, "<frozen"))]
    where = "".join(f" in {f.filename}, line {f.lineno}" for f in frames_of_theirs[-1:])
    return f"{where}: {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def run_command(command: Callable[[], int | None]) -> int:
    """Turns what can go wrong into a short message and an exit code. A command may give its own."""
    try:
        return command() or 0
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:  # a full disk, or a folder that is not the user's to write in
        print(f"error: {error}", file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"error: Out of memory ({error}). Nothing that was saved is lost.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        return 128 + signal.SIGINT
