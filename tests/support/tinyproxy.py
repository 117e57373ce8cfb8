"""A real forward proxy on loopback: plain forwarding, and CONNECT to any port."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import programs


@dataclass(frozen=True)
class Proxy:
    url: str
    log: Path

    def requests(self) -> list[str]:
        """The request lines so far, such as `CONNECT 127.0.0.1:9000 HTTP/1.1`."""
        return re.findall(r"Request \(file descriptor \d+\): (.*)", self.log.read_text(errors="replace"))


@contextmanager
def tinyproxy() -> Iterator[Proxy]:
    program = programs.find("tinyproxy")
    with programs.daemon() as server:
        config = server.folder / "tinyproxy.conf"
        config.write_text(
            f"Listen 127.0.0.1\nPort {server.port}\nAllow 127.0.0.1\nMaxClients 256\nTimeout 60\nLogLevel Connect\n"
        )
        server.start(program, "-d", "-c", config)  # In the foreground it logs to its output.
        yield Proxy(f"http://127.0.0.1:{server.port}", server.log)
