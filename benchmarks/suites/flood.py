"""Bad tokens flood one client on MinIO, while signed-in users make calls and new users sign in."""

import asyncio
import base64
import itertools
import json
import math
import multiprocessing
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from sts_sdk import Client, WebIdentity
from sts_sdk.testing import Sandbox

from ..rig import data
from ..rig.meters import check, memory_mib
from ..rig.servers import MINIO_ENV
from ..rig.tables import figure, table

_BAD_PER_SECOND = 2000
_LARGE_EVERY = 10
_LARGE_BYTES = 60_000
_HANG_UP_SECONDS = 0.1
_USERS = 50  # half of them stay idle, and so are the first that a cache would evict
_CALLS_PER_SECOND = 100
_SIGN_INS_PER_SECOND = 20
_SPARE_IDENTITIES = 10
_PATIENCE_SECONDS = 30
_KEY = "flood"


def _encode(raw):
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


class BadTokens:
    """Unexpired JWTs with the issuer's key id and claims, a new subject each, and a signature of random bytes."""

    def __init__(self, good_token):
        self._header, payload, _ = good_token.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
        del claims["sub"]
        self._signature = _encode(b"\0" + os.urandom(255))
        self._small = self._start(claims)
        self._large = self._start(claims | {"padding": "x" * ((_LARGE_BYTES - len(good_token)) * 3 // 4)})

    @staticmethod
    def _start(claims):
        """All claims but the last, in whole base64 groups, so that the rest can be encoded separately."""
        text = json.dumps(claims)[:-1] + ","
        return _encode((text + " " * (-len(text) % 3)).encode())

    def make(self, number):
        start = self._small if number % _LARGE_EVERY else self._large
        subject = _encode(b'"sub":"stranger%d"}' % number)
        return f"{self._header}.{start}{subject}.{self._signature}"


async def _arrive(group, per_second, seconds, call):
    """Start calls on a schedule, whatever became of earlier ones. Those still unstarted at the end are left out."""
    start, started = time.monotonic(), 0
    while (now := time.monotonic()) < start + seconds:
        # A limited burst, or a loop that has fallen behind would fall further behind at each turn.
        for _ in range(min(int((now - start) * per_second) + 1 - started, per_second // 10)):
            group.create_task(call(started, start + started / per_second))
            started += 1
        await asyncio.sleep(0.002)


class Flood:
    """Runs in a process of its own, without the sandbox's issuer, so that the RSS is the client's."""

    def __init__(self, url, role_arn, seconds, user_tokens, new_tokens, options):
        self.options = options
        self.url, self.role_arn, self.seconds = url, role_arn, seconds
        self.user_tokens, self.new_tokens = user_tokens, new_tokens
        self.bad, self.calls, self.sign_ins, self.waits = Counter(), Counter(), Counter(), []

    def _view(self, token):
        return self._client.with_identity(WebIdentity(token, role_arn=self.role_arn))

    async def _attempt(self, outcomes, awaitable, seconds):
        limit = asyncio.timeout(seconds)
        try:
            async with limit:
                await awaitable
            outcome = "succeeded"
        except Exception as error:
            outcome = "hung up" if limit.expired() else type(error).__name__
        outcomes[outcome] += 1
        return outcome == "succeeded"

    async def _stranger(self, number, due):
        async def sign_in():
            await self._view(self._bad_tokens.make(number)).credentials()

        await self._attempt(self.bad, sign_in(), _HANG_UP_SECONDS)

    async def _read(self, token):
        check((await self._view(token).bucket(data.BUCKET).get(_KEY)).data == data.SMALL, "the object's bytes")

    async def _user(self, number, due):
        await self._attempt(self.calls, self._read(self.user_tokens[number % (_USERS // 2)]), _PATIENCE_SECONDS)

    async def _newcomer(self, number, due):
        succeeded = await self._attempt(
            self.sign_ins, self._view(self.new_tokens[number]).credentials(), _PATIENCE_SECONDS
        )
        self.waits.append(time.monotonic() - due if succeeded else math.inf)

    async def _access_keys(self):
        return [(await self._view(token).credentials()).access_key for token in self.user_tokens]

    async def _run(self):
        self._bad_tokens = BadTokens(self.user_tokens[0])
        self.max_identities = _USERS + len(self.new_tokens) + _SPARE_IDENTITIES
        async with Client(self.url, max_identities=self.max_identities, **self.options) as self._client:
            keys = await self._access_keys()
            await (await self._view(self.user_tokens[0]).create_bucket(data.BUCKET, exist_ok=True)).put(
                _KEY, data.SMALL
            )
            before, requests = memory_mib(), self._client.stats().requests
            async with asyncio.TaskGroup() as group:
                for rate, call in (
                    (_BAD_PER_SECOND, self._stranger),
                    (_CALLS_PER_SECOND, self._user),
                    (_SIGN_INS_PER_SECOND, self._newcomer),
                ):
                    group.create_task(_arrive(group, rate, self.seconds, call))
            self.requests = self._client.stats().requests - requests
            self.bad_exchanges = self._client.stats().exchanges - _USERS - self.sign_ins.total()
            # An evicted user needs another exchange, which gives another access key.
            self.evicted = sum(old != new for old, new in zip(keys, await self._access_keys(), strict=True))
            self.growth = memory_mib("VmHWM") - before

    def measure(self):
        asyncio.run(self._run())
        self.p99 = sorted(self.waits)[math.ceil(len(self.waits) * 0.99) - 1]
        self._client = None  # it holds state that the parent process has no use for
        return self

    def rows(self):
        failed = self.calls.total() - self.calls["succeeded"]
        p99, rate = self.p99, self.bad.total() / self.seconds
        outcomes = {"Bad tokens": self.bad, "Signed-in users' calls": self.calls, "New users": self.sign_ins}
        return [
            ["Signed-in users' calls that fail", f"{failed:,} of {self.calls.total():,}"],
            ["Cached users who are evicted", f"{self.evicted} of {_USERS}"],
            ["A new good user signs in, p99", "fails" if p99 == math.inf else f"{figure(p99)} s"],
            ["Growth of RSS, at its peak", f"{figure(self.growth)} MiB"],
            ["Bad tokens a second", f"{rate:,.0f}"],
            *itertools.chain.from_iterable(
                [[f"{who}: {outcome}", f"{count:,}"] for outcome, count in counts.most_common()]
                for who, counts in outcomes.items()
            ),
            ["Requests sent, to STS and S3", f"{self.requests:,}"],
            ["max_identities", f"{self.max_identities:,}"],
        ]


def run(sandbox, seconds, **options):
    """`options` go to the `Client`."""
    count = _USERS + seconds * _SIGN_INS_PER_SECOND
    tokens = [sandbox.token(f"user{number}", ttl=3600 + 2 * seconds) for number in range(count)]
    flood = Flood(sandbox.endpoint, sandbox.role_arn, seconds, tokens[:_USERS], tokens[_USERS:], options)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(flood.measure).result()


def main(seconds):
    with Sandbox(server_env=MINIO_ENV) as sandbox:
        rows = run(sandbox, seconds).rows()
    large = f"1 in {_LARGE_EVERY} of {_LARGE_BYTES // 1000} kB"
    title = f"Flood of {seconds} s: distinct bad tokens, {large}, whose callers hang up after {_HANG_UP_SECONDS:g} s"
    return table(title, ["What", "Measured"], rows)
