"""Readiness checks and admin calls for one node."""

import hashlib
import json
import secrets
import ssl
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import urllib3
from minio import MinioAdmin
from minio.credentials.providers import StaticProvider
from minio.error import MinioAdminException, MinioException

from sts_sdk._auth.identities import WebIdentity
from sts_sdk._core.signing import Signer
from sts_sdk.blocking import Client
from sts_sdk.errors import Error, InvalidArgument, ServiceError
from sts_sdk.models import Credentials

from .._host.net import HOST
from .options import ALLOW_ALL, SandboxOptions

_TIMEOUT = 20
_PROBE = "sandbox-probe"


class NodeClient:
    """A client for one node. Each method raises `Error` if it fails. urllib3 ignores proxy variables."""

    def __init__(self, port: int, settings: SandboxOptions, context: ssl.SSLContext | None) -> None:
        self._address = f"{HOST}:{port}"
        self._settings, self._context = settings, context
        self._http = urllib3.PoolManager(timeout=_TIMEOUT, retries=False, ssl_context=context)
        self.url = f"{'https' if settings.tls else 'http'}://{self._address}"

    def close(self) -> None:
        """Drop idle connections."""
        self._http.clear()

    def s3(self, identity: WebIdentity | None = None) -> Client:
        """A new client that tries each request once. By default it is root's."""
        options: dict[str, Any] = {"ssl_context": self._context, "trust_env": False, "raw_keys": True}
        identity_or_root, region = identity or self._settings.root, self._settings.region
        return Client(self.url, identity_or_root, region=region, max_attempts=1, timeout=_TIMEOUT, **options)

    def send(self, method: str, url: str, *, also: Collection[int] = (), **options: Any) -> None:
        """Send a request that is not S3's, and expect a success or a status in `also`."""
        with _as_sdk_error(f"{method} {url}"):
            reply = self._http.request(method, url, **options)
        if reply.status >= 300 and reply.status not in also:
            kind = InvalidArgument if b"MalformedPolicyDocument" in reply.data else Error
            raise kind(f"{method} {url} answered {reply.status}: {reply.data[:300].decode(errors='replace')}")

    def check_health(self, path: str) -> None:
        """Expect a success at `path`."""
        self.send("GET", self.url + path)

    def check_exchange(self, role_arn: str, token: str) -> None:
        """Exchange a token, and check that the store accepts the credentials."""
        with self.s3(WebIdentity(token, role_arn=role_arn, session_name=_PROBE)) as client:
            try:
                client.list_buckets()
            except ServiceError as error:
                # The user's own role policy need not allow this call.
                if error.code != "AccessDenied" or self._settings.role_policy == ALLOW_ALL:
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

    def buckets(self) -> list[str]:
        """The names of the buckets that root sees."""
        with self.s3() as client:
            return [bucket.name for bucket in client.list_buckets()]

    def delete(self, bucket: str, key: str = "", *, also: Collection[int] = (), **options: Any) -> int:
        """Send a bare DELETE as root, and expect a success or a status in `also`. Returns the status."""
        with self.s3() as client:
            try:
                return client.bucket(bucket).request("DELETE", key, **options).status
            except ServiceError as error:
                if error.status not in also:
                    raise
                return error.status

    def call_iam(self, action: str, fields: dict[str, str]) -> None:
        """Send an action of the IAM API as root. It is no error if what it creates exists already."""
        body = urlencode({"Action": action, "Version": "2010-05-08", **fields}, quote_via=quote).encode()
        headers = {"host": self._address, "content-type": "application/x-www-form-urlencoded"}
        headers["x-amz-content-sha256"] = hashlib.sha256(body).hexdigest()
        Signer(self._settings.root).sign_headers(time.time(), self._settings.region, "sts", "POST", "/", "", headers)
        self.send("POST", f"{self.url}/", also=(409,), body=body, headers=headers)

    # MinIO's admin API

    def add_policy(self, name: str, document: dict[str, Any]) -> None:
        """Create or replace a named policy."""
        with _as_sdk_error(f"Adding the policy {name!r}"):
            self._admin().policy_add(name, policy=document)

    def add_user(self, name: str, policy: str) -> Credentials:
        """Create or replace a user who has the named policy."""
        user = Credentials(name, secrets.token_hex(20))
        admin = self._admin()
        with _as_sdk_error(f"Adding the user {name!r} with the policy {policy!r}"):
            admin.policy_info(policy)  # First, so that a wrong name leaves no user behind.
            admin.user_add(name, user.secret_key)
            admin.policy_set(policy, user=name)
        return user

    def users(self) -> list[str]:
        """The names of the users that have long-term keys."""
        with _as_sdk_error("Listing the users"):
            return list(json.loads(self._admin().user_list()))

    def policies(self) -> dict[str, Any]:
        """Each named policy's document."""
        with _as_sdk_error("Listing the policies"):
            return dict(json.loads(self._admin().policy_list()))

    def remove_user(self, name: str) -> None:
        """Remove a user."""
        with _as_sdk_error(f"Removing the user {name!r}"):
            self._admin().user_remove(name)

    def remove_policy(self, name: str) -> None:
        """Remove a named policy that no user has."""
        with _as_sdk_error(f"Removing the policy {name!r}"):
            self._admin().policy_remove(name)

    def _admin(self) -> MinioAdmin:
        root, settings = self._settings.root, self._settings
        keys = StaticProvider(root.access_key, root.secret_key)
        return MinioAdmin(
            endpoint=self._address,
            credentials=keys,
            region=settings.region,
            secure=settings.tls,
            http_client=self._http,
        )


@contextmanager
def _as_sdk_error(action: str) -> Iterator[None]:
    try:
        yield
    except MinioAdminException as error:
        refused = any(f"Status: {status}" in str(error) for status in (400, 404))
        raise (InvalidArgument if refused else Error)(f"{action} failed: {error}") from None
    except (MinioException, urllib3.exceptions.HTTPError) as error:
        raise Error(f"{action} failed: {error}") from None
