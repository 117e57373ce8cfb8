"""The sandbox's options, once checked."""

import json
from dataclasses import dataclass, field
from typing import Any

from sts_sdk._auth.policy import Policy, PolicyLike
from sts_sdk.errors import InvalidArgument
from sts_sdk.models import Credentials

ALLOW_ALL = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]}],
}


def policy_document(policy: PolicyLike, argument: str) -> dict[str, Any]:
    """Convert a policy in any accepted form to a new dict. `argument` is its name in errors."""
    try:
        document: dict[str, Any] = json.loads(Policy(policy).to_json())
    except InvalidArgument as error:
        raise InvalidArgument(f"{argument}: {error}") from None
    return document


@dataclass(frozen=True)
class SandboxOptions:
    """The sandbox's validated options."""

    nodes: int
    tls: bool
    role_policy: dict[str, Any]
    root: Credentials
    server_env: dict[str, str] = field(repr=False)

    @property
    def site_region(self) -> str:
        """The region that `server_env` sets for MinIO, or an empty string."""
        return self.server_env.get("MINIO_SITE_REGION") or self.server_env.get("MINIO_REGION", "")

    @property
    def region(self) -> str:
        """The region to sign for."""
        return self.site_region or "us-east-1"
