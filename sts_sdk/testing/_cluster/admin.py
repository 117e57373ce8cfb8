"""Readiness checks and admin calls. They use minio-py, so that they do not depend on the client under test."""

import hashlib
import io
import json
import secrets
import ssl
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit
from xml.etree import ElementTree

import urllib3
from minio import Minio, MinioAdmin
from minio.credentials.providers import StaticProvider
from minio.error import MinioAdminException, MinioException, S3Error
from minio.signer import sign_v4_s3, sign_v4_sts

from sts_sdk.blocking import Client
from sts_sdk.errors import Error, InvalidArgument
from sts_sdk.models import Credentials

from .._host.net import HOST
from .options import ALLOW_ALL, SandboxOptions

_PROBE = "sandbox-probe"


class NodeClient:
    """A client for one node. Each method raises `Error` if it fails. urllib3 ignores proxy variables."""

    def __init__(self, port: int, settings: SandboxOptions, context: ssl.SSLContext | None) -> None:
        self._address = f"{HOST}:{port}"
        self._settings, self._context = settings, context
        self._http = urllib3.PoolManager(timeout=20, retries=False, ssl_context=context)
        self.url = f"{'https' if settings.tls else 'http'}://{self._address}"

    def close(self) -> None:
        """Drop idle connections."""
        self._http.clear()

    def check_health(self, path: str) -> None:
        """Expect 200 at `path`."""
        with _as_sdk_error(f"GET {path}"):
            status = self._http.request("GET", self.url + path).status
        if status != 200:
            raise Error(f"GET {path} answered {status}")

    def check_exchange(self, role_arn: str, token: str) -> None:
        """Exchange a token, and check that the store accepts the credentials."""
        form = {
            "Action": "AssumeRoleWithWebIdentity",
            "Version": "2011-06-15",
            "RoleArn": role_arn,
            "RoleSessionName": _PROBE,
            "WebIdentityToken": token,
        }
        with _as_sdk_error("A token exchange"):
            reply = self._http.request_encode_body("POST", self.url, fields=form, encode_multipart=False)
            document = ElementTree.fromstring(reply.data)
        if reply.status != 200:
            raise Error(f"A token exchange answered {reply.status}: {document.findtext('.//{*}Message')}")
        key, secret, session = (
            document.findtext(f".//{{*}}{name}", "") for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")
        )
        with _as_sdk_error("A call with exchanged credentials"):
            try:
                self._s3(Credentials(key, secret, session)).list_buckets()
            except S3Error as error:
                # The user's own role policy need not allow this call.
                if error.code != "AccessDenied" or self._settings.role_policy == ALLOW_ALL:
                    raise

    def check_writing(self, drives: Iterable[Path] = ()) -> None:
        """Write an object, check that it reaches `drives`, and delete it. A store answers before it can write."""
        s3 = self._s3(self._settings.root)
        with _as_sdk_error("A test write"):
            if not s3.bucket_exists(bucket_name=_PROBE):
                s3.make_bucket(bucket_name=_PROBE)
            s3.put_object(bucket_name=_PROBE, object_name=_PROBE, data=io.BytesIO(b"x"), length=1)
            missed = [drive.name for drive in drives if not (drive / _PROBE / _PROBE).exists()]
            s3.remove_object(bucket_name=_PROBE, object_name=_PROBE)
            s3.remove_bucket(bucket_name=_PROBE)
        if missed:
            raise Error(f"A test write through {self.url} did not reach {', '.join(missed)}")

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

    def make_bucket(self, name: str) -> None:
        """Create a bucket as root."""
        with _as_sdk_error(f"Creating the bucket {name}"):
            self._s3(self._settings.root).make_bucket(bucket_name=name)

    def buckets(self) -> list[str]:
        """The names of the buckets that root sees."""
        with _as_sdk_error("Listing the buckets"):
            return [bucket.name for bucket in self._s3(self._settings.root).list_buckets()]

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

    def empty_bucket(self, name: str) -> None:
        """Delete a bucket's versions and open uploads, as far as locks allow. This alone uses the SDK's client."""
        root, region = self._settings.root, self._settings.region
        options: dict[str, Any] = {"ssl_context": self._context, "trust_env": False, "raw_keys": True}
        with Client(self.url, root, region=region, max_attempts=1, **options) as client, suppress(Error):
            client.bucket(name).delete_folder("", versions=True)

    def send(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str] | None = None,
        *,
        also: Collection[int] = (),
        port: int | None = None,
    ) -> urllib3.BaseHTTPResponse:
        """Send a request with no body as root, and expect a success or a status in `also`. With `port`, unsigned."""
        url = f"http://{HOST}:{port}{target}" if port else self.url + target
        more = {"x-amz-content-sha256": hashlib.sha256().hexdigest(), **(headers or {})}
        with _as_sdk_error(f"{method} {target}"):
            reply = self._http.request(method, url, headers={} if port else self._sign(sign_v4_s3, method, url, more))
        if reply.status >= 300 and reply.status not in also:
            raise Error(f"{method} {target} answered {reply.status}: {reply.data[:300].decode(errors='replace')}")
        return reply

    def _sign(
        self, signer: Callable[..., Any], method: str, url: str, headers: dict[str, str], body: bytes = b""
    ) -> Any:
        now, root = datetime.now(UTC), self._settings.root
        return signer(
            method=method,
            url=urlsplit(url),
            region=self._settings.region,
            headers={"Host": self._address, "X-Amz-Date": f"{now:%Y%m%dT%H%M%SZ}", **headers},
            credentials=StaticProvider(root.access_key, root.secret_key).retrieve(),
            content_sha256=hashlib.sha256(body).hexdigest(),
            date=now,
        )

    def call_iam(self, action: str, fields: dict[str, str]) -> None:
        """Send an action of the IAM API as root. It is no error if what it creates exists already."""
        body = urlencode({"Action": action, "Version": "2010-05-08", **fields}, quote_via=quote).encode()
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        headers = self._sign(sign_v4_sts, "POST", f"{self.url}/", form, body)
        with _as_sdk_error(action):
            reply = self._http.request("POST", f"{self.url}/", body=body, headers=headers)
        if reply.status not in (200, 409):
            kind = InvalidArgument if b"MalformedPolicyDocument" in reply.data else Error
            raise kind(f"{action} answered {reply.status}: {reply.data[:300].decode(errors='replace')}")

    def _s3(self, credentials: Credentials) -> Minio:
        return Minio(**self._options(credentials))

    def _admin(self) -> MinioAdmin:
        return MinioAdmin(**self._options(self._settings.root))

    def _options(self, credentials: Credentials) -> dict[str, Any]:
        return {
            "endpoint": self._address,
            "credentials": StaticProvider(credentials.access_key, credentials.secret_key, credentials.session_token),
            "region": self._settings.region,
            "secure": self._settings.tls,
            "http_client": self._http,
        }


@contextmanager
def _as_sdk_error(action: str) -> Iterator[None]:
    try:
        yield
    except MinioAdminException as error:
        refused = any(f"Status: {status}" in str(error) for status in (400, 404))
        raise (InvalidArgument if refused else Error)(f"{action} failed: {error}") from None
    except (MinioException, urllib3.exceptions.HTTPError, ElementTree.ParseError) as error:
        raise Error(f"{action} failed: {error}") from None
