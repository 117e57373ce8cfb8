"""A throw-away Valkey on loopback, for the tests and benchmarks of the shared cache."""

import signal
from contextlib import ExitStack, closing
from typing import Self

from sts_sdk.errors import Error
from sts_sdk.testing._host.install import find_program
from sts_sdk.testing._host.net import HOST, Port, wait_until_listening
from sts_sdk.testing._host.workspace import Workspace, kill


class Valkey:
    """Use it in a `with` block. It keeps nothing on disk, and dies with this process."""

    def __init__(self, *options: str):
        self._options = options

    def __enter__(self) -> Self:
        self._program = find_program("valkey-server")
        with ExitStack() as stack:
            self._port = stack.enter_context(closing(Port())).number
            self._workspace = stack.enter_context(closing(Workspace()))
            self.url = f"redis://{HOST}:{self._port}/0"
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def start(self) -> None:
        """Start it, empty, on the same port as before."""
        log, options = self._workspace.folder / "log", ["--bind", HOST, "--port", str(self._port), "--save", ""]
        self._process = self._workspace.spawn([self._program, *options, *self._options], {}, log)
        if not wait_until_listening(self._process, self._port):
            raise Error(f"{self._program} did not start:\n{log.read_text()}")

    def kill(self) -> None:
        kill(self._process)

    def freeze(self) -> None:
        """Have it accept connections, and never answer."""
        self._process.send_signal(signal.SIGSTOP)
