"""The dependency that turns a request's bearer token into that user's view."""

from functools import partial

from fastapi import HTTPException, Request
from fastapi.security import HTTPBearer

from ... import errors
from ..._auth.identities import WebIdentity
from ..._auth.policy import PolicyLike
from ..._base.config import Duration
from ...client import Client
from ._errors import as_http_error


class SignedIn(HTTPBearer):
    """A dependency that signs in the request's bearer token, and gives that user's `Client` view.

    It shows in OpenAPI as a bearer scheme. A missing or bad token gets 401, and an outage of STS 503.

    Args:
        client: The backend's one client.
        role_arn: The role to assume. Leave it out for MinIO's claim mode.
        policy: A session policy, which narrows the role. `{sub}` in it stands for each user's subject.
        duration: How long the credentials should last, from 900 seconds to a year. By default the store decides.
        session_name: A name for the store's logs: 2 to 64 ASCII letters, digits and `_+=,.@-`.
    """

    def __init__(
        self,
        client: Client,
        *,
        role_arn: str | None = None,
        policy: PolicyLike | None = None,
        duration: Duration | None = None,
        session_name: str | None = None,
    ):
        if not isinstance(client, Client):
            raise errors.InvalidArgument(f"SignedIn needs an async sts_sdk.Client, not {client!r:.80}")
        super().__init__(bearerFormat="JWT", auto_error=False)
        self._client = client
        self._identity = partial(
            WebIdentity, role_arn=role_arn, policy=policy, duration=duration, session_name=session_name
        )
        client.with_identity(sample := self._identity("token"))  # a wrong option fails now, and not in each request
        client._cache.source.check(sample)

    async def __call__(self, request: Request) -> Client:  # type: ignore[override]
        """Return the user's view, once the store has accepted their token. FastAPI calls this.

        Args:
            request: The request, with its `Authorization` header.

        Raises:
            HTTPException: With the status that `add_error_handlers` would give, if the sign-in fails.
        """
        if (bearer := await super().__call__(request)) is None:
            raise HTTPException(401, "Send a bearer token.", {"WWW-Authenticate": "Bearer"})
        try:
            user = self._client.with_identity(self._identity(bearer.credentials))
            await user.credentials()
        except errors.Error as error:
            raise as_http_error(error) from error
        return user
