"""A loopback relay that cuts a random connection several times a second.

usage: python -m benchmarks.rig.relay PORT. It prints its own port, and when its input closes, the number of cuts.
"""

import asyncio
import random
import sys
from contextlib import suppress

_HOST = "127.0.0.1"
_CUTS_PER_SECOND = 5


async def _copy(reader, writer):
    with suppress(OSError):
        while chunk := await reader.read(1 << 18):
            writer.write(chunk)
            await writer.drain()
    writer.close()


async def main(port):
    live = []

    async def relay(reader, writer):
        store_reader, store_writer = await asyncio.open_connection(_HOST, port)
        live.append(pair := (writer, store_writer))
        await asyncio.gather(_copy(reader, store_writer), _copy(store_reader, writer))
        live.remove(pair)

    server = await asyncio.start_server(relay, _HOST, 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    ended, cuts = asyncio.create_task(asyncio.to_thread(sys.stdin.read)), 0
    while not ended.done():
        await asyncio.sleep(random.expovariate(_CUTS_PER_SECOND))
        if live:
            cuts += 1
            for writer in random.choice(live):
                writer.transport.abort()
    print(cuts)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
