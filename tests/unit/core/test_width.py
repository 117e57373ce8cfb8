"""How wide transfers go: the arithmetic on model networks, and whole transfers on a scripted store."""

import asyncio
import os
from types import SimpleNamespace

import pytest

from sts_sdk._transfer.jobs import limiter
from sts_sdk._transfer.jobs.tuner import START, Tuner
from tests.support.memory_store import MemoryStore
from tests.support.scripted import HANG, error, until


def widths_on(throughput_at, seconds=20, width=None, headroom=100):
    """The width at each tick of a transfer that measures four times a second."""
    width, seen = width or Tuner(80), []
    for tick in range(seconds * 40):
        width.filled(now := tick / 40)
        if tick % 10 == 9:
            width.measured(now, throughput_at(width.value) / width.value, headroom)
        seen.append(width.value)
    return seen


def test_it_reaches_the_ceiling_within_a_second_where_each_connection_adds_speed():
    seen = widths_on(lambda width: 8 * width)
    assert set(seen[40:]) == {80}


def test_it_returns_from_a_step_that_gains_nothing_and_tries_ever_more_rarely():
    seen = widths_on(lambda width: 100, seconds=60)
    assert max(seen) > 2 * START
    assert sum(width > START + 1 for width in seen) < len(seen) / 30


def test_it_stays_near_the_width_at_which_a_link_is_full():
    seen = widths_on(lambda width: 8 * min(width, 30), seconds=60)
    assert 30 <= sorted(seen)[len(seen) * 9 // 10] <= 40


def test_it_does_not_widen_when_requests_would_come_near_their_timeout():
    assert max(widths_on(lambda width: 8 * width, headroom=1.5)) == START + 1


def test_after_an_overload_it_grows_one_by_one_with_successes():
    width = Tuner(80)
    width.overloaded(0, in_flight=6, timed_out=False)
    width.filled(1)
    width.measured(1, 1e6, 100)
    assert width.value == 5
    for _ in range(50):
        width.succeeded(2)
    assert width.value == 7


def test_beside_the_store_it_widens_only_a_long_transfer():
    width = Tuner(80)
    width.near(0, 4)
    seen = widths_on(lambda width: 8 * width, width=width)
    assert (set(seen[:80]), seen[-1]) == ({4}, 80)


def test_timeouts_halve_it_but_never_to_nothing():
    width, seen = Tuner(80), []
    for _ in range(5):
        width.overloaded(0, width.value, timed_out=True)
        seen.append(width.value)
    assert seen == [4, 2, 1, 1, 1]


@pytest.mark.parametrize(
    ("cores", "busy_cores", "widest"),
    [(2, 0.05, 80), (2, 1, START + 1), (16, 1, 80)],
    ids=["idle", "short of CPU", "cores to spare"],
)
async def test_it_widens_only_while_the_process_has_cpu_to_spare(monkeypatch, cores, busy_cores, widest):
    now = 0.0
    monkeypatch.setattr(limiter, "monotonic", lambda: now)
    monkeypatch.setattr(limiter, "time", SimpleNamespace(process_time=lambda: now * busy_cores))
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    shared, seen = limiter.Limiter(80, timeout=30), []
    answered = SimpleNamespace(status=200, complete=True, header={}.get, moved=lambda: None)

    async def start_request():
        await shared.take(slot := limiter.JobSlot(shared))
        slot.begin()
        slot.watch(answered, sent=0)
        return slot

    for _ in range(40):  # Each request takes 0.1 s at any width, so the network always rewards a wider transfer.
        slots = [await start_request() for _ in range(shared.concurrency)]
        now += 0.1
        shared._tick()
        for slot in slots:
            slot.end()
        seen.append(shared.concurrency)
    assert max(seen) == widest


class DistantStore(MemoryStore):
    """Each request takes `delay`, and those beyond `limit` at once are refused."""

    def __init__(self):
        super().__init__()
        self.delay, self.limit = 0.1, 1000
        self.active = self.widest = self.refused = self.total = 0
        self.on_s3 = self._counted

    async def _counted(self, request):
        self.total += 1
        if self.active >= self.limit:
            self.refused += 1
            return error(503, "SlowDown")
        self.active += 1
        self.widest = max(self.widest, self.active)
        await asyncio.sleep(self.delay)
        self.active -= 1
        return await self._with_fault(request)


@pytest.fixture
async def store():
    async with DistantStore() as store:
        yield store


def fill(folder, count, size=10):
    for number in range(count):
        (folder / f"{number}.bin").write_bytes(bytes([number % 256]) * size)
    return folder


@pytest.mark.slow
async def test_a_folder_widens_but_leaves_connections_for_other_calls(store, tmp_path):
    assert await store.bucket(max_connections=30).upload_folder("f/", fill(tmp_path, 300)) == 300
    assert 2 * START <= store.widest <= 24


async def test_an_explicit_concurrency_is_kept(store, tmp_path):
    store.delay = 0.02
    await store.bucket().upload_folder("f/", fill(tmp_path, 60), concurrency=3)
    assert store.widest == 3


@pytest.mark.slow
async def test_files_and_their_ranges_share_one_limit(store, tmp_path):
    bucket = store.bucket(max_connections=10)
    await bucket.upload_folder("f/", fill(tmp_path, 4, 17 << 20))
    store.widest = 0
    await asyncio.gather(*(bucket.download_folder("f/", tmp_path / name) for name in "ab"))
    assert 4 < store.widest <= 8
    assert (tmp_path / "b/3.bin").read_bytes() == b"\3" * (17 << 20)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [3, 8])
async def test_a_store_that_refuses_past_a_limit_refuses_few(store, tmp_path, limit):
    store.delay, store.limit = 0.02, limit
    assert await store.bucket().upload_folder("f/", fill(tmp_path, 200)) == len(store.objects) == 200
    assert 0 < store.refused < store.total / 10


@pytest.mark.slow
@pytest.mark.parametrize(("options", "opened"), [({}, 14), ({"max_connections": 12}, START)], ids=["room", "no room"])
async def test_a_far_upload_connects_ahead_for_the_parts_that_it_has(server, monkeypatch, options, opened):
    async def far(request):
        await asyncio.sleep(0.2)
        return server.like_a_store(request)

    monkeypatch.setattr(Tuner, "filled", lambda *_: None)
    monkeypatch.setattr("sts_sdk._transfer.upload.put.MIN_PART", 1)
    monkeypatch.setattr("sts_sdk._transfer.upload.sources._MIB", 1)  # for parts of one byte
    server.s3.append(far)
    server.on_s3 = lambda request: HANG if request.method == "PUT" else server.like_a_store(request)
    client = server.client(dialect="minio", **options)
    upload = asyncio.create_task(client.bucket("box").put("k", bytes(14), part_size=1))
    await until(lambda: len(server.requests) == 1 + START and server.connections >= opened)
    await asyncio.sleep(0.3)
    await until(lambda: client.stats().connections_in_use == START)
    assert (server.connections, len(server.requests)) == (opened, 1 + START)
    upload.cancel()
    await until(lambda: upload.done() and not client.stats().connections_in_use)
