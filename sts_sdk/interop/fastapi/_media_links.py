"""The route that serves media links."""

from functools import cached_property, partial

from fastapi import APIRouter, Request, Response

from ..._backend.media import LinkIssuer, harmless_headers
from ..._s3.link_signer import signer_check
from ...errors import Error
from ._errors import as_http_error
from ._object_response import object_response


class MediaLinks(LinkIssuer):
    """Short links for `<img>` and `<video>` that last as long as you ask, hold no claims, and can be revoked.

    Args:
        bucket: The bucket, as a service sees it. The redirects show that identity's claims, so pass no user's view.
        base_url: What the links start with, such as `https://api.example.com/m`.
        secret: 32 characters or more, the same in every worker. Of a list, the first signs and all are accepted.
        check: A plain or async function of a link's key and tag, called at each use. A false result refuses the link.
            It has the client's `timeout`.
        revoke_within: How long a redirect's target can be used or cached, from 3 seconds. By default 5 minutes.
        stream_to_players: Send a browser's `<video>` and `<audio>` the bytes through the backend. With `False` they
            are redirected, and playback can fail after a third of `revoke_within`, since Chromium keeps the target.
    """

    @cached_property
    def router(self) -> APIRouter:
        """For `app.include_router`: GET and HEAD at the path of `base_url`. A link that is not valid gets 404."""
        router = APIRouter(include_in_schema=False, lifespan=partial(signer_check, self._bucket._target))
        router.add_api_route(f"{self._base.path}/{{token}}", self.respond, methods=["GET", "HEAD"])
        return router

    async def respond(self, token: str, request: Request) -> Response:
        """Return the answer to a link, for a route of your own, as behind a proxy that changes the path.

        Args:
            token: The link's last segment.
            request: The GET or HEAD.

        Raises:
            HTTPException: 404 for a bad, expired or revoked link, and 503 for an outage.
        """
        vary, key = {"vary": "Sec-Fetch-Dest"}, None
        try:
            key, end = await self._accept(token)
            if self._streams and request.headers.get("sec-fetch-dest") in ("video", "audio"):
                return await object_response(self._bucket, key, request, headers=harmless_headers(key, 0) | vary)
            return Response(None, 307, await self._redirect(key, end, request.method) | vary)
        except Error as error:  # once `check` has passed the link, a denial is the service's fault too
            raise as_http_error(error, 400, 401, "NoSuchBucket", *[403] if key else []) from error
