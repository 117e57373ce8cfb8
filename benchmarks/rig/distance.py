"""A loopback relay that makes a store seem far away: it adds a round trip, and limits the rate.

usage: python distance.py PORT OWN_PORT ROUND_TRIP_SECONDS MIB_PER_CONNECTION MIB_IN_ALL
"""

import asyncio
import sys
import time
from contextlib import suppress

import uvloop

_HOST = "127.0.0.1"
_BURST_SECONDS = 0.01


class _Rate:
    def __init__(self, mib):
        self.per_second, self._free_at = mib * 2**20, 0

    def book(self, count):
        """When `count` more bytes will have passed."""
        self._free_at = max(self._free_at, time.monotonic() - _BURST_SECONDS) + count / self.per_second
        return self._free_at


async def _carry(reader, writer, delay, rates):
    under_way = asyncio.Queue(64)
    size = int(min(1 << 17, *[rate.per_second / 64 for rate in rates]))

    async def deliver():
        while (packet := await under_way.get()) is not None:
            await asyncio.sleep(packet[0] - time.monotonic())
            if not writer.is_closing():
                writer.write(packet[1])
                with suppress(OSError):
                    await writer.drain()
        writer.close()

    delivering = asyncio.create_task(deliver())
    with suppress(OSError):
        while not writer.is_closing() and (chunk := await reader.read(size)):
            await asyncio.sleep(max(rate.book(len(chunk)) for rate in rates) - time.monotonic())
            await under_way.put((time.monotonic() + delay, chunk))
    await under_way.put(None)
    await delivering


async def main(port, own_port, round_trip, each, in_all):
    up, down = _Rate(in_all), _Rate(in_all)

    async def relay(reader, writer):
        await asyncio.sleep(round_trip)  # TCP's handshake
        store_reader, store_writer = await asyncio.open_connection(_HOST, int(port))
        await asyncio.gather(
            _carry(reader, store_writer, round_trip / 2, [_Rate(each), up]),
            _carry(store_reader, writer, round_trip / 2, [_Rate(each), down]),
        )

    await (await asyncio.start_server(relay, _HOST, int(own_port), backlog=1024)).serve_forever()


if __name__ == "__main__":
    uvloop.run(main(*map(float, sys.argv[1:])))
