"""The base of identities whose credentials another program makes."""

from datetime import datetime
from typing import Any, NoReturn

from .._base.xml import moment
from ..errors import ExchangeMisconfigured, InvalidArgument
from ..models import Credentials
from .context import Context
from .identities import Identity


class ExternalCredentials(Identity):
    """Another program makes the exchange, and this asks it for the result."""

    __slots__ = ("_source",)

    def __init__(self, source: str):
        self._source = source
        super().__init__((id(self),), None, None, None, None)  # not text, so it gets a cache key of its own
        self._is_shareable = False

    def _check_takes_policy(self) -> NoReturn:
        raise InvalidArgument(
            f"credentials from {self._source} cannot be narrowed: give `exec` a --policy-file, or narrow their role"
        )

    async def _fetch(self, context: Context) -> Credentials:
        raise NotImplementedError

    def _read(self, fields: dict[str, Any], context: Context) -> Credentials:
        try:
            expiry = read_time(fields["Expiration"]) if fields.get("Expiration") else None
            token = fields.get("SessionToken") or fields.get("Token")
            keys = Credentials(fields["AccessKeyId"], fields["SecretAccessKey"], token, expiry)
        except (ValueError, LookupError, AttributeError, OverflowError, InvalidArgument):
            raise ExchangeMisconfigured(
                f"{self._source} gave no credentials: they need AccessKeyId, SecretAccessKey and an ISO 8601 Expiration"
            ) from None
        if expiry and expiry.timestamp() <= context.now():
            raise ExchangeMisconfigured(f"{self._source} gave credentials that expired at {expiry}")
        return keys


def read_time(text: str) -> datetime:
    """An ISO 8601 time. One with no zone is in UTC."""
    return moment(text.strip().upper().removesuffix("UTC"))
