"""How to run SeaweedFS."""

import base64
import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._faults.rules import InjectedError
from .._host.install import find_program
from .._host.net import HOST
from .._issuer.jwts import CLIENT_ID
from .._issuer.server import Issuer
from .store import ROLE, Launch, NodeClient, Store, trust_policy

_PROVIDER = "sandbox"


class SeaweedFs(Store):
    """Master, volume server, filer and S3 gateway in one process."""

    name = "seaweedfs"
    role_arn = f"arn:aws:iam::role/{ROLE}"
    ports_per_node = 8
    live_path = health_path = "/healthz"
    expired = InjectedError(403, "InvalidAccessKeyId", "The access key ID you provided does not exist in our records.")
    headers: Mapping[str, str] = {"Server": "SeaweedFS"}

    def program(self, binary: str | None) -> Path:
        return find_program("weed", "seaweedfs", version="4.18", binary=binary, variable="STS_SDK_WEED")

    def prepare(self, program: Path, folder: Path, ports: list[int], issuer_url: str) -> list[Launch]:
        root = {"accessKey": self.root.access_key, "secretKey": self.root.secret_key}
        identities = [{"name": "root", "credentials": [root], "actions": ["Admin"]}]
        (folder / "identities.json").write_text(json.dumps({"identities": identities}))
        (folder / "iam.json").write_text(json.dumps(self._iam(issuer_url)))
        (folder / "data").mkdir()

        # Paths are relative to the folder, because a Unix socket's path must be short.
        options: dict[str, object] = {
            "dir": "data",
            "ip": HOST,
            "ip.bind": HOST,
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 10_000,
            "volume.preStopSeconds": 0,
            "filer": "true",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.localSocket": "s3.sock",
            "s3.config": "identities.json",
            "s3.iam.config": "iam.json",
            "s3.port.iceberg": 0,
        }
        parts = ("s3", "master", "volume", "filer")
        options.update(zip([f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")], ports, strict=True))
        arguments = ["-logtostderr", "server", *(f"-{name}={value}" for name, value in options.items())]
        # SeaweedFS has no option to put these sockets anywhere else.
        outside_files = tuple(Path(f"/tmp/seaweedfs-{part}-grpc-{options[f'{part}.port.grpc']}.sock") for part in parts)
        # Each bucket gets volumes of its own, seven by default, and tests make many buckets.
        env = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        self._filer = self.url(ports[2 * parts.index("filer")])
        return [Launch(ports[0], arguments, env, outside_files)]

    def _iam(self, issuer_url: str) -> dict[str, Any]:
        oidc = {"issuer": issuer_url, "jwksUri": f"{issuer_url}/jwks", "clientId": CLIENT_ID}
        return {
            "sts": {
                "issuer": "sandbox-sts",
                "signingKey": base64.b64encode(secrets.token_bytes(32)).decode(),
                "tokenDuration": "1h",
                "maxSessionLength": "12h",
            },
            "providers": [{"name": _PROVIDER, "type": "oidc", "enabled": True, "config": oidc}],
            "policy": {"defaultEffect": "Deny"},
            "policies": [{"name": ROLE, "document": self.role_policy}],
            "roles": [
                {
                    "roleName": ROLE,
                    "roleArn": self.role_arn,
                    "attachedPolicies": [ROLE],
                    "trustPolicy": trust_policy(_PROVIDER),
                }
            ],
        }

    def provision(self, client: NodeClient, issuer: Issuer) -> None:
        """Make the first write. Version 4.18 delays later ones until 15 s after its start, so the next check waits."""
        client.check_writing()

    def remove_bucket(self, client: NodeClient, name: str) -> None:
        """SeaweedFS deletes a bucket that is not empty, unless it holds locked objects. Its filer ignores locks."""
        if client.delete(name, also=(403, 404, 409)) in (403, 409):
            client.send("DELETE", f"{self._filer}/buckets/{name}?recursive=true")
