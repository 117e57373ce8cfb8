"""Random mixes of calls, stalls, faults, cancellations and closing on a small pool: all end, and nothing is left.

The runs are the same each time. For more, with new seeds and with shrinking: STS_SDK_STATEFUL_RUNS=1000 pytest <file>
"""

import asyncio
import contextlib
import os
import tempfile
import threading
from collections import deque
from pathlib import Path

import httpx
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from sts_sdk import Error, WebIdentity
from tests.support.calls import KINDS, MIB, PART, Call
from tests.support.memory_store import FAULTS, MemoryStore

LONG_RUNS = int(os.environ.get("STS_SDK_STATEFUL_RUNS", 0))
QUICK_RUNS = 25
MAX_CALLS = 12

# Seconds. NEVER is longer than the test waits, so a deadlock cannot end in a timeout and pass.
SHORT_TIMEOUT, PROMPTLY, EVENTUALLY, NEVER = 1, 6, 30, 600
POLL = 0.005


def descriptors():
    return len(os.listdir("/dev/fd"))


async def expect_none(find, what, seconds=EVENTUALLY):
    """Wait until `find()` gives nothing. Counting polls, not time, gives a busy machine longer."""
    for _ in range(int(seconds / POLL)):
        if not find():
            return
        await asyncio.sleep(POLL)
    raise AssertionError(f"{what}: {find()}")


def unfinished(calls):
    return [call for call in calls if not call.task.done()]


