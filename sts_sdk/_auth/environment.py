"""Reads a client's arguments from the standard `AWS_*` variables."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._stores import default_endpoint
from ..errors import InvalidArgument
from ..models import Credentials
from .container import ContainerCredentials
from .identities import AssumeRole, Identity, WebIdentity
from .tokens import Token


class Environment:
    """Environment variables. An empty one counts as not set."""

    def __init__(self, variables: Mapping[str, str]):
        self._variables = variables

    def __getitem__(self, name: str) -> str | None:
        return self._variables.get(name, "").strip() or None

    def client_arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        """`given`, with missing arguments taken from the variables."""
        arguments = {"region": self["AWS_REGION"] or self["AWS_DEFAULT_REGION"], **given}
        arguments.setdefault("allow_http", self.allows_http)
        general, for_s3 = self._url("AWS_ENDPOINT_URL"), self._url("AWS_ENDPOINT_URL_S3")
        if "endpoint" not in given:
            arguments["endpoint"] = (for_s3 or general or self._default_endpoint(arguments["region"])).split(",")
            # If AWS_ENDPOINT_URL_S3 is set, AWS_ENDPOINT_URL is used for STS.
            arguments.setdefault("sts_endpoint", self._url("AWS_ENDPOINT_URL_STS") or (for_s3 and general))
        arguments.setdefault("sts_endpoint", self._url("AWS_ENDPOINT_URL_STS"))
        if "ssl_context" not in given and (bundle := self["AWS_CA_BUNDLE"]):
            try:
                arguments["ssl_context"] = ssl.create_default_context(cafile=bundle)
            except OSError as error:
                raise InvalidArgument(f"AWS_CA_BUNDLE {bundle!r} is not a readable PEM file: {error}") from None
        if "identity" not in given:
            arguments["identity"] = self.identity()
        return arguments

    @property
    def allows_http(self) -> bool:
        """Whether tokens may go unencrypted to a public host."""
        return (self["AWS_ALLOW_HTTP"] or "").lower() in ("true", "1")

    @property
    def has_identity(self) -> bool:
        names = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "WEB_IDENTITY_TOKEN_FILE", "CONTAINER_CREDENTIALS_FULL_URI")
        return any(self[f"AWS_{name}"] for name in names)

    def identity(self, token: Token | None = None, **narrowing: Any) -> Identity | Credentials:
        """With no `token`, static keys come first, as in every AWS SDK. With `narrowing` they assume a role."""
        access_key, secret_key = self["AWS_ACCESS_KEY_ID"], self["AWS_SECRET_ACCESS_KEY"]
        options = {"role_arn": self["AWS_ROLE_ARN"], "session_name": self["AWS_ROLE_SESSION_NAME"], **narrowing}
        if token is not None:
            return WebIdentity(token, **options)
        if access_key and secret_key:
            keys = Credentials(access_key, secret_key, self["AWS_SESSION_TOKEN"])
            return AssumeRole(keys, **options) if narrowing else keys
        if access_key or secret_key:
            missing = "AWS_SECRET_ACCESS_KEY" if access_key else "AWS_ACCESS_KEY_ID"
            raise InvalidArgument(f"{missing} is not set, but the other half of the key is")
        if token_file := self["AWS_WEB_IDENTITY_TOKEN_FILE"]:
            return WebIdentity(Path(token_file), **options)
        if url := self["AWS_CONTAINER_CREDENTIALS_FULL_URI"]:
            file = self["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]
            served = ContainerCredentials(url, Path(file) if file else self["AWS_CONTAINER_AUTHORIZATION_TOKEN"])
            return AssumeRole(served, **options) if narrowing else served
        raise InvalidArgument(
            "no identity is set: set AWS_WEB_IDENTITY_TOKEN_FILE (and AWS_ROLE_ARN, unless MinIO is in claim mode), "
            "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )

    def _url(self, name: str) -> str | None:
        return None if (self["AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"] or "").lower() == "true" else self[name]

    def _default_endpoint(self, region: str | None) -> str:
        # A token that is meant for another store must not go to a cloud because a variable was forgotten.
        role_arn = None if self["AWS_ACCESS_KEY_ID"] else self["AWS_ROLE_ARN"] or ""
        if not region or (endpoint := default_endpoint(region, role_arn)) is None:
            raise InvalidArgument(
                "set AWS_ENDPOINT_URL to the store's address or, for AWS, AWS_REGION and AWS_ROLE_ARN"
            )
        return endpoint
