"""Credentials for a library that will not retry when they expire on the way."""

from .._core.request import Grant
from ..client import Client

_SECONDS_ON_THE_WAY = 1


async def usable_grant(client: Client) -> Grant:
    """Credentials that last until the request arrives, if any can be had."""
    return await client._identity_login().obtain(_SECONDS_ON_THE_WAY)
