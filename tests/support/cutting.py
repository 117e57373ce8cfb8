"""A TCP proxy that breaks connections to a real server at a chosen point."""

import asyncio
import contextlib
from collections import deque
from dataclasses import dataclass

from tests.support.scripted import reset


@dataclass
class Cut:
    """Break the next request that holds `marker`, after `after` bytes of the "request" or its "reply".

    `how` is "close", "reset" or "silence". `meanwhile` is called at the moment of the cut.
    """

    side: str
    after: int = 0
    how: str = "close"
    marker: bytes = b" HTTP/1.1\r\n"
    meanwhile: object = None


class CuttingProxy:
    def __init__(self, endpoint):
        self._port = int(endpoint.rpartition(":")[2])
        self.cuts = deque()
        self.done = 0
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, from_client, to_client):
        self._tasks.add(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        cut = None

        async def relay(side, reader, writer):
            nonlocal cut
            while data := await reader.read(1 << 18):
                if side == "request" and cut is None and self.cuts and self.cuts[0].marker in data:
                    cut = self.cuts.popleft()
                if cut and cut.side == side:
                    if len(data) > cut.after:
                        writer.write(data[: cut.after])
                        return await self._break(cut, to_client)
                    cut.after -= len(data)
                writer.write(data)
                await writer.drain()

        relays = [relay("request", from_client, to_server), relay("reply", from_server, to_client)]
        relays = [asyncio.create_task(coroutine) for coroutine in relays]
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait(relays, return_when=asyncio.FIRST_COMPLETED)
        for task in relays:
            task.cancel()
        to_client.close()
        to_server.close()
        await asyncio.gather(*relays, return_exceptions=True)

    async def _break(self, cut, to_client):
        self.done += 1
        if cut.meanwhile:
            cut.meanwhile()
        if cut.how == "silence":
            await asyncio.Event().wait()
        await to_client.drain()
        if cut.how == "reset":
            reset(to_client)
