"""The pytest hooks that keep one test's changes to the sandbox from the next. They exist only while a sandbox does."""

import gc
import inspect
import re
import sys
import warnings
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import pytest

from sts_sdk.errors import Error

from .._cluster import reset
from .._cluster.store import Contents
from .._sandbox import Sandbox

_NEVER_AWAITED = r"coroutine '(?:Bucket|Client)\.([a-z]\w*)' was never awaited"  # Python's own warning
_ASYNC_FIXTURES = {"sts_bucket", "sts_client", "sts_user"}
_ADVICE = (
    "sts_bucket, sts_client and sts_user are async. In a plain test, use sts_blocking_bucket, sts_blocking_client "
    "or sts_sandbox.blocking_client(subject). Or make the test async, and await each call."
)
_FROZEN = (
    "Is the clock frozen, as by freezegun or time-machine? The store is real, and refuses a request that is signed "
    "over 15 minutes from the real time. Freeze at the present time, or call the store outside the freeze."
)


class Isolation:
    """What a fixture of a wider scope sets up becomes the state that each test's end returns to."""

    def __init__(self, sandbox: Sandbox, resets: bool) -> None:
        self._sandbox, self._cluster, self._resets = sandbox, sandbox._cluster, resets
        self.keep_all()

    def keep_all(self) -> None:
        """Make the present state the one to return to."""
        self._wanted = reset.conditions(self._cluster)
        self._kept = self._contents()  # None: unknown, so whatever is next found stays.

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: "pytest.FixtureDef[Any]", request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        """Adopt the changes of a wider fixture, whenever it is first set up. They end with it."""
        if request.scope == "function" or not self._is_running():
            return (yield)
        earlier: reset.Conditions = {}
        made: set[tuple[str, str]] = set()

        def end() -> None:
            self._wanted |= earlier
            self._restore()
            ends_with_sandbox = request.scope == "session" and not hasattr(request, "param")
            if made and self._kept is not None and not ends_with_sandbox:
                self._kept = {item: value for item, value in self._kept.items() if item not in made}
                self._reset()

        fixturedef.addfinalizer(end)  # Added first, so it runs after the fixture's own teardown.
        conditions, before = reset.conditions(self._cluster), self._contents()
        try:
            return (yield)
        finally:
            for name, value in reset.conditions(self._cluster).items():
                if value != conditions[name]:
                    earlier[name], self._wanted[name] = self._wanted[name], value
            after = self._contents()
            if self._kept is None or before is None or after is None:
                self._kept = after
            else:
                made.update(after.keys() - before.keys() - self._kept.keys())
                self._kept |= reset.changes(before, after)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Fail a plain test that calls the async client and never awaits the call."""
        is_plain = isinstance(item, pytest.Function) and not inspect.iscoroutinefunction(item.function)
        if not is_plain or _ASYNC_FIXTURES.isdisjoint(getattr(item, "fixturenames", ())):
            return (yield)
        # An earlier test's failure can hold a call that it dropped, and this test must not get the blame.
        for name in ("last_exc", "last_type", "last_value", "last_traceback"):
            vars(sys).pop(name, None)
        gc.collect()
        dropped: list[str] = []
        show = warnings.showwarning

        # Recording all warnings instead would hide the others from pytest's summary and from `recwarn`.
        def note(message: Warning | str, *details: Any, **more: Any) -> None:
            if found := re.match(_NEVER_AWAITED, str(message)):
                dropped.append(found[1])
            else:
                show(message, *details, **more)

        with warnings.catch_warnings():
            warnings.filterwarnings("always", _NEVER_AWAITED, RuntimeWarning)
            warnings.showwarning = note
            try:
                yield
            except (Exception, pytest.fail.Exception) as error:
                if dropped or any(sign in str(error) for sign in ("coroutine", "'Listing' object", "context manager")):
                    error.add_note(_ADVICE)
                raise
        if dropped:
            pytest.fail(f"{dropped[0]}() was never awaited, so it did nothing. {_ADVICE}", pytrace=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        """The store shares this machine's clock, so only a frozen one can differ from it."""
        if call.excinfo and "RequestTimeTooSkewed" in call.excinfo.exconly():
            call.excinfo.value.add_note(_FROZEN)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        """End faults and outages before fixtures clean up, and again after, with the reset."""
        if (proxy := self._cluster.proxy) and proxy.faults:
            proxy.faults.clear()
        with suppress(Error):  # Fixtures must still be torn down. The second try reports it.
            self._restore()
        try:
            return (yield)
        finally:
            self._restore()
            self._reset()

    def _is_running(self) -> bool:
        return self._sandbox._started is not None

    def _restore(self) -> None:
        if self._is_running():
            reset.restore(self._cluster, self._wanted)

    def _can_reset(self) -> bool:
        return self._resets and self._is_running() and self._cluster.can_answer

    def _contents(self) -> Contents | None:
        return self._cluster.contents() if self._can_reset() else None

    def _reset(self) -> None:
        if self._kept is None:
            self._kept = self._contents()
        elif self._can_reset():
            try:
                self._kept = reset.remove_all_but(self._cluster, self._kept)
            except Error:
                self._kept = None  # Reported once, not after every later test.
                raise
