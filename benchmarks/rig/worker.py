"""Run one job with one client, and print its figures as JSON. `scripts/bench serve` keeps the servers up for it."""

import argparse
import importlib
import json
import os
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

from ..clients import BARE, MODULES, TRANSFER_TOOLS, UNCHECKED
from . import jobs, script_jobs

JOBS = jobs.JOBS | script_jobs.JOBS

_ADAPTERS = MODULES | TRANSFER_TOOLS | {BARE: "bare", UNCHECKED: "unchecked"}


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("servers", type=Path, help="the file that describes the running servers")
    add("job", choices=JOBS)
    add("client", choices=_ADAPTERS)
    add("--server", help="a name in that file. Unless given, MinIO for links and transfers")
    add("--loop", choices=["asyncio", "uvloop"], default="asyncio", help="the event loop")
    add("--tasks", type=int, default=64, help="calls in flight")
    add("--seconds", type=float, default=0.5, help="stop after this long")
    add("--count", type=int, default=1_000_000, help="or after this many calls")
    add("--pages", type=int, default=100, help="listing: its length")
    add("--folder", default="small", help="sync: which one")
    add("--users", type=int, default=10_000, help="identities: how many")
    add("--mib", type=int, default=384, help="transfers: the size")
    add("--stored-with", choices=["crc32", "md5"], default="crc32", help="download: the object's digest")
    add("--copies", type=int, default=1, help="transfers: how many at once")
    add("--stalls", type=int, choices=[0, 1], default=0, help="transfers: whether to watch the event loop")
    add("--gets", type=int, choices=[0, 1], default=0, help="transfers: whether to time small GETs meanwhile")
    options = parser.parse_args()
    options.server = options.server or ("minio" if options.job in ("presign", "upload", "download") else "nginx")
    fields = {
        "ca_file": None,
        "cores": None,
        "is_far": False,
        **json.loads(options.servers.read_text())[options.server],
    }
    options.address = SimpleNamespace(host=fields["url"].partition("//")[2], **fields)
    return options


def isolate():
    """Hide the user's AWS settings and proxies from the clients, and disable the EC2 metadata service."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull
    )
    # Child processes measure the sts_sdk beside these benchmarks, whichever is installed, with cached bytecode.
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


async def work(options):
    # Only the client under test is imported, so the RSS is its own.
    module = importlib.import_module(f"..clients.{_ADAPTERS[options.client]}", __package__)
    async with AsyncExitStack() as stack:
        client = module.Adapter()
        await client.open(options.address, options.tasks, stack)
        return await JOBS[options.job](client, options)


def main():
    options = parse()
    isolate()
    if options.address.cores:  # before any thread starts, so that all of them keep off nginx's core
        os.sched_setaffinity(0, options.address.cores)
    print(json.dumps(importlib.import_module(options.loop).run(work(options))))


if __name__ == "__main__":
    main()
