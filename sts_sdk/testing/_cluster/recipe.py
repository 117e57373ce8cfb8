"""The interface that each kind of store implements for the sandbox."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from .._faults.rules import InjectedError
from .._issuer.server import Issuer
from .admin import NodeClient
from .options import SandboxOptions

ROLE = "sandbox-role"

Contents = dict[tuple[str, str], Any]
"""Each bucket, user and policy, by kind and name. A policy's value is its document."""


@dataclass(frozen=True)
class Step:
    """A program that runs before a node first starts: to its end, or until its log says `ready_line`.

    In that case it keeps running beside the node.
    """

    program: Path
    arguments: list[str] = field(repr=False)
    ready_line: str = ""


@dataclass(frozen=True)
class Launch:
    """How to run one node. S3 and STS answer on `port`. It creates `outside_files` outside its folder.

    In `drive`, a MinIO node keeps its shard of each object under the bucket's name and the key.
    """

    port: int
    arguments: list[str]
    env: dict[str, str] = field(repr=False)
    outside_files: tuple[Path, ...] = ()
    drive: Path | None = None
    steps: tuple[Step, ...] = ()
    filer_port: int | None = None


class Recipe(Protocol):
    """The `minio`, `seaweedfs` and `ceph` modules."""

    PORTS_PER_NODE: int
    LIVE_PATH: str
    HEALTH_PATH: str
    EXPIRED: InjectedError
    """Its answer to expired credentials."""
    HEADERS: dict[str, str]
    """The headers by which a client recognises its replies."""

    def program(self, binary: str | None) -> Path:
        """Find or install the server."""

    def role_arn(self, settings: SandboxOptions) -> str:
        """The role that the issuer's tokens can assume."""

    def provision(self, client: NodeClient, settings: SandboxOptions, issuer: Issuer) -> None:
        """Finish the setup, after the health check and before the test exchange and write."""

    def prepare(
        self, settings: SandboxOptions, program: Path, folder: Path, ports: list[int], issuer_url: str
    ) -> list[Launch]:
        """Write the store's files into `folder`, and say how to run each node."""

    def contents(self, client: NodeClient, launches: list[Launch]) -> Contents:
        """What the store holds."""

    def remove_bucket(self, client: NodeClient, launches: list[Launch], name: str) -> None:
        """Remove a bucket with its versions, open uploads and locked objects."""
