"""The minio-py bridge."""

import copy
from collections.abc import Callable
from datetime import UTC

from minio.credentials import credentials, providers

from .._auth.policy import with_locations
from ..client import Client
from ..models import Credentials


def locating(client: Client) -> Client:
    """A view whose policy also lets minio-py ask for a bucket's region, as it does unless it is given one."""
    identity = copy.copy(getattr(client._login, "identity", None))
    if identity is None or not getattr(identity, "_policy", None):
        return client
    identity._policy, identity._cloud_policy = map(with_locations, (identity._policy, identity._cloud_policy))
    identity._key += b"with locations"
    return client._view(client._login_of(identity))


class Provider(providers.Provider):
    """minio-py calls `retrieve` before every request, so the SDK decides when to refresh."""

    def __init__(self, fetch: Callable[[], Credentials]):
        self._fetch = fetch

    def retrieve(self) -> credentials.Credentials:
        keys = self._fetch()
        theirs = credentials.Credentials(keys.access_key, keys.secret_key, keys.session_token)
        # It keeps UTC with no zone. The constructor of 7.2.17 crashes on making it so.
        vars(theirs)["expiration"] = keys.expires_at and keys.expires_at.astimezone(UTC).replace(tzinfo=None)
        return theirs
