"""Calls the functions that an app gives us."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any


async def call_hook(hook: Callable[..., object], *arguments: object) -> Any:
    """Return what a plain or async function gives. A plain one may block, so it gets a thread."""
    result = hook(*arguments) if inspect.iscoroutinefunction(hook) else await asyncio.to_thread(hook, *arguments)
    return await result if inspect.isawaitable(result) else result
