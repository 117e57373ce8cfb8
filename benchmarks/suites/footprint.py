"""What it costs to import and to install each client."""

import statistics
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

import sts_sdk

from ..clients import OURS

_IMPORTS = {
    OURS: "from sts_sdk import Client",
    "opendal": "from opendal import AsyncOperator",
    "obstore": "from obstore.store import S3Store",
    "miniopy-async": "from miniopy_async import Minio",
    "aiobotocore": "from aiobotocore.session import get_session",
    "boto3": "from boto3 import client",
}


def footprint(clients, rounds):
    """Each client's seconds to import, bytes on disk without bytecode, and number of packages."""
    # One extra round: the first may have to compile bytecode.
    times = [{client: _import_seconds(client) for client in clients} for _ in range(rounds + 1)][1:]
    return {client: (statistics.median(each[client] for each in times), *_installed(client)) for client in clients}


def _import_seconds(client):
    code = f"from time import perf_counter as now; start = now(); {_IMPORTS[client]}; print(now() - start)"
    return float(subprocess.check_output([sys.executable, "-c", code], timeout=60))


def _installed(client):
    packages = {package.name: package for package in _with_dependencies(client)}
    files = {Path(file.locate()) for package in packages.values() for file in package.files}
    if client == OURS:  # An editable install does not list its source.
        files.update(Path(sts_sdk.__file__).parent.rglob("*"))
    return sum(file.stat().st_size for file in files if file.is_file() and file.suffix != ".pyc"), len(packages)


def _with_dependencies(name, extras=()):
    yield (package := distribution(name))
    for needed in map(Requirement, package.requires or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield from _with_dependencies(needed.name, needed.extras)
