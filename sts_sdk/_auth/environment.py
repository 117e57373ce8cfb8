"""Reads a client's arguments from the standard `AWS_*` variables."""

import os
import ssl
from pathlib import Path
from typing import Any

from ..errors import InvalidArgument
from ..models import Credentials
from .identities import Identity, WebIdentity


def client_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """`given`, filled up from the environment."""
    arguments = dict(given)
    arguments.setdefault("region", variable("AWS_REGION") or variable("AWS_DEFAULT_REGION"))
    if "endpoint" not in given:
        urls = _url("AWS_ENDPOINT_URL_S3") or _url("AWS_ENDPOINT_URL") or _aws_endpoint(arguments["region"])
        arguments["endpoint"] = urls.split(",")
    if "sts_endpoint" not in given:
        # With S3's own variable set, the general one is left to mean STS.
        general = _url("AWS_ENDPOINT_URL") if _url("AWS_ENDPOINT_URL_S3") and "endpoint" not in given else None
        arguments["sts_endpoint"] = _url("AWS_ENDPOINT_URL_STS") or general
    if "ssl_context" not in given and (bundle := variable("AWS_CA_BUNDLE")):
        arguments["ssl_context"] = trusting(bundle, "AWS_CA_BUNDLE")
    if "identity" not in given:
        arguments["identity"] = _identity()
    return arguments


def variable(name: str) -> str | None:
    """A variable's value. An empty one counts as not set."""
    return os.environ.get(name, "").strip() or None


def trusting(bundle: str, name: str) -> ssl.SSLContext:
    """A TLS context that trusts the certificates in the file `bundle`."""
    try:
        return ssl.create_default_context(cafile=bundle)
    except OSError as error:
        raise InvalidArgument(f"{name} names {bundle!r}, which is not a readable PEM file: {error}") from None


def _url(name: str) -> str | None:
    return None if (variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") or "").lower() == "true" else variable(name)


def _aws_endpoint(region: str | None) -> str:
    # A token that is meant for another store must not go to AWS because a variable was forgotten.
    role = variable("AWS_ROLE_ARN") or ""
    for_other_store = variable("AWS_WEB_IDENTITY_TOKEN_FILE") and not role.startswith("arn:aws")
    if not region or for_other_store:
        raise InvalidArgument("set AWS_ENDPOINT_URL to the store's address or, for AWS, AWS_REGION and AWS_ROLE_ARN")
    return f"https://s3.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"


def _identity() -> Identity | Credentials:
    """Static keys come first, as in every AWS SDK."""
    access_key, secret_key = variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")
    if access_key and secret_key:
        return Credentials(access_key, secret_key, variable("AWS_SESSION_TOKEN"))
    if access_key or secret_key:
        missing = "AWS_SECRET_ACCESS_KEY" if access_key else "AWS_ACCESS_KEY_ID"
        raise InvalidArgument(f"{missing} is not set, but the other half of the key is")
    if token_file := variable("AWS_WEB_IDENTITY_TOKEN_FILE"):
        role_arn, session_name = variable("AWS_ROLE_ARN"), variable("AWS_ROLE_SESSION_NAME")
        return WebIdentity(Path(token_file), role_arn=role_arn, session_name=session_name)
    raise InvalidArgument(
        "no identity is set: set AWS_WEB_IDENTITY_TOKEN_FILE (and AWS_ROLE_ARN, unless MinIO is in claim mode), "
        "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    )
