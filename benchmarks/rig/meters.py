"""Measures this process's CPU time, memory, open files and event-loop stalls."""

import asyncio
import itertools
import os
import re
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path


def check(holds, what):
    if not holds:
        raise AssertionError(f"wrong result: {what}")


def memory_mib(field="VmRSS"):
    """`VmHWM` is the peak. Unlike `ru_maxrss`, it is not inherited from the parent."""
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def open_files():
    names = []
    for path in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # the descriptor that lists the folder
            names.append(os.readlink(path))
    return names


@contextmanager
def timed():
    """Yields a dict that gets the block's CPU seconds, of all threads, and its wall-clock seconds."""
    spent = {}
    cpu, wall = time.process_time(), time.perf_counter()
    yield spent
    spent.update(cpu=time.process_time() - cpu, wall=time.perf_counter() - wall, peak=memory_mib("VmHWM"))


def p99(latencies):
    return sorted(latencies)[len(latencies) * 99 // 100]


def per_call(spent, latencies):
    count = len(latencies)
    return {"cpu": spent["cpu"] / count, "rate": count / spent["wall"], "p99": p99(latencies), "count": count}


async def repeat(call, tasks, seconds, numbers):
    """Keep `tasks` calls in flight until `seconds` pass or `numbers` is exhausted."""
    latencies, clock = [], time.perf_counter
    deadline = clock() + seconds

    async def work():
        while (started := clock()) < deadline and (number := next(numbers, None)) is not None:
            await call(number)
            latencies.append(clock() - started)

    with timed() as spent:
        await asyncio.gather(*(work() for _ in range(tasks)))
    return per_call(spent, latencies)


async def warm_and_repeat(call, tasks, seconds, count):
    """Each call gets a new number, so the warm-up opens connections but fills no cache of keys or tokens."""
    numbers = itertools.count(1)
    await repeat(call, tasks, 0.2, itertools.islice(numbers, count))
    return await repeat(call, tasks, seconds, itertools.islice(numbers, count))


@asynccontextmanager
async def loop_stalls():
    """Yields a list that gets the lateness of each consecutive 1 ms timer."""
    delays, running = [], True

    async def tick():
        while running:
            due = time.perf_counter() + 0.001
            await asyncio.sleep(0.001)
            delays.append(time.perf_counter() - due)

    ticker = asyncio.create_task(tick())
    await asyncio.sleep(0)
    try:
        yield delays
    finally:
        running = False
        await ticker
