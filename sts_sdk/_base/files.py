"""Waits for a file that another program has open, which on Windows keeps it from being replaced."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_PAUSES = (0.01, 0.04, 0.15, 0.3, 0.5) if sys.platform == "win32" else ()


def when_free(function: Callable[..., T], *arguments: object) -> T:
    """Call `function`. It blocks for up to a second, since a virus scanner or a reader soon lets go."""
    for seconds in _PAUSES:
        with contextlib.suppress(PermissionError):
            return function(*arguments)
        time.sleep(seconds)
    return function(*arguments)
