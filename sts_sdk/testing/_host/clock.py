"""The time that the servers see."""

import os
import tempfile


def real_time() -> float:
    """Unix time, whatever freezegun or time-machine does to this process: the system itself stamps a new file."""
    with tempfile.TemporaryFile() as file:
        return os.fstat(file.fileno()).st_mtime
