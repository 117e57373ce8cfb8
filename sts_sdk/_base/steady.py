"""A clock and a wait that go on while a test has frozen `time.monotonic`, as freezegun does."""

import asyncio
import sys
import time
from functools import partial
from types import BuiltinFunctionType

if sys.platform == "win32":
    monotonic = partial(time.monotonic)  # freezegun replaces a module's names, but does not look into a partial
else:
    monotonic = partial(time.clock_gettime, time.CLOCK_MONOTONIC)


async def sleep(seconds: float) -> None:
    """As `asyncio.sleep`, which never ends on a loop whose clock is frozen."""
    is_real = isinstance(time.monotonic, BuiltinFunctionType)
    await (asyncio.sleep(seconds) if is_real else asyncio.to_thread(time.sleep, max(seconds, 0)))
