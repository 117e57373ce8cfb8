import atexit
import functools
import gc
import os
import shutil
import signal
import tempfile
import time

import botocore.session
import pytest
from hypothesis import is_hypothesis_test, settings

from sts_sdk._core import retry
from tests.support.scripted import Scripted

OTHER_STORES = ("seaweedfs", "ceph", "rclone")
REPEATS = ("minio+httpx", "minio_nginx", "minio_cache")

settings.register_profile("full", derandomize=True, deadline=None, database=None, max_examples=150)
settings.register_profile("quick", settings.get_profile("full"), max_examples=20)
settings.load_profile("full")

# A shell starts background jobs with SIGINT ignored. Children would inherit that, and the Ctrl-C tests would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # likewise under nohup

# Tests see neither the developer's AWS account, logins and CI job, nor their proxy.
_OUTSIDE = ("AWS_", "ACTIONS_ID_TOKEN_", "GITHUB_ACTIONS", "GITLAB_CI", "STS_SDK_GITHUB_", "STS_SDK_LOGIN_")
for name in [name for name in os.environ if name.startswith(_OUTSIDE) or name.lower().endswith("_proxy")]:
    del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
os.environ["BOTO_CONFIG"] = os.devnull
os.environ["XDG_CONFIG_HOME"] = tempfile.mkdtemp(prefix="no-logins-")
atexit.register(shutil.rmtree, os.environ["XDG_CONFIG_HOME"], ignore_errors=True)

# Nor do they leave records of syncs in the developer's cache.
os.environ["STS_SDK_SYNC_CACHE"] = tempfile.mkdtemp(prefix="sync-records-")
atexit.register(shutil.rmtree, os.environ["STS_SDK_SYNC_CACHE"], ignore_errors=True)

# Each boto3 session would parse S3's model again, which takes longer than most tests.
botocore.session.create_loader = functools.cache(botocore.session.create_loader)


def parameter(item, name):
    return item.callspec.params.get(name) if hasattr(item, "callspec") else None


def pytest_itemcollected(item):
    """Keep the tests that share a server on one worker, so that it starts once, and mark the slow kinds of test."""
    scopes = {name: found[-1].scope for name, found in item._fixtureinfo.name2fixturedefs.items()}
    shared = [*(name for name in scopes if scopes[name] == "session"), parameter(item, "setup")]
    if not (waits := item.get_closest_marker("waits")):  # with that mark, `store` names a sandbox of the test's own
        shared.append(parameter(item, "store"))
    if server := next((name for name in (*OTHER_STORES, "minio_tls", "sts_sandbox") if name in shared), None):
        item.add_marker(pytest.mark.xdist_group(server))
    elif "module" in scopes.values():
        item.add_marker(pytest.mark.xdist_group(item.path.stem))
    elif is_hypothesis_test(item.function):  # the first in a process parses the whole source, for its constants
        item.add_marker(pytest.mark.xdist_group("hypothesis"))
    if waits or any(name in shared for name in (*OTHER_STORES, *REPEATS, "minio_tls")):
        item.add_marker(pytest.mark.slow)


def is_needless_repeat(item):
    """Whether it runs a test over httpx or through nginx that has not asked for that."""
    setup = parameter(item, "setup")
    if setup not in REPEATS or any("setup" in mark.args[0] for mark in item.iter_markers("parametrize")):
        return False
    if setup == "minio+httpx":
        return not (item.get_closest_marker("proxied") or item.get_closest_marker("over_httpx"))
    marks = [*getattr(item.function, "pytestmark", []), *item.callspec.marks]
    is_slow_in_itself = any(mark.name == "slow" for mark in marks)
    return is_slow_in_itself or not item.get_closest_marker("proxied")


def rough_seconds(item):
    """How long a worker is kept by this test, or by the group that comes with it."""
    waits = sum(mark.args[0] for mark in item.iter_markers("waits"))
    if group := item.get_closest_marker("xdist_group"):
        return 90 if group.args[0] in OTHER_STORES else max(waits, 15)
    return waits if waits > 20 else 0  # Short waits stay among the busy tests, or all workers would idle at once.


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if not is_needless_repeat(item)]
    if hasattr(config, "workerinput"):  # The longest go first, so that no core idles at the end.
        items.sort(key=rough_seconds, reverse=True)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector from walking all the modules and tests, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_setup(item):
    for mark in item.iter_markers("differs"):
        if mark.kwargs.get("raises") in (None, Exception, BaseException):
            pytest.fail("`differs` needs raises=, with the exact exception that the test raises on that store.")


@pytest.fixture
async def server(request):
    async with Scripted(tls=getattr(request, "param", None) == "tls") as scripted:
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
