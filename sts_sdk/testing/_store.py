"""What the sandbox needs to know of a kind of store."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from sts_sdk._auth.policy import Policy, PolicyLike
from sts_sdk.errors import InvalidArgument
from sts_sdk.models import Credentials

if TYPE_CHECKING:
    from ._calls import Calls

ALLOW_ALL = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]}],
}
ROLE = "sandbox-role"


def policy_document(policy: PolicyLike, argument: str) -> dict[str, Any]:
    """A policy in any accepted form as a dict of its own. `argument` names it in errors."""
    try:
        document: dict[str, Any] = json.loads(Policy(policy).to_json())
    except InvalidArgument as error:
        raise InvalidArgument(f"{argument}: {error}") from None
    return document


@dataclass(frozen=True)
class Settings:
    """What the user chose, checked."""

    nodes: int
    tls: bool
    role_policy: dict[str, Any]
    root: Credentials
    server_env: dict[str, str] = field(repr=False)

    @property
    def site_region(self) -> str:
        """The region that MinIO is told it is in, or an empty string."""
        return self.server_env.get("MINIO_SITE_REGION") or self.server_env.get("MINIO_REGION", "")

    @property
    def region(self) -> str:
        """The region to sign for."""
        return self.site_region or "us-east-1"


@dataclass(frozen=True)
class Launch:
    """How to run one node. S3 and STS answer on `port`. `strays` are files it makes outside its folder.

    In `drive`, a node of a cluster keeps its share of each object under the bucket's name and the key.
    """

    port: int
    arguments: list[str]
    env: dict[str, str] = field(repr=False)
    strays: tuple[Path, ...] = ()
    drive: Path | None = None


class Store(Protocol):
    """The `_minio` and `_seaweedfs` modules."""

    PORTS_PER_NODE: int
    LIVE_PATH: str
    HEALTH_PATH: str

    def program(self, binary: str | None) -> Path:
        """Find or install the server."""

    def role_arn(self, settings: Settings) -> str:
        """The role that the issuer's tokens can assume."""

    def provision(self, calls: "Calls", settings: Settings) -> None:
        """What is left to do once the servers are healthy, before they are tried out."""

    def prepare(self, settings: Settings, folder: Path, ports: list[int], issuer_url: str) -> list[Launch]:
        """Write the store's files into `folder`, and say how to run each node."""
