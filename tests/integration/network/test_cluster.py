"""A real four-node MinIO that loses nodes."""

import asyncio
import itertools

import pytest

from sts_sdk import WebIdentity
from sts_sdk.testing import Sandbox
from tests.support.scripted import until
from tests.support.witness import Witness, boto3_client

pytestmark = pytest.mark.waits(50)


class Load:
    """Users write and read back. A new one signs in twice a second, so some credentials are always fresh."""

    def __init__(self, sandbox, store):
        self.sandbox, self.store = sandbox, store
        self.acknowledged, self.failures, self.users = {}, [], 0
        self._stop = False

    async def __aenter__(self):
        self._workers = asyncio.gather(*[self._work(number) for number in range(4)])
        return self

    async def __aexit__(self, *_):
        self._stop = True
        await self._workers

    async def _work(self, worker):
        for turn in itertools.count():
            if self._stop:
                return
            if turn % 10 == 0:
                self.users += 1
                identity = WebIdentity(self.sandbox.token(f"user{self.users}"), role_arn=self.sandbox.role_arn)
                bucket = self.store.with_identity(identity).bucket("load")
            key, data = f"{worker}/{turn}", f"{worker}-{turn}".encode() * 100
            try:
                await bucket.put(key, data)
                self.acknowledged[key] = data
                assert (await bucket.get(key)).data == data
            except Exception as error:
                self.failures.append(error)
            await asyncio.sleep(0.2)


@pytest.fixture(scope="module")
def sandbox():
    """One for the module, since it takes long to start. Each test leaves all four nodes running."""
    with Sandbox(nodes=4) as sandbox:
        yield sandbox


def test_a_ready_cluster_can_lose_a_node_at_once(sandbox):
    witness = Witness(boto3_client(sandbox), "rolling")
    witness.create_bucket()
    for lost in (1, 2):  # the first follows the start, the second a restart
        sandbox.kill_node(lost)
        for index in {0, 1, 2, 3} - {lost}:
            options = {"endpoint": sandbox.endpoints[index], "identity": sandbox.root_credentials}
            with sandbox.blocking_client(**options, max_attempts=1) as client:
                client.bucket("rolling").put(f"{lost}/{index}", b"x")
        sandbox.restart_node(lost)
    assert witness.keys() == ["1/0", "1/2", "1/3", "2/0", "2/1", "2/3"]


async def test_delete_folder_aborts_the_uploads_of_every_node(sandbox):
    witness = Witness(boto3_client(sandbox), "accounts")
    witness.create_bucket()
    async with sandbox.client(identity=sandbox.root_credentials) as store:
        bucket = store.bucket("accounts")
        await bucket.create_multipart_upload("home/video")  # only the node that began it lists it
        for _ in sandbox.endpoints:
            assert [upload.key async for upload in bucket.list_multipart_uploads("home/")] == ["home/video"]
            assert [upload.key async for upload in bucket.list_multipart_uploads()] == ["home/video"]
        assert await bucket.delete_folder("home/", versions=True) == 1
    assert "Uploads" not in witness.list_multipart_uploads(Prefix="home/video")


@pytest.mark.timeout(330)  # if the node dies holding a lock, MinIO stalls that one write for two minutes
async def test_a_node_is_killed_and_comes_back(sandbox):
    events = []

    def used():
        return {event.details["endpoint"] for event in events if event.kind == "request"}

    async with sandbox.client(sts_endpoint=None, on_event=events.append) as store:
        await store.create_bucket("load")
        async with Load(sandbox, store) as load:
            await until(lambda: used() == set(sandbox.endpoints) and len(load.acknowledged) > 40, 60)
            await asyncio.to_thread(sandbox.kill_node, 1)
            await asyncio.sleep(4)
            await until(lambda: store.stats().nodes_down == (sandbox.endpoints[1],), 150)
            # The sleep outlasts the time in which the node refuses newer credentials.
            await asyncio.gather(asyncio.to_thread(sandbox.restart_node, 1), asyncio.sleep(22))
            await until(lambda: not store.stats().nodes_down and len(load.acknowledged) > 100, 150)
        assert load.failures == []
        assert store.stats().exchanges == load.users + 1
        witness = Witness(boto3_client(sandbox), "load")
        assert {key: witness.read(key) for key in witness.keys()} == load.acknowledged
