"""The minio-py bridge."""

from collections.abc import Callable

from minio.credentials import credentials, providers

from ..models import Credentials


class Provider(providers.Provider):
    """minio-py calls `retrieve` before every request, so the SDK decides when to refresh."""

    def __init__(self, fetch: Callable[[], Credentials]):
        self._fetch = fetch

    def retrieve(self) -> credentials.Credentials:
        keys = self._fetch()
        return credentials.Credentials(keys.access_key, keys.secret_key, keys.session_token, keys.expires_at)
