"""The OIDC token of a GitHub Actions job."""

import os
from urllib.parse import quote

from ..._base.arguments import nonempty
from ..._core.request import Request
from ...errors import ExchangeMisconfigured
from .. import tokens
from ..context import Context
from .provider import Call, split_url

URL_VARIABLE, _TOKEN_VARIABLE = "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"
NEEDS_PERMISSION = "give the job `permissions: id-token: write`, which a fork's pull request never gets"


class GitHubActions(tokens.TokenSource):
    """The OIDC token of the running GitHub Actions job, which needs `permissions: id-token: write`.

    A new token is fetched for each exchange, so a job may outlast its first credentials.

    Args:
        audience: The token's `aud`: the client id that the store expects, or `sts.amazonaws.com` for AWS.
    """

    def __init__(self, audience: str):
        self._audience = nonempty(audience, "audience")

    def __repr__(self) -> str:
        return f"GitHubActions({self._audience!r})"

    async def _fetch(self, context: Context) -> str:
        if not (url := os.environ.get(URL_VARIABLE, "").strip()):
            raise ExchangeMisconfigured(f"{URL_VARIABLE} is not set: run in GitHub Actions, and {NEEDS_PERMISSION}")
        bearer = tokens.clean(os.environ.get(_TOKEN_VARIABLE, ""), _TOKEN_VARIABLE)
        origin, _, query = split_url(url, URL_VARIABLE)
        url = f"{url.removesuffix('?')}{'&' if query else '?'}audience={quote(self._audience, safe='')}"

        async def build() -> Request:
            headers, label = {"authorization": f"Bearer {bearer}"}, "asking GitHub Actions for a token"
            return Request("GitHubActionsToken", "GET", headers=headers, secrets=(bearer,), label=label)

        call = Call(advice=f"Check that the job still runs, and {NEEDS_PERMISSION}")
        try:
            reply = await call.send(context, url, build)
        except ExchangeMisconfigured as error:
            # The CA bundle of a private store does not know GitHub's certificate.
            if error.status or origin.scheme != "https":
                raise
            context.trust_system_cas(origin)
            reply = await call.send(context, url, build)
        return tokens.clean(reply.get("value") or "", "the token in the reply of GitHub Actions")
