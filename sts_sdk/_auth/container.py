"""Credentials from a loopback server that speaks the AWS SDKs' container protocol, such as `exec --refresh`."""

import ipaddress
import json
from datetime import datetime
from typing import NoReturn

from .._base.arguments import parse_origin
from .._core.reply_parsing import excerpt, is_transient
from ..errors import ExchangeMisconfigured, ExchangeUnavailable, InvalidArgument
from ..models import Credentials
from . import tokens
from .context import Context
from .identities import Identity

_VARIABLE = "AWS_CONTAINER_CREDENTIALS_FULL_URI"
_MAX_REPLY = 1 << 20
_TIMEOUT = 15


class ContainerCredentials(Identity):
    """Another process makes the exchange, and this asks it for the result."""

    __slots__ = ("_authorization", "_origin")

    _action = "ContainerCredentials"

    def __init__(self, url: str, authorization: str | None):
        self._origin = parse_origin(url, _VARIABLE)
        if self._origin.scheme != "http" or not _is_loopback(self._origin.host):
            raise InvalidArgument(f"{_VARIABLE} is used only if it is http:// on loopback: set another identity")
        self._authorization = authorization and tokens.clean(authorization, "AWS_CONTAINER_AUTHORIZATION_TOKEN")
        super().__init__((self._origin,), None, None, None, None)
        self._is_shareable = False

    def _check_takes_policy(self) -> NoReturn:
        raise InvalidArgument(f"credentials from {_VARIABLE} cannot be narrowed: give `exec` a --policy-file")

    async def _fetch(self, context: Context) -> Credentials:
        credentials: Credentials = await context.call_user(f"asking {_VARIABLE}", self._ask)
        return credentials

    def _ask(self) -> Credentials:
        from http.client import HTTPConnection  # not our pool, which would send the token to a configured proxy

        connection = HTTPConnection(self._origin.host, self._origin.port, timeout=_TIMEOUT)
        headers = {"Authorization": self._authorization} if self._authorization else {}
        try:
            connection.request("GET", self._origin.path or "/", headers=headers)
            body = (reply := connection.getresponse()).read(_MAX_REPLY)
        except OSError as error:
            raise ExchangeUnavailable(f"{_VARIABLE} does not answer ({error}): has its program ended?") from None
        finally:
            connection.close()
        if reply.status != 200:
            kind = ExchangeUnavailable if is_transient(reply.status) else ExchangeMisconfigured
            said = excerpt(body.decode(errors="replace").replace(self._authorization or "\0", "..."))
            raise kind(f"{_VARIABLE} answered {reply.status}: {said}", status=reply.status)
        try:
            keys = json.loads(body)
            expiry = datetime.fromisoformat(keys["Expiration"])
            return Credentials(keys["AccessKeyId"], keys["SecretAccessKey"], keys["Token"], expiry)
        except (ValueError, LookupError, TypeError):
            raise ExchangeMisconfigured(f"the reply from {_VARIABLE} holds no temporary credentials") from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
