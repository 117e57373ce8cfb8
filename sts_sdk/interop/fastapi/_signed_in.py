"""The dependency that turns a request's bearer token into that user's view."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from fastapi import HTTPException, Request
from fastapi.security import HTTPBearer

from ... import errors
from ..._auth.policy import PolicyLike
from ..._backend.access import AccessRules
from ..._base.config import Duration
from ...client import Client
from ._errors import as_http_error


class SignedIn(HTTPBearer):
    """A dependency that signs in the request's bearer token, and gives that user's `Client` view.

    It shows in OpenAPI as a bearer scheme. A missing or bad token gets 401, and an outage of STS 503.

    Args:
        client: The backend's one client.
        role_arn: The role to assume, or `{issuer: role}`, which refuses other issuers. Leave it out for MinIO's claim
            mode.
        policy: A session policy, which narrows the role. `{sub}` in it stands for each user's subject. Or a plain or
            async function of the verified claims and the request, which returns one. It runs for each request, a plain
            one on a thread, within the client's `timeout`. It refuses by raising, such as `TokenRejected` for 401.
        via: A service's client, which signs in place of the user, confined by `policy`. The user's token never reaches
            STS, but `{sub}` and the view's subject and claims are still theirs. From now on, a refusal of the
            service's own sign-in raises `ExchangeMisconfigured`, so that no user gets 401 for it.
        duration: How long the credentials should last, from 900 seconds to a year. By default the store decides.
        session_name: A name for the store's logs: 2 to 64 ASCII letters, digits and `_+=,.@-`.

    Raises:
        InvalidArgument: If a function or `via` comes without the client's `verifier`. Or if `via` has no policy, has an
            identity that cannot carry one, or comes with `role_arn`, `duration` or `session_name`.
    """

    def __init__(
        self,
        client: Client,
        *,
        role_arn: str | Mapping[str, str] | None = None,
        policy: PolicyLike | Callable[[Mapping[str, Any], Request], PolicyLike | Awaitable[PolicyLike]] | None = None,
        via: Client | None = None,
        duration: Duration | None = None,
        session_name: str | None = None,
    ):
        super().__init__(bearerFormat="JWT", auto_error=False)
        self._access = AccessRules(client, role_arn, policy, via, duration=duration, session_name=session_name)

    async def __call__(self, request: Request) -> Client:  # type: ignore[override]
        """Return the user's view, once it has credentials. FastAPI calls this.

        Args:
            request: The request, with its `Authorization` header.

        Raises:
            HTTPException: With the status that `add_error_handlers` would give, if the sign-in fails.
        """
        if (bearer := await super().__call__(request)) is None:
            raise HTTPException(401, "Send a bearer token.", {"WWW-Authenticate": "Bearer"})
        try:
            return await self._access.view_for(bearer.credentials, request)
        except errors.Error as error:
            raise as_http_error(error) from error
