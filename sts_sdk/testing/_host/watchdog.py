"""Run as a script: makes a folder, and when its parent dies, kills its process group and removes the folder.

Only a separate process can clean up after the parent gets SIGKILL.
Each line on stdin names one more file to remove.
"""

import os
import select
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress


def main(parent: int, base: str) -> None:
    """Print the folder's path, wait for `parent` to exit, and clean up."""
    # Signals sent to a whole job must not end the watchdog before it has done its work.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    folder = tempfile.mkdtemp(prefix="sts-sandbox-", dir=base)
    outside_files = b""
    try:
        os.write(1, os.fsencode(folder) + b"\n")
        # The pipe closes at once, unless a forked child of the parent holds it: so watch the parent too.
        while True:
            if select.select([0], [], [], 0.25)[0]:
                if not (data := os.read(0, 4096)):
                    break
                outside_files += data
            elif os.getppid() != parent:
                break
    finally:
        _clean_up(folder, outside_files.splitlines())


def _clean_up(folder: str, outside_files: list[bytes]) -> None:
    group = os.getpid()
    if os.fork():
        os.wait()
        return
    os.setsid()  # A group's leader cannot leave it, but its child can.
    os.killpg(group, signal.SIGKILL)
    for _ in range(20):  # A dying server may still finish a write.
        time.sleep(0.05)
        for path in outside_files:
            with suppress(OSError):
                os.unlink(path)
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            break


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
