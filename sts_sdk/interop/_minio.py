"""The minio-py bridge."""

from collections.abc import Callable
from datetime import UTC

from minio.credentials import credentials, providers

from ..models import Credentials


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