class Run:
    """One client and its store. Each public method is a step that a test may take."""

    def __init__(self, connections, memory, timeout=NEVER, over_httpx=False):
        self.connections, self.memory, self.timeout = connections, memory, timeout
        self.http = httpx.AsyncClient(verify=False) if over_httpx else None  # loading the CAs is slow
        self.calls, self.loop_errors = [], []

    async def __aenter__(self):
        asyncio.get_running_loop().set_exception_handler(lambda _, context: self.loop_errors.append(context))
        self.descriptors, self.tasks = descriptors(), asyncio.all_tasks()
        self.exits = contextlib.AsyncExitStack()
        self.root = Path(self.exits.enter_context(tempfile.TemporaryDirectory()))
        self.store = await self.exits.enter_async_context(MemoryStore())
        self.client = self.store.client(
            WebIdentity("good"),
            max_connections=self.connections,
            max_exchanges=self.connections,
            transfer_memory=self.memory,
            timeout=self.timeout,
            connect_timeout=NEVER,
            pool_timeout=NEVER,
            http_client=self.http,
        )
        return self

    async def __aexit__(self, *_):
        for call in self.calls:
            call.resume()
            call.task.cancel()
        self.store.reset_silenced()
        await self.exits.aclose()
        if self.http:
            await self.http.aclose()

    async def start(self, kind, size, pace="quick", pause_at=0, fault=None, fault_at=0, copies=1):
        for _ in range(copies):
            # An open listen() keeps its connection, so one connection must stay for the other calls.
            listeners = sum(call.kind == "listen" and call.pace == "stalled" for call in unfinished(self.calls))
            if kind == "listen" and listeners == self.connections - 1:
                pace = "slow"
            options = {"kind": kind, "size": size, "pace": pace, "pause_at": pause_at}
            self.calls.append(call := Call(len(self.calls), self.client, self.store, self.root, **options))
            self.store.faults[call.name] = deque([None] * fault_at + [fault])
            may_time_out = kind.endswith("callable") and self.timeout == SHORT_TIMEOUT
            call.may_fail = fault not in (None, "slow") or may_time_out

    async def advance(self, turns):
        for _ in range(turns):
            await asyncio.sleep(0 if turns < 20 else 0.001)

    async def settle(self):
        """Every call ends or reaches its own stall, whatever the others are stalled in."""

        def stuck():
            if self.timeout == NEVER:
                self.store.reset_silenced()
            return [call for call in unfinished(self.calls) if not call.is_stalled]

        await expect_none(stuck, "calls are stuck")
        self._check_outcomes()

    async def cancel(self, calls, twice=False):
        calls = unfinished(calls)
        for _ in range(1 + twice):
            for call in calls:
                call.was_cancelled = True
                call.task.cancel()
            await asyncio.sleep(0)
        await expect_none(lambda: unfinished(calls), "cancelled calls go on", PROMPTLY)
        assert not [call for call in calls if not call.task.cancelled() and not call.task.exception()]

    async def resume(self, calls):
        for call in calls:
            call.resume()

    async def reset_connections(self):
        for call in unfinished(self.calls):
            call.may_fail = True
        self.store.reset_connections()

    async def forget_idle_connections(self):
        await self.settle()
        if not self.client.stats().connections_in_use:
            self.store.forget_connections()

    async def finish(self, ending):
        """End the calls by "resume", "cancel" or "close", or by "cancel now" or "close now" with no settling first."""
        if not ending.endswith("now"):
            await self.settle()
            await self.advance(50)  # a stalled transfer may still have parts in flight
        if not ending.startswith("close"):
            await (self.resume if ending == "resume" else self.cancel)(self.calls)
            await self.settle()
            await self._check_all_is_back()
        await self._close()
        await self._check_nothing_is_left()

    def _check_outcomes(self):
        for call in self.calls:
            if not call.task.done() or (call.task.cancelled() and call.was_cancelled):
                continue
            assert not call.task.cancelled(), f"{call} raised CancelledError, and nobody cancelled it"
            if (error := call.task.exception()) and not (call.may_fail and isinstance(error, Error)):
                raise AssertionError(f"{call} failed with {error!r}") from error

    def _busy(self):
        stats = self.client.stats()
        return stats if stats.connections_in_use or stats.requests_waiting or stats.exchanges_in_flight else None

    def _open_uploads(self):
        return [upload.key for upload in self.store.uploads.values() if not upload.id_may_be_lost]

    async def _check_all_is_back(self):
        """Use every connection at once, and then all the memory."""
        self.store.faults.clear()
        self.store.reset_silenced()
        await self.resume(self.calls)  # an exchange outlives its cancelled caller
        await expect_none(self._open_uploads, "uploads were not aborted")
        await expect_none(self._busy, "the client is still busy")
        everyone, as_usual = asyncio.Barrier(self.connections), self.store.on_s3

        async def answer_together(request):
            if request.path != "/box/together":  # a cancelled call's request can still arrive
                return await as_usual(request)
            await everyone.wait()
            return self.store.like_a_store(request)

        async def use_everything():
            bucket = self.client.bucket("box")
            self.store.on_s3 = answer_together
            await asyncio.gather(*[bucket.stat("together") for _ in range(self.connections)])
            await bucket.put("large", bytearray(self.memory), part_size=max(PART, self.memory), checksum="none")

        probe = asyncio.create_task(use_everything())
        await expect_none(lambda: not probe.done(), "a connection or some memory is not back")
        await probe

    async def _close(self):
        for call in unfinished(self.calls):
            call.may_fail = True
        closing = asyncio.create_task(self.client.aclose())

        def open_calls():
            # A stalled consumer is in no call of the client, so nothing can end it.
            return [call for call in unfinished(self.calls) if not (call.is_stalled and call.stalled_in == "consumer")]

        def still_closing():
            self.store.reset_silenced()  # closing rightly waits for a creation or an abort
            return not closing.done()

        await expect_none(open_calls, "calls outlive aclose()", PROMPTLY)
        await expect_none(still_closing, "aclose() does not return", PROMPTLY)
        await closing
        assert not self._open_uploads()
        await self.resume(self.calls)
        await expect_none(lambda: unfinished(self.calls), "consumers outlive aclose()", PROMPTLY)
        self._check_outcomes()

    async def _check_nothing_is_left(self):
        await expect_none(self._busy, "the closed client is still busy")
        if self.http:
            await self.http.aclose()
        await expect_none(lambda: self.store.open, "connections are still open")
        assert not self._open_uploads()
        assert not list(self.root.rglob("*.part"))
        await expect_none(lambda: asyncio.all_tasks() - self.tasks - {asyncio.current_task()}, "tasks are left")
        await self.exits.aclose()
        await expect_none(lambda: max(0, descriptors() - self.descriptors), "descriptors are left")
        assert not self.loop_errors


@contextlib.contextmanager
def running(run):
    """Gives a function that takes one step of `run`, on a loop of its own. No thread may outlive the loop."""
    threads = set(threading.enumerate())
    with asyncio.Runner() as runner:
        runner.run(run.__aenter__())
        try:
            yield runner.run
        finally:
            runner.run(run.__aexit__())
    for thread in set(threading.enumerate()) - threads:
        thread.join(EVENTUALLY)
        assert not thread.is_alive()


