"""The exchange of a token, for peers whose own needs a token file and AWS's host. One aiohttp session serves all."""

from xml.etree import ElementTree


class Exchange:
    def __init__(self, server, stack):
        self._server, self._stack, self._http = server, stack, None

    async def keys_for(self, token):
        if self._http is None:  # so that aiohttp adds nothing to the RSS of other rows
            import aiohttp

            self._http = await self._stack.enter_async_context(aiohttp.ClientSession())
        form = {
            "Action": "AssumeRoleWithWebIdentity",
            "Version": "2011-06-15",
            "RoleArn": self._server.role_arn,
            "WebIdentityToken": token,
        }
        async with self._http.post(self._server.url, data=form) as reply:
            root = ElementTree.fromstring(await reply.read())
        return [root.findtext(f".//{{*}}{tag}") for tag in ("AccessKeyId", "SecretAccessKey", "SessionToken")]
