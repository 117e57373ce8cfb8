import os
import signal
import time

import pytest
from hypothesis import settings

from sts_sdk._core import retry
from tests.support.scripted import Scripted

PROXIED = ("minio_nginx", "minio_cache")

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("quick")

# A shell starts background jobs with SIGINT ignored. Children would inherit that, and the Ctrl-C tests would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests see neither the developer's AWS account nor their proxy.
for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
    del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)


def pytest_itemcollected(item):
    """Mark as slow the tests on stores other than MinIO, and the repeats of its tests over httpx and through nginx."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    used = {*item.fixturenames, parameters.get("setup"), parameters.get("store")}
    if used & {"seaweedfs", "ceph", "rclone", "minio+httpx", *PROXIED}:
        item.add_marker(pytest.mark.slow)


def pytest_collection_modifyitems(items):
    """Repeat through nginx only the tests marked `proxied`, and not those that are slow in themselves."""

    def is_wanted(item):
        if not hasattr(item, "callspec") or item.callspec.params.get("setup") not in PROXIED:
            return True
        own_marks = [mark.name for mark in getattr(item.function, "pytestmark", [])]
        return item.get_closest_marker("proxied") and "slow" not in own_marks

    items[:] = filter(is_wanted, items)


def pytest_runtest_setup(item):
    for mark in item.iter_markers("differs"):
        if mark.kwargs.get("raises") in (None, Exception, BaseException):
            pytest.fail("`differs` needs raises=, with the exact exception that the test raises on that store.")


@pytest.fixture
async def server():
    async with Scripted() as scripted:
        yield scripted


@pytest.fixture
def quick_retries(monkeypatch):
    """For tests that count attempts and do not care about the waits between them."""
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.002)


@pytest.fixture
def travel(monkeypatch):
    """An injected clock: `travel(seconds)` moves this process's wall time, scripted servers included."""
    real, shift = time.time, [0.0]
    monkeypatch.setattr(time, "time", lambda: real() + shift[0])
    return lambda seconds: shift.__setitem__(0, shift[0] + seconds)
