"""What the sandbox needs of each kind of store, and a client for one of its nodes."""

import json
import secrets
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import urllib3

from sts_sdk._api import Credentials, Error, InvalidArgument, Policy, PolicyLike, ServiceError, WebIdentity
from sts_sdk.blocking import Client

from .._faults.rules import InjectedError
from .._host.clock import real_time
from .._host.net import HOST
from .._issuer.server import Issuer

ROLE = "sandbox-role"
ALLOW_ALL = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]}],
}
_TIMEOUT = 20
_PROBE = "sandbox-probe"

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


class Store(ABC):
    """One kind of store, with the sandbox's options."""

    name: str
    role_arn: str  # which the issuer's tokens can assume
    ports_per_node: int
    live_path: str
    health_path: str
    expired: InjectedError  # its answer to expired credentials
    headers: Mapping[str, str]  # by which a client recognises its replies

    def __init__(self, nodes: int, tls: bool, role_policy: PolicyLike | None, env: dict[str, str]) -> None:
        if not all(isinstance(text, str) for item in env.items() for text in item):
            raise InvalidArgument("server_env must hold only strings, as names and as values.")
        self.nodes, self.tls, self.server_env = nodes, tls, env
        self.role_policy = policy_document(ALLOW_ALL if role_policy is None else role_policy, "role_policy")
        self.root = Credentials(
            env.get("MINIO_ROOT_USER") or f"root{secrets.token_hex(8)}",
            env.get("MINIO_ROOT_PASSWORD") or secrets.token_hex(20),
        )
        self.site_region = env.get("MINIO_SITE_REGION") or env.get("MINIO_REGION", "")
        self.region = self.site_region or "us-east-1"

    def url(self, port: int) -> str:
        return f"{'https' if self.tls else 'http'}://{HOST}:{port}"

    @abstractmethod
    def program(self, binary: str | None) -> Path:
        """Find or install the server."""

    @abstractmethod
    def prepare(self, program: Path, folder: Path, ports: list[int], issuer_url: str) -> list[Launch]:
        """Write the store's files into `folder`, and say how to run each node."""

    @abstractmethod
    def provision(self, client: "NodeClient", issuer: Issuer) -> None:
        """Finish the setup, after the health check and before the test exchange and write."""

    @abstractmethod
    def remove_bucket(self, client: "NodeClient", name: str) -> None:
        """Remove a bucket with its versions, open uploads and locked objects."""

    def contents(self, client: "NodeClient") -> Contents:
        with client.s3() as root:
            return {("bucket", bucket.name): None for bucket in root.list_buckets()}

    def restore(self, client: "NodeClient", kind: str, name: str, kept: Contents) -> None:
        """Undo the change to one item of `contents`, so that it is as in `kept`."""
        with client.s3() as root, suppress(Error):
            root.bucket(name).delete_folder("", versions=True)
        self.remove_bucket(client, name)  # by force, if locked versions are left


class NodeClient:
    """A client for one node. Each method raises `Error` if it fails. urllib3 ignores proxy variables."""

    def __init__(self, port: int, store: Store, context: ssl.SSLContext | None) -> None:
        self.address = f"{HOST}:{port}"
        self._store, self._context = store, context
        self.http = urllib3.PoolManager(timeout=_TIMEOUT, retries=False, ssl_context=context)
        self.url = store.url(port)

    def s3(self, identity: WebIdentity | None = None) -> Client:
        """A new client that tries each request once. By default it is root's."""
        options: dict[str, Any] = {"ssl_context": self._context, "trust_env": False, "raw_keys": True}
        identity_or_root, region = identity or self._store.root, self._store.region
        client = Client(self.url, identity_or_root, region=region, max_attempts=1, timeout=_TIMEOUT, **options)
        client._async._s3.runtime.clock.offset = real_time() - time.time()  # With one attempt, it cannot learn this.
        return client

    def send(self, method: str, url: str, *, also: Collection[int] = (), **options: Any) -> None:
        """Send a request that is not S3's, and expect a success or a status in `also`."""
        try:
            reply = self.http.request(method, url, **options)
        except urllib3.exceptions.HTTPError as error:
            raise Error(f"{method} {url} failed: {error}") from None
        if reply.status >= 300 and reply.status not in also:
            kind = InvalidArgument if b"MalformedPolicyDocument" in reply.data else Error
            raise kind(f"{method} {url} answered {reply.status}: {reply.data[:300].decode(errors='replace')}")

    def check_exchange(self, role_arn: str, token: str) -> None:
        """Exchange a token, and check that the store accepts the credentials."""
        with self.s3(WebIdentity(token, role_arn=role_arn, session_name=_PROBE)) as client:
            try:
                client.list_buckets()
            except ServiceError as error:
                # The user's own role policy need not allow this call.
                if error.code != "AccessDenied" or self._store.role_policy == ALLOW_ALL:
                    raise

    def check_writing(self, drives: Iterable[Path] = ()) -> None:
        """Write an object, check that it reaches `drives`, and delete it. A store answers before it can write."""
        with self.s3() as client:
            (bucket := client.create_bucket(_PROBE, exist_ok=True)).put(_PROBE, b"x")
            missed = [drive.name for drive in drives if not (drive / _PROBE / _PROBE).exists()]
            bucket.delete(_PROBE)
            client.delete_bucket(_PROBE)
        if missed:
            raise Error(f"A test write through {self.url} did not reach {', '.join(missed)}")

    def delete(self, bucket: str, key: str = "", *, also: Collection[int] = (), **options: Any) -> int:
        """Send a bare DELETE as root, and expect a success or a status in `also`. Returns the status."""
        with self.s3() as client:
            try:
                return client.bucket(bucket).request("DELETE", key, **options).status
            except ServiceError as error:
                if error.status not in also:
                    raise
                return error.status


def policy_document(policy: PolicyLike, argument: str) -> dict[str, Any]:
    """Convert a policy in any accepted form to a new dict. `argument` is its name in errors."""
    try:
        document: dict[str, Any] = json.loads(Policy(policy).to_json())
    except InvalidArgument as error:
        raise InvalidArgument(f"{argument}: {error}") from None
    return document


def trust_policy(provider: str | list[str]) -> dict[str, Any]:
    """Lets the tokens of `provider` assume a role."""
    trust = {"Effect": "Allow", "Action": ["sts:AssumeRoleWithWebIdentity"], "Principal": {"Federated": provider}}
    return {"Version": "2012-10-17", "Statement": [trust]}
