"""Settings and credentials for the libraries that are built on Rust's `object_store`: obstore, polars and deltalake."""

import os
import ssl
import time
from contextlib import suppress
from typing import Any

from .._base.arguments import bucket_name
from ..blocking._loop import run
from ..client import Client
from ..errors import InvalidArgument
from ..models import Credentials

_ASK_AGAIN_SECONDS = 60
_WANTED_SECONDS = 3600
# With one of these, deltalake signs in through the AWS SDK, which may assume a role or ask the metadata service.
_DELTA_SIGN_INS = ("AWS_FORCE_CREDENTIAL_LOAD", "AWS_S3_LOCKING_PROVIDER")


def store_settings(client: Client, bucket: str | None) -> dict[str, str]:
    """Where requests go. Even defaults are spelled out, since the environment fills in whatever is not."""
    store, node = client._s3.store, client._s3.nodes[0].origin
    is_virtual = client._s3.runtime.config.addressing == "virtual"
    if bucket is None and is_virtual:
        raise InvalidArgument('with addressing="virtual", this library needs the bucket\'s own host: pass bucket=')
    # Given a bucket's host, these libraries overlook the bucket in a URL. So they get one only on demand.
    origin = store.locate(node, bucket_name(bucket), "")[0] if is_virtual and bucket is not None else node
    settings = {
        "aws_endpoint": str(origin),
        "aws_region": store.region_of(bucket or ""),
        "aws_virtual_hosted_style_request": str(origin != node).lower(),
        "aws_s3_express": "false",
        "aws_skip_signature": str(client._login is None).lower(),
    }
    # This variable outranks `aws_endpoint`. Its key is given only then, since obstore cannot unpickle it.
    if os.getenv("AWS_ENDPOINT_URL_S3", str(origin)) != str(origin):
        settings["aws_endpoint_url_s3"] = str(origin)
    return settings


def http_settings(client: Client) -> dict[str, str]:
    """Plain HTTP, and the client's proxy and CAs."""
    origin, runtime = client._s3.nodes[0].origin, client._s3.runtime
    settings = {"allow_http": str(origin.scheme == "http").lower(), "allow_invalid_certificates": "false"}
    # A proxy that leaves the store out keeps the environment's away. It also lets all three take a CA as text, which
    # they then trust for every host.
    proxy = runtime.network.proxy_for(origin)
    settings |= {"proxy_url": proxy} if proxy else {"proxy_url": origin.root, "proxy_excludes": origin.host}
    with suppress(NotImplementedError):  # truststore's context has the system's CAs, as these libraries do
        if (context := runtime.config.ssl_context) and (authorities := context.get_ca_certs(binary_form=True)):
            settings["proxy_ca_certificate"] = "".join(map(ssl.DER_cert_to_PEM_cert, authorities))
    return settings


def for_obstore(client: Client) -> dict[str, Any]:
    keys = run(client._signer_for_others).credentials
    fields = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "token": keys.session_token}
    return fields | {"expires_at": keys.expires_at}


def for_polars(client: Client) -> tuple[dict[str, str], int | None]:
    keys, now = run(client._signer_for_others).credentials, time.time()
    # polars would keep them to their last second, when a request could arrive too late.
    until = int(min(now + _ASK_AGAIN_SECONDS, (now + keys.expires_at.timestamp()) / 2)) if keys.expires_at else None
    return _key_settings(keys), until


def for_deltalake(client: Client) -> dict[str, str]:
    if name := next(filter(_is_set, _DELTA_SIGN_INS), None):
        raise InvalidArgument(f"{name} makes deltalake look for an identity of its own: unset it")
    if (login := client._login) is None:
        return {}
    return _key_settings(run(lambda: login.obtain(_WANTED_SECONDS)).credentials)


def _key_settings(keys: Credentials) -> dict[str, str]:
    settings = {"aws_access_key_id": keys.access_key, "aws_secret_access_key": keys.secret_key}
    if keys.session_token or _is_set("AWS_SESSION_TOKEN") or _is_set("AWS_TOKEN"):  # or deltalake adds another's
        settings["aws_session_token"] = keys.session_token or ""
    return settings


def _is_set(variable: str) -> bool:
    return variable in map(str.upper, os.environ)
