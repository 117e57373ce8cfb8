"""The long run of the contract test: random calls on each store, beside a model, with boto3 as the witness."""

import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path

from sts_sdk.testing import Sandbox
from sts_sdk.testing._host.install import find_program
from tests.support import rclone
from tests.support.contract.run import CALLS_IN_A_STORY, Report, tell_stories

STORES = {
    "minio": Sandbox,
    "seaweedfs": lambda: Sandbox("seaweedfs"),
    "ceph": lambda: Sandbox("ceph"),
    "rclone": rclone.serve,
    "minio-2024-02": lambda: Sandbox(binary=_release("minio", "minio-server", "2024.02.06.21.36.22")),
    "seaweedfs-4.09": lambda: Sandbox("seaweedfs", binary=_release("weed", "seaweedfs", "4.09")),
}
STORIES_BETWEEN_RESETS = 100


def _release(name, package, version):
    path = find_program(name, package, version=version)
    if not any(path.parents[1].glob(f"conda-meta/{package}-{version}-*.json")):
        sys.exit(f"{path} is not {package} {version}. Take it off PATH, or leave this store out.")
    return path


def run(server, calls, seed, folder):
    report = Report()
    while (left := calls - report.count()) > 0:
        first = seed + report.stories
        count = min(-(-left // CALLS_IN_A_STORY), STORIES_BETWEEN_RESETS)
        asyncio.run(tell_stories(server, range(first, first + count), folder, report))
        print(report.summary(), file=sys.stderr, flush=True)
        if isinstance(server, Sandbox):
            server.reset()
        if calls <= CALLS_IN_A_STORY:
            break
    return report


def main():
    parser = argparse.ArgumentParser(prog="scripts/contract", description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=[*STORES], help="by default all")
    parser.add_argument("--calls", type=int, default=20_000, help="on each store; 1 tells one story (default: 20000)")
    parser.add_argument("--seed", type=int, default=0, help="of the first story; each next one adds 1 (default: 0)")
    parser.add_argument("--examples", type=int, default=1, help="stories to print for each kind of fault (default: 1)")
    options, has_failed = parser.parse_args(), False
    for name in options.stores:
        with STORES[name]() as server, tempfile.TemporaryDirectory() as folder:
            began = time.monotonic()
            report = run(server, options.calls, options.seed, Path(folder))
        print(f"== {name}: {report.summary()}, in {time.monotonic() - began:.0f} s")
        excess = report.too_many_refusals(server.store)
        print(report.refusals(), *excess, report.failures(options.examples), sep="\n", flush=True)
        has_failed |= bool(report.faults or excess)
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
