"""How to run MinIO."""

import base64
import secrets
import shutil
from pathlib import Path

from sts_sdk._stores.profiles import minio_role

from .._faults.rules import InjectedError
from .._host.install import find_program
from .._host.net import HOST
from .._issuer.jwts import CLAIM_CLIENT_ID, CLIENT_ID
from .._issuer.server import Issuer
from .admin import NodeClient
from .options import SandboxOptions
from .recipe import ROLE, Contents, Launch

PORTS_PER_NODE = 1
LIVE_PATH = "/minio/health/live"
HEALTH_PATH = "/minio/health/cluster"
EXPIRED = InjectedError(
    403,
    "InvalidAccessKeyId",
    "The Access Key Id you provided does not exist in our records.",
    {"X-Minio-Error-Code": "InvalidAccessKeyId"},
)
HEADERS = {"Server": "MinIO"}
KMS_KEY_ID = "sandbox-key"
_PLUGIN_ROLE_ID = "sandbox"


def program(binary: str | None) -> Path:
    """Find or install `minio`."""
    return find_program("minio", "minio-server", version="2025.01.20.14.49.07", binary=binary, variable="STS_SDK_MINIO")


def role_arn(settings: SandboxOptions) -> str:
    """The role that the issuer's tokens can assume."""
    return minio_role(settings.site_region, CLIENT_ID)


def custom_role_arn(settings: SandboxOptions) -> str:
    """The role that custom tokens can assume, through the identity plugin."""
    return f"arn:minio:iam:{settings.site_region}::role/idmp-{_PLUGIN_ROLE_ID}"


def provision(client: NodeClient, settings: SandboxOptions, issuer: Issuer) -> None:
    """Add the role's policy."""
    client.add_policy(ROLE, settings.role_policy)


def prepare(settings: SandboxOptions, program: Path, folder: Path, ports: list[int], issuer_url: str) -> list[Launch]:
    """The command line and environment of each node. Each has one drive."""
    discovery = f"{issuer_url}/.well-known/openid-configuration"
    env = {
        "MINIO_ROOT_USER": settings.root.access_key,
        "MINIO_ROOT_PASSWORD": settings.root.secret_key,
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_KMS_SECRET_KEY": f"{KMS_KEY_ID}:{base64.b64encode(secrets.token_bytes(32)).decode()}",
        "MINIO_IDENTITY_OPENID_CONFIG_URL": discovery,
        "MINIO_IDENTITY_OPENID_CLIENT_ID": CLAIM_CLIENT_ID,
        "MINIO_IDENTITY_OPENID_CONFIG_URL_ROLE": discovery,
        "MINIO_IDENTITY_OPENID_CLIENT_ID_ROLE": CLIENT_ID,
        "MINIO_IDENTITY_OPENID_ROLE_POLICY_ROLE": ROLE,
        "MINIO_IDENTITY_PLUGIN_URL": f"{issuer_url}/identity-plugin",
        "MINIO_IDENTITY_PLUGIN_ROLE_POLICY": ROLE,
        "MINIO_IDENTITY_PLUGIN_ROLE_ID": _PLUGIN_ROLE_ID,
    }
    if settings.tls:
        env["MINIO_IDENTITY_TLS_ENABLE"] = "on"
    drives = [folder / f"drive{index}" for index in range(settings.nodes)]
    volumes = [str(drive) for drive in drives]
    if settings.nodes > 1:
        env["MINIO_CI_CD"] = "on"  # Allows drives on the root file system.
        scheme = "https" if settings.tls else "http"
        volumes = [f"{scheme}://{HOST}:{port}{drive}" for port, drive in zip(ports, drives, strict=True)]
    return [
        Launch(
            port,
            ["server", "--address", f"{HOST}:{port}", "--certs-dir", str(folder / "certs"), *volumes],
            # In a container, MinIO cannot tell by itself which loopback drive is its own.
            {**env, "_MINIO_SERVER_LOCAL": f"{HOST}:{port}"},
            drive=None if "MINIO_VOLUMES" in settings.server_env else drive,
        )
        for port, drive in zip(ports, drives, strict=True)
    ]


def contents(client: NodeClient, launches: list[Launch]) -> Contents:
    """Buckets, policies and users."""
    # The admin API encrypts its list of users under Argon2, which takes 0.1 s or more. A lone node's drive has them.
    if len(launches) == 1 and (drive := launches[0].drive):
        folder = drive / ".minio.sys/config/iam/users"
        users = [str(each.parent.relative_to(folder)) for each in folder.rglob("identity.json")]
    else:
        users = client.users()
    return {
        **{("bucket", name): None for name in client.buckets()},
        **{("user", name): None for name in users},
        **{("policy", name): document for name, document in client.policies().items()},
    }


def remove_bucket(client: NodeClient, launches: list[Launch], name: str) -> None:
    """Delete a bucket by force."""
    if client.delete(name, also=(400, 404, 405), headers={"x-minio-force-delete": "true"}) in (400, 405):
        # No request deletes an object that is locked in compliance mode.
        for drive in filter(None, (launch.drive for launch in launches)):
            for entry in (drive / name).glob("*"):
                shutil.rmtree(entry, ignore_errors=True)
        client.delete(name)
