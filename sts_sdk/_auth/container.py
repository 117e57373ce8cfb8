"""Credentials by the AWS SDKs' container protocol, which ECS, EKS Pod Identity and `exec --refresh` speak."""

import re

from .._core.request import Request
from ..errors import ExchangeMisconfigured, ExchangeUnavailable, InvalidArgument
from ..models import Credentials
from . import tokens
from .context import Context
from .external import ExternalCredentials
from .oidc.provider import Call, split_url

ECS_HOST = "169.254.170.2"
_AGENTS = (ECS_HOST, "169.254.170.23", "fd00:ec2::23")
_LOOPBACK = re.compile(r"localhost|::1|127(\.(25[0-5]|(2[0-4]|1?\d)?\d)){3}")
_TOKEN = "AWS_CONTAINER_AUTHORIZATION_TOKEN"


class ContainerCredentials(ExternalCredentials):
    """Asks a container's agent. A token file is read each time, since the agent replaces it."""

    __slots__ = ("_authorization", "_url")

    _action = "ContainerCredentials"

    def __init__(self, url: str, authorization: tokens.Token | None, name: str = "AWS_CONTAINER_CREDENTIALS_FULL_URI"):
        origin = split_url(url, name)[0]
        if origin.scheme != "https" and origin.host not in _AGENTS and not _LOOPBACK.fullmatch(origin.host):
            raise InvalidArgument(f"{name} leads to {origin.host}: use https://, loopback or {' or '.join(_AGENTS)}")
        self._url, self._authorization = url, authorization
        super().__init__(name)

    async def _fetch(self, context: Context) -> Credentials:
        async def build() -> Request:
            token = self._authorization or ""
            if not isinstance(token, str):
                token = (await context.call_user(f"reading {_TOKEN}_FILE", tokens.read, token)).strip()
            if not (token.isascii() and token.isprintable()):
                raise ExchangeMisconfigured(f"{_TOKEN} or its file must hold one line of ASCII")
            headers, secrets = {"authorization": token} if token else {}, (token, *token.split()[-1:])
            return Request(self._action, "GET", headers=headers, secrets=secrets, label=f"asking {self._source}")

        context.never_proxy(split_url(self._url)[0])
        try:
            fields = await Call(advice=f"Check {_TOKEN}, or {_TOKEN}_FILE").send(context, self._url, build)
        except ExchangeUnavailable as error:
            if error.status:
                raise
            raise ExchangeUnavailable(f"{self._source} gives no answer ({error}): has its program ended?") from None
        if not fields.get("Expiration"):
            raise ExchangeMisconfigured(f"the reply from {self._source} holds no temporary credentials")
        return self._read(fields, context)
