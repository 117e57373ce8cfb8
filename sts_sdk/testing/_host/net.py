"""Loopback ports, and a threaded listener that can go down and come back on the same port."""

import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sts_sdk._base.steady import monotonic

HOST = "127.0.0.1"
_TIMEOUT = 5
_RESET = struct.pack("ii", 1, 0)


class Port:
    """Reserves a free port until `close`. The system assigns it to nobody else, but our servers can listen on it."""

    def __init__(self) -> None:
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind((HOST, 0))
        self.number: int = self._holder.getsockname()[1]
        if sys.platform != "linux":  # Only Linux lets a listener share a port with a bound socket.
            self.close()

    def close(self) -> None:
        """Release the port."""
        self._holder.close()


class Listener:
    """Calls `serve` on a thread of its own for each connection."""

    def __init__(self, serve: Callable[[socket.socket], None]) -> None:
        self._serve = serve
        self._port = Port()
        self.port = self._port.number
        self._lock = threading.Lock()
        self._connections: set[socket.socket] = set()
        self._active: tuple[socket.socket, threading.Thread] | None = None

    @property
    def running(self) -> bool:
        return self._active is not None

    def start(self) -> None:
        """Accept connections. Does nothing if it already does."""
        if self._active is None:
            server = socket.create_server((HOST, self.port), backlog=1024)
            server.settimeout(0.2)  # Not every system wakes `accept` when the socket is shut down.
            thread = threading.Thread(target=self._accept, args=(server,), name="sts-sandbox", daemon=True)
            thread.start()
            self._active = server, thread

    def stop(self) -> None:
        """Refuse new connections and close the open ones."""
        if self._active is None:
            return
        (server, thread), self._active = self._active, None
        _shut_down(server)
        server.close()
        thread.join(_TIMEOUT)
        with self._lock:
            for connection in self._connections:
                _shut_down(connection)

    def close(self) -> None:
        """Stop, and release the port."""
        self.stop()
        self._port.close()

    def _accept(self, server: socket.socket) -> None:
        while server.fileno() != -1:
            with suppress(OSError):
                connection, _ = server.accept()
                with self._lock:
                    self._connections.add(connection)
                threading.Thread(target=self._handle, args=(connection,), name="sts-sandbox", daemon=True).start()

    def _handle(self, connection: socket.socket) -> None:
        try:
            # `serve` gets a duplicate: TLS takes over the socket it wraps, and `stop` needs one to shut down.
            with suppress(OSError), connection.dup() as duplicate:
                duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._serve(duplicate)
        finally:
            with self._lock:
                self._connections.discard(connection)
                with suppress(OSError):
                    if connection.getsockopt(socket.SOL_SOCKET, socket.SO_LINGER, len(_RESET)) != _RESET:
                        _shut_down(connection)
                connection.close()


def reset_on_close(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)


def wait_until_listening(server: subprocess.Popen[bytes], port: int, timeout: float = 20) -> bool:
    """Wait until a loopback port accepts connections. False if `server` exits or the time runs out first."""
    deadline = monotonic() + timeout
    while server.poll() is None and monotonic() < deadline:
        with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
            return True
        time.sleep(0.02)
    return False


def relay(client: socket.socket, port: int) -> None:
    """Copy bytes both ways between `client` and a loopback port, until either side closes."""
    with socket.create_connection((HOST, port), timeout=_TIMEOUT) as upstream:
        upstream.settimeout(None)
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=_copy, args=(upstream, client), name="sts-sandbox", daemon=True)
        replies.start()
        _copy(client, upstream)
        replies.join(_TIMEOUT)


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    _shut_down(target)


def _shut_down(connection: socket.socket) -> None:
    # Unlike `close`, this wakes blocked threads and also acts on the copies that forked children hold.
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
