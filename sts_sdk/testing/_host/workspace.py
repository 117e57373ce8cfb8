"""A temporary folder and the server processes that run in it. Neither outlives this process."""

import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sts_sdk.errors import Error

_WATCHDOG = Path(__file__).with_name("watchdog.py")
_TIMEOUT = 30


class Workspace:
    """Servers join the process group of a watchdog, which cleans up if `close` never runs."""

    def __init__(self) -> None:
        self._servers: list[subprocess.Popen[bytes]] = []
        self._outside_files: list[Path] = []
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", _WATCHDOG, str(os.getpid()), tempfile.gettempdir()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            self.folder = self._read_folder()
        except BaseException:
            self._watchdog.communicate(timeout=_TIMEOUT)
            raise

    def _read_folder(self) -> Path:
        assert self._watchdog.stdout is not None
        poller = select.poll()
        poller.register(self._watchdog.stdout, select.POLLIN)
        line = self._watchdog.stdout.readline() if poller.poll(_TIMEOUT * 1000) else b""
        if not line:
            raise Error(
                f"The sandbox could not make its folder in {tempfile.gettempdir()}. "
                "Set TMPDIR to a folder that can be written to."
            )
        return Path(os.fsdecode(line[:-1]))

    def remove_on_close(self, path: Path) -> None:
        """Also remove this file, which a server makes outside the folder."""
        assert self._watchdog.stdin is not None
        self._outside_files.append(path)
        os.write(self._watchdog.stdin.fileno(), bytes(path) + b"\n")

    def spawn(self, command: Sequence[str | Path], env: Mapping[str, str], log: Path) -> subprocess.Popen[bytes]:
        """Start a server that appends its output to `log`."""
        # Nothing else is inherited, so the user's store, proxy and dot-file settings cannot reach the server.
        base = {"PATH": os.environ.get("PATH", os.defpath), "HOME": self.folder, "TMPDIR": self.folder}
        with log.open("ab") as output:
            try:
                server = subprocess.Popen(
                    command,
                    env={name: str(value) for name, value in {**base, **env}.items()},
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=self._watchdog.pid,
                )
            except OSError as error:
                raise Error(
                    f"Could not run {command[0]}: {error.strerror}. Check that it is built for this platform."
                ) from None
        self._servers = [*(each for each in self._servers if each.poll() is None), server]
        return server

    def close(self) -> None:
        """Kill the servers and remove the folder."""
        for server in self._servers:
            kill(server)
        for path in self._outside_files:
            with suppress(OSError):
                path.unlink()
        shutil.rmtree(self.folder, ignore_errors=True)
        # The watchdog goes last, so that it finishes the job if the lines above are interrupted.
        with suppress(ProcessLookupError):
            os.killpg(self._watchdog.pid, signal.SIGKILL)
        self._watchdog.communicate(timeout=_TIMEOUT)


def kill(server: subprocess.Popen[bytes]) -> None:
    """Kill a server at once, even a paused one."""
    server.kill()
    server.wait(_TIMEOUT)
