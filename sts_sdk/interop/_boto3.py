"""The boto3 bridge."""

from collections.abc import Callable
from typing import Any

import boto3
import botocore.config
import botocore.credentials
import botocore.session

from ..client import Client
from ..models import Credentials


class _LiveCredentials:
    """Fetches credentials at each use. botocore's refreshable ones would force a refresh in the last ten minutes."""

    method = "sts-sdk"
    account_id = None

    def __init__(self, fetch: Callable[[], Credentials]):
        self._fetch = fetch

    def get_frozen_credentials(self) -> Any:
        keys = self._fetch()
        return botocore.credentials.ReadOnlyCredentials(keys.access_key, keys.secret_key, keys.session_token)

    def get_deferred_property(self, name: str) -> Callable[[], Any]:
        return lambda: getattr(self, name, None)

    def __getattr__(self, name: str) -> Any:
        if name not in ("access_key", "secret_key", "token"):
            raise AttributeError(name)
        return getattr(self.get_frozen_credentials(), name)

    def load_credentials(self) -> "_LiveCredentials":
        """Stands in for the whole provider chain, so that no other source is ever asked."""
        return self


class StoreSession(boto3.Session):  # type: ignore[misc]
    """A session whose S3 clients go to our store."""

    def __init__(self, client: Client, fetch: Callable[[], Credentials]):
        core = botocore.session.Session()
        core.register_component("credential_provider", _LiveCredentials(fetch))
        super().__init__(botocore_session=core, region_name=client.region)
        self._store = client.endpoints[0]
        # By default, boto3 presigns with signature version 2.
        self._defaults = botocore.config.Config(
            signature_version="s3v4", s3={"addressing_style": client._s3.runtime.config.addressing}
        )

    def client(self, service_name: str, *arguments: Any, **options: Any) -> Any:
        if service_name == "s3":
            options["endpoint_url"] = options.get("endpoint_url") or self._store
            options["config"] = self._defaults.merge(options.get("config") or botocore.config.Config())
        return super().client(service_name, *arguments, **options)
