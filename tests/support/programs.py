"""Finds server programs on PATH, or unpacks their Debian packages into the user's cache without installing them."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import pytest

from sts_sdk.errors import Error
from sts_sdk.testing._host import debian
from sts_sdk.testing._host.net import Port, wait_until_listening
from sts_sdk.testing._host.workspace import Workspace

# They are fetched together, because reading apt's lists takes longer than the download.
PACKAGES = {"nginx": "nginx", "slapd": "slapd", "tinyproxy": "tinyproxy-bin"}


@dataclass(frozen=True)
class Program:
    path: Path
    root: Path  # The parent of its etc/ and usr/ folders.
    env: dict[str, str]  # Variables that it needs to find its libraries.


def find(name: str) -> Program:
    """Find a program or fetch its package. If neither works, skip the test; under CI, fail it."""
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return Program(Path(found), Path("/"), {})
    try:
        root = debian.unpack(*PACKAGES.values())
    except Error as error:
        give_up(f"{name} is not on PATH, and Debian's {PACKAGES[name]} could not be fetched: {error}")
    return Program(next(root.glob(f"usr/*bin/{name}")), root, debian.library_env(root))


def give_up(reason: str) -> NoReturn:
    """Skip a test whose server cannot be had; under CI, fail it."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


class Daemon:
    """One server on a loopback port, with a folder of its own. Like a sandbox, it dies with this process."""

    def __init__(self, workspace: Workspace, port: int) -> None:
        self._workspace = workspace
        self.folder = workspace.folder
        self.port = port
        self.log = self.folder / "output.log"

    def start(self, program: Program, *arguments: str | Path) -> None:
        """Run the program, and wait until it listens."""
        process = self._workspace.spawn([program.path, *arguments], program.env, self.log)
        if not wait_until_listening(process, self.port):
            pytest.fail(f"{program.path} did not start:\n{self.log.read_text()}")


@contextmanager
def daemon() -> Iterator[Daemon]:
    with closing(Port()) as port, closing(Workspace()) as workspace:
        yield Daemon(workspace, port.number)
