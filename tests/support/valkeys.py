"""Valkey as it is deployed: a cluster, and an address that can be slow to connect or be moved to another server."""

import asyncio
import contextlib

import redis

from benchmarks.rig.valkey import Valkey
from sts_sdk.testing._host.net import HOST, Port
from tests.support.scripted import until


def command(valkey, *words):
    with redis.from_url(valkey.url, protocol=2) as connection:
        return connection.execute_command(*words)


@contextlib.asynccontextmanager
async def cluster():
    """Three primaries, and a replica of the first."""
    with contextlib.ExitStack() as stack:
        buses = [stack.enter_context(contextlib.closing(Port())).number for _ in range(4)]
        options = ["--cluster-enabled", "yes", "--cluster-node-timeout", "1000", "--repl-diskless-sync-delay", "0"]
        nodes = [stack.enter_context(Valkey(*options, "--cluster-port", str(bus))) for bus in buses]
        for node, slots in zip(nodes, [(0, 5000), (5001, 11000), (11001, 16383)], strict=False):
            command(node, "CLUSTER", "ADDSLOTSRANGE", *slots)
        for node in nodes[1:]:
            command(node, "CLUSTER", "MEET", HOST, nodes[0]._port, buses[0])
        await _until_all(nodes, b"cluster_state:ok", "CLUSTER", "INFO")
        command(nodes[3], "CLUSTER", "REPLICATE", command(nodes[0], "CLUSTER", "MYID"))
        await _until_all(nodes[3:], b"connected", "ROLE")
        await _until_all(nodes, b"slave", "CLUSTER", "NODES")
        yield nodes


async def _until_all(nodes, wanted, *words):
    async with asyncio.timeout(30):
        while not all(wanted in command(node, *words) for node in nodes):
            await asyncio.sleep(0.1)


class Address:
    """Like a DNS name: new connections go to `target`, after `delay`, and open ones stay where they are."""

    def __init__(self, target, delay=0):
        self.target, self._delay, self._open = target, delay, 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, HOST, 0)
        self.url = f"redis://{HOST}:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await until(lambda: not self._open)

    async def _serve(self, reader, writer):
        self._open += 1
        await asyncio.sleep(self._delay)
        far_reader, far_writer = await asyncio.open_connection(HOST, self.target._port)
        await asyncio.gather(_pipe(reader, far_writer), _pipe(far_reader, writer))
        self._open -= 1


async def _pipe(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            writer.write(data)
