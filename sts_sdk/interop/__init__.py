"""Bridges to other libraries: refreshing credentials for boto3, minio-py, httpx and data tools, and OpenTelemetry."""

from functools import partial
from typing import TYPE_CHECKING, Any

from .. import blocking
from .._base.extras import needs_extra
from ..blocking._loop import run
from ..client import Client
from ..models import Credentials
from . import _object_store

if TYPE_CHECKING:
    import boto3
    import httpx
    import minio.credentials.providers
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

__all__ = [
    "boto3_session",
    "deltalake_options",
    "httpx_auth",
    "instrument",
    "minio_provider",
    "obstore_options",
    "polars_options",
    "register_fsspec",
]


def boto3_session(client: blocking.Client) -> "boto3.Session":
    """Give boto3 the client's credentials, refreshed as they are used. It needs the `boto3` extra.

    Args:
        client: A client or view with an identity.

    Returns:
        A session whose S3 clients go to the client's first endpoint by default.
    """
    with needs_extra("boto3"):
        from ._boto3 import StoreSession
    inner = _inner(client)
    return StoreSession(inner, partial(_credentials, inner))


def minio_provider(client: blocking.Client) -> "minio.credentials.providers.Provider":
    """Give minio-py the client's credentials, refreshed as they are used. It needs the `minio` extra.

    Args:
        client: A client or view with an identity.

    Returns:
        A provider for `Minio(..., credentials=...)`. That asks for a bucket's region, so a view's policy is given
        `s3:GetBucketLocation` on its buckets. If the role lacks that action, also pass `region=client.region`.
    """
    with needs_extra("minio"):
        from ._minio import Provider, locating
    return Provider(partial(_credentials, locating(_inner(client))))


def httpx_auth(client: Client | blocking.Client) -> "httpx.Auth":
    """Sign the requests of a sync or async httpx client with the client's credentials.

    Args:
        client: A client or view with an identity.

    Returns:
        A value for httpx's `auth=`. A request that is not for the client's store raises `InvalidArgument`.
    """
    from ._httpx import Auth

    return Auth(_inner(client))


def register_fsspec(protocol: str = "s3") -> None:
    """Send `s3://` URLs through this package, as `sts://` goes, in place of s3fs. It needs the `fsspec` extra.

    It holds for fsspec, for URLs given to pandas and pyarrow, and in processes that `multiprocessing` starts later,
    such as local Dask workers. On a cluster that is running, also call `cluster.run(register_fsspec, "s3")`.

    Args:
        protocol: The scheme of the URLs. `"s3"` covers `s3a://` too.

    Raises:
        InvalidArgument: If `protocol` is not a scheme.
    """
    with needs_extra("fsspec"):
        from ._fsspec.registry import register
    register(protocol)


def obstore_options(client: Client | blocking.Client, *, bucket: str | None = None) -> dict[str, Any]:
    """Return keyword arguments for obstore's `S3Store`. Its credentials are renewed while the client is open.

    Args:
        client: A client or view. With no identity, requests are anonymous.
        bucket: Only `addressing="virtual"` needs it. Every request then goes to its host, whatever the URL names.
    """
    inner = _inner(client)
    # Even an anonymous store has a provider: without one, presigning would look for another identity.
    provider = partial(_object_store.for_obstore, inner)
    vars(provider)["config"] = _object_store.store_settings(inner, bucket)  # the caller's own `config` stays free
    return {"credential_provider": provider, "client_options": _object_store.http_settings(inner)}


def polars_options(client: Client | blocking.Client, *, bucket: str | None = None) -> dict[str, Any]:
    """Return keyword arguments for polars' scans and sinks. Their credentials are renewed while the client is open.

    Args:
        client: A client or view. With no identity, requests are anonymous.
        bucket: Only `addressing="virtual"` needs it. Every request then goes to its host, whatever the URL names.
    """
    inner = _inner(client)
    return {
        "storage_options": _object_store.store_settings(inner, bucket) | _object_store.http_settings(inner),
        "credential_provider": inner._login and partial(_object_store.for_polars, inner),
    }


def deltalake_options(client: Client | blocking.Client, *, bucket: str | None = None) -> dict[str, Any]:
    """Return keyword arguments for `DeltaTable` and `write_deltalake`. They hold secrets, and are never renewed.

    deltalake takes fixed keys. They last until the `expires_at` that `client.credentials()` has after this call: an
    hour on most stores, or less if the token ends sooner. So call this for each write, and each time you open a table.
    It may wait for an exchange: in async code, run it on a thread along with deltalake's own call.

    Args:
        client: A client or view. With no identity, requests are anonymous.
        bucket: Only `addressing="virtual"` needs it. Every request then goes to its host, whatever the URL names.
    """
    inner = _inner(client)
    settings = _object_store.store_settings(inner, bucket) | _object_store.http_settings(inner)
    return {"storage_options": settings | _object_store.for_deltalake(inner)}


def instrument(
    client: Client | blocking.Client,
    *,
    tracer_provider: "TracerProvider | None" = None,
    meter_provider: "MeterProvider | None" = None,
) -> None:
    """Turn on OpenTelemetry spans and metrics for a client and all its views. It needs the `opentelemetry` extra.

    Args:
        client: The client. A second call replaces the first.
        tracer_provider: Where spans go. By default the global one.
        meter_provider: Where metrics go. By default the global one.
    """
    with needs_extra("opentelemetry"):
        from ._opentelemetry import Instruments
    inner = _inner(client)
    inner._s3.runtime.telemetry.tracer = Instruments(inner, tracer_provider, meter_provider)


def _inner(client: Client | blocking.Client) -> Client:
    return client._async if isinstance(client, blocking.Client) else client


def _credentials(client: Client) -> Credentials:
    return run(client._signer_for_others).credentials
