"""What all services of a client share: settings, clock, telemetry, and the state of each event loop."""

import asyncio
import os
from collections.abc import Callable
from typing import Any

from .._base.config import _Config
from .._base.semaphore import User
from .._base.threads import process
from .._http.failures import closed
from .._http.network import Network
from .clock import Clock
from .loop_state import LoopState
from .signing import Login
from .telemetry import Telemetry


class Runtime:
    """Lives as long as a client and all its views."""

    client_for: Callable[[Any], object]  # the view that has a login, by which a bucket is pickled

    def __init__(self, config: _Config):
        self.id = os.urandom(16)
        self.config = config
        self.clock = Clock()
        self.telemetry = Telemetry(config.on_event)
        self.network = Network(config)
        self.closed = False
        self.has_users = False  # until it has a view, a client keeps nothing back for others
        self._states: dict[tuple[int, asyncio.AbstractEventLoop], LoopState] = {}

    def loop_state(self) -> LoopState:
        """The pool and budgets of the running event loop."""
        key = (process.id, asyncio.get_running_loop())
        if (state := self._states.get(key)) is None:
            if self.closed:
                raise closed()
            for other in self.loop_states():
                if other.loop.is_closed():
                    self._states.pop((other.pid, other.loop), None)
            state = self._states[key] = LoopState(self.network)
        return state

    def user_of(self, login: Login | None) -> User:
        """Whose limits the calls of `login` count against. It must have signed in."""
        if not self.has_users or login is None or (signer := login.current(self.clock.now())) is None:
            return None
        return login.user or getattr(signer.credentials, "_user", signer.credentials.access_key)

    def loop_states(self) -> list[LoopState]:
        """This process's loop states. A forked child must not close its parent's: that would break the parent."""
        return [state for state in list(self._states.values()) if state.pid == process.id]

    async def aclose(self) -> None:
        """Close the pools of all loops. A loop that is not running closes its pool when it ends."""
        self.closed = True
        for state in self.loop_states():
            if state.loop is not asyncio.get_running_loop() and state.loop.is_running():
                asyncio.run_coroutine_threadsafe(state.aclose(), state.loop)
        if (own := self._states.get((process.id, asyncio.get_running_loop()))) is not None:
            await own.aclose()
