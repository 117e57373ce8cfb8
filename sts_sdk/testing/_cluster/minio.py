"""How to run MinIO, and its users and policies."""

import base64
import json
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unittest import mock

import urllib3
from minio import MinioAdmin
from minio.credentials.providers import StaticProvider
from minio.error import MinioAdminException, MinioException

from sts_sdk._api import Credentials, Error, InvalidArgument
from sts_sdk._stores.profiles import minio_role

from .._faults.rules import InjectedError
from .._host.clock import real_time
from .._host.install import find_program
from .._host.net import HOST
from .._issuer.jwts import CLAIM_CLIENT_ID, CLIENT_ID
from .._issuer.server import Issuer
from .store import ROLE, Contents, Launch, NodeClient, Store

_VERSION = "2025.01.20.14.49.07"
_UNKNOWN_KEY = "The Access Key Id you provided does not exist in our records."
_PLUGIN_ROLE_ID = "sandbox"


class Minio(Store):
    """Each node has one drive."""

    name = "minio"
    ports_per_node = 1
    live_path = "/minio/health/live"
    health_path = "/minio/health/cluster"
    expired = InjectedError(403, "InvalidAccessKeyId", _UNKNOWN_KEY, {"X-Minio-Error-Code": "InvalidAccessKeyId"})
    headers: Mapping[str, str] = {"Server": "MinIO"}
    kms_key_id = "sandbox-key"
    _policies: tuple[object, Contents] = (None, {})  # their files on the drive, and what the API then listed

    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self.role_arn = minio_role(self.site_region, CLIENT_ID)
        self.custom_role_arn = f"arn:minio:iam:{self.site_region}::role/idmp-{_PLUGIN_ROLE_ID}"

    def program(self, binary: str | None) -> Path:
        return find_program("minio", "minio-server", version=_VERSION, binary=binary, variable="STS_SDK_MINIO")

    def prepare(self, program: Path, folder: Path, ports: list[int], issuer_url: str) -> list[Launch]:
        discovery = f"{issuer_url}/.well-known/openid-configuration"
        env = {
            "MINIO_ROOT_USER": self.root.access_key,
            "MINIO_ROOT_PASSWORD": self.root.secret_key,
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_KMS_SECRET_KEY": f"{self.kms_key_id}:{base64.b64encode(secrets.token_bytes(32)).decode()}",
            "MINIO_IDENTITY_OPENID_CONFIG_URL": discovery,
            "MINIO_IDENTITY_OPENID_CLIENT_ID": CLAIM_CLIENT_ID,
            "MINIO_IDENTITY_OPENID_CONFIG_URL_ROLE": discovery,
            "MINIO_IDENTITY_OPENID_CLIENT_ID_ROLE": CLIENT_ID,
            "MINIO_IDENTITY_OPENID_ROLE_POLICY_ROLE": ROLE,
            "MINIO_IDENTITY_PLUGIN_URL": f"{issuer_url}/identity-plugin",
            "MINIO_IDENTITY_PLUGIN_ROLE_POLICY": ROLE,
            "MINIO_IDENTITY_PLUGIN_ROLE_ID": _PLUGIN_ROLE_ID,
        }
        if self.tls:
            env["MINIO_IDENTITY_TLS_ENABLE"] = "on"
        drives = [folder / f"drive{index}" for index in range(self.nodes)]
        volumes = [str(drive) for drive in drives]
        if self.nodes > 1:
            env["MINIO_CI_CD"] = "on"  # Allows drives on the root file system.
            volumes = [f"{self.url(port)}{drive}" for port, drive in zip(ports, drives, strict=True)]
        self._drives = [] if "MINIO_VOLUMES" in self.server_env else drives
        return [
            Launch(
                port,
                ["server", "--address", f"{HOST}:{port}", "--certs-dir", str(folder / "certs"), *volumes],
                # In a container, MinIO cannot tell by itself which loopback drive is its own.
                {**env, "_MINIO_SERVER_LOCAL": f"{HOST}:{port}"},
                drive=drive if self._drives else None,
            )
            for port, drive in zip(ports, drives, strict=True)
        ]

    def provision(self, client: NodeClient, issuer: Issuer) -> None:
        self.add_policy(client, ROLE, self.role_policy)

    def remove_bucket(self, client: NodeClient, name: str) -> None:
        if client.delete(name, also=(400, 404, 405), headers={"x-minio-force-delete": "true"}) in (400, 405):
            # No request deletes an object that is locked in compliance mode.
            for drive in self._drives:
                for entry in (drive / name).glob("*"):
                    shutil.rmtree(entry, ignore_errors=True)
            client.delete(name)

    def contents(self, client: NodeClient) -> Contents:
        if len(self._drives) != 1:
            with self.admin(client, "Listing the users") as admin:
                users = json.loads(admin.user_list())
            return super().contents(client) | {("user", name): None for name in users} | self._list_policies(client)
        # This runs after every test. A lone node's drive answers with no request, and the API takes 0.1 s for users.
        iam = (drive := self._drives[0]) / ".minio.sys/config/iam"
        if (files := {file: file.read_bytes() for file in iam.glob("policies/**/xl.meta")}) != self._policies[0]:
            self._policies = files, self._list_policies(client)
        users = [str(each.parent.relative_to(iam / "users")) for each in iam.glob("users/**/identity.json")]
        buckets: Contents = {("bucket", each.name): None for each in drive.glob("[!.]*")}
        return buckets | {("user", name): None for name in users} | self._policies[1]

    def _list_policies(self, client: NodeClient) -> Contents:
        with self.admin(client, "Listing the policies") as admin:
            return {("policy", name): document for name, document in json.loads(admin.policy_list()).items()}

    def restore(self, client: NodeClient, kind: str, name: str, kept: Contents) -> None:
        if kind == "bucket":
            super().restore(client, kind, name, kept)
        elif (kind, name) in kept:
            self.add_policy(client, name, kept[kind, name])
        else:
            with self.admin(client, f"Removing the {kind} {name!r}") as admin:
                (admin.user_remove if kind == "user" else admin.policy_remove)(name)

    def add_policy(self, client: NodeClient, name: str, document: dict[str, Any]) -> None:
        with self.admin(client, f"Adding the policy {name!r}") as admin:
            admin.policy_add(name, policy=document)

    def add_user(self, client: NodeClient, name: str, policy: str) -> Credentials:
        user = Credentials(name, secrets.token_hex(20))
        with self.admin(client, f"Adding the user {name!r} with the policy {policy!r}") as admin:
            admin.policy_info(policy)  # First, so that a wrong name leaves no user behind.
            admin.user_add(name, user.secret_key)
            admin.policy_set(policy, user=name)
        return user

    @contextmanager
    def admin(self, client: NodeClient, action: str) -> Iterator[MinioAdmin]:
        """The admin API of a node. Its errors become ours, and name `action`."""
        keys = StaticProvider(self.root.access_key, self.root.secret_key)
        site: dict[str, Any] = {"region": self.region, "secure": self.tls}
        try:
            with mock.patch("minio.time.utcnow", lambda: datetime.fromtimestamp(real_time(), UTC)):  # never frozen
                yield MinioAdmin(endpoint=client.address, credentials=keys, http_client=client.http, **site)
        except MinioAdminException as error:
            refused = any(f"Status: {status}" in str(error) for status in (400, 404))
            raise (InvalidArgument if refused else Error)(f"{action} failed: {error}") from None
        except (MinioException, urllib3.exceptions.HTTPError) as error:
            raise Error(f"{action} failed: {error}") from None
