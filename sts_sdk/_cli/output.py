"""Messages on stderr. Names come from stores and disks, so they must not send escape codes to the terminal."""

import contextlib
import io
import itertools
import sys

from ..errors import BatchError
from ..models import Event

_MOST_FAILURES = 100


def allow_any_name() -> None:
    """Pipes and files get UTF-8 and plain newlines, on Windows too. A terminal gets escapes for letters it lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.isatty():
            stream.reconfigure(errors="backslashreplace")
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n")


def shown(name: str) -> str:
    """A name as it is or, if it is not printable, quoted and escaped."""
    return name if name.isprintable() else ascii(name)


def say(message: str) -> None:
    """Print one line on stderr."""
    line = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in " ".join(message.split()))
    with contextlib.suppress(OSError):  # the terminal may have hung up
        print("sts-sdk:", line, file=sys.stderr)


def say_failures(error: BatchError) -> None:
    for name, cause in itertools.islice(error.failures.items(), _MOST_FAILURES):
        say(f"failed {name!r}: {cause}")
    if len(error.failures) > _MOST_FAILURES:
        say(f"and {len(error.failures) - _MOST_FAILURES:,} more")


def say_skipped(event: Event) -> None:
    """An `on_event` that names each file that a folder's upload leaves out."""
    if event.kind == "skipped":
        say(f"skipped {str(event.details['path'])!r}: {event.details['reason']}")