calls = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(list(KINDS)),
        "size": st.sampled_from([6 * MIB, 1000, 11 * MIB, MIB, 0]),
        "pace": st.sampled_from(["quick", "stalled", "slow", "stalled"]),
        "pause_at": st.sampled_from([0, 0.3, 0.95]),
        "fault": st.none() | st.sampled_from(FAULTS),
        "fault_at": st.integers(0, 4),
        "copies": st.integers(1, 4),
    }
)
turns = st.integers(0, 50)
positions = st.integers(0, MAX_CALLS)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.exits, self.ending = contextlib.ExitStack(), None

    def take(self, step):
        ending, self.ending = self.ending, None  # after a failed step, the final checks would hide its error
        self.step(step)
        self.ending = ending

    def pick(self, position):
        open_calls = unfinished(self.run.calls)
        return [open_calls[position % len(open_calls)]] if open_calls else []

    @initialize(
        connections=st.integers(1, 4),
        memory=st.sampled_from([MIB, PART, 12 * MIB]),
        # Over httpx, a silent upload is given many timeouts, which would make the runs long.
        options=st.sampled_from([{}, {"timeout": SHORT_TIMEOUT}, {"over_httpx": True}]),
        first=st.lists(calls, min_size=1, max_size=3),
        ending=st.sampled_from(["resume", "cancel", "close", "cancel now", "close now"]),
    )
    def open(self, connections, memory, options, first, ending):
        self.run = Run(connections, memory, **options)
        self.step, self.ending = self.exits.enter_context(running(self.run)), ending
        for call in first:
            self.take(self.run.start(**call))

    @precondition(lambda self: len(self.run.calls) < MAX_CALLS)
    @rule(call=calls, after=turns)
    def start(self, call, after):
        self.take(self.run.advance(after))
        self.take(self.run.start(**call))

    @rule(position=positions, twice=st.booleans(), after=turns)
    def cancel(self, position, twice, after):
        self.take(self.run.advance(after))
        self.take(self.run.cancel(self.pick(position), twice))

    @rule(position=positions)
    def resume(self, position):
        self.take(self.run.resume(self.pick(position)))

    @rule()
    def settle(self):
        self.take(self.run.settle())

    @rule(after=turns, silently=st.booleans())
    def kill_connections(self, after, silently):
        self.take(self.run.advance(after))
        can_notice = self.run.timeout == SHORT_TIMEOUT
        self.take(self.run.forget_idle_connections() if silently and can_notice else self.run.reset_connections())

    def teardown(self):
        with self.exits:
            if self.ending:
                self.step(self.run.finish(self.ending))


@pytest.mark.slow
@pytest.mark.timeout(0 if LONG_RUNS else 600)
@pytest.mark.usefixtures("quick_retries")
@pytest.mark.xdist_group("hypothesis")
def test_every_call_ends_and_nothing_is_left():
    options = settings(
        max_examples=LONG_RUNS or QUICK_RUNS,
        stateful_step_count=8,
        derandomize=not LONG_RUNS,
        phases=[Phase.generate, Phase.shrink] if LONG_RUNS else [Phase.generate],  # each try of a hang takes long
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "listen"])
def test_a_stalled_call_holds_up_neither_another_call_nor_closing(kind):
    """The smallest mix, for each kind of call, since random runs may miss one."""
    with running(run := Run(connections=1, memory=PART)) as step:
        step(run.start(kind, 6 * MIB, "stalled"))
        step(run.settle())
        step(run.start("put_file", 6 * MIB))
        step(run.finish("close"))


def test_an_upload_is_cancelled_while_the_pool_is_full():
    with running(run := Run(connections=1, memory=PART)) as step:
        step(run.start("get", 1000, fault="silent"))
        step(expect_none(lambda: not run.store.silenced, "the request did not arrive"))
        step(run.start("put_bytes", 6 * MIB))
        step(expect_none(lambda: not run.client.stats().requests_waiting, "the upload did not queue"))
        step(run.cancel(run.calls[1:]))
        step(run.finish("resume"))


@pytest.mark.slow
def test_closing_ends_an_upload_whose_abort_gets_no_answer():
    with running(run := Run(connections=1, memory=PART)) as step:
        step(run.start("put_bytes", 6 * MIB, fault="silent", fault_at=1))
        run.store.faults["call0"].append("silent")
        step(expect_none(lambda: not run.store.silenced, "the part did not arrive"))
        step(run.finish("close now"))


@pytest.mark.parametrize("over_httpx", [False, True])
def test_a_body_that_has_all_arrived_survives_the_loss_of_its_connection(over_httpx):
    with running(run := Run(connections=1, memory=PART, over_httpx=over_httpx)) as step:
        step(run.start("get_verified", 1000))
        step(run.finish("resume"))
