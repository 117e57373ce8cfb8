"""A sandbox starts or says why not, and leaves nothing behind however it ends."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from sts_sdk.errors import Error, InvalidArgument
from sts_sdk.testing import Sandbox
from sts_sdk.testing._host import install
from tests.support.by_hand import LIST_ONLY, eventually, exchange, listens, round_trip, s3_from

pytestmark = pytest.mark.slow


@pytest.fixture
def temp(tmp_path, monkeypatch):
    """The folder in which this test's sandboxes make their own."""
    folder = tmp_path / "temp"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


async def test_role_policy_holds_and_the_users_settings_stay_out(monkeypatch, temp):
    monkeypatch.setenv("MINIO_SITE_REGION", "elsewhere")
    with socket.socket() as dead_proxy, monkeypatch.context() as patch:
        dead_proxy.bind(("127.0.0.1", 0))
        patch.setenv("HTTP_PROXY", f"http://127.0.0.1:{dead_proxy.getsockname()[1]}")
        async with Sandbox(role_policy=LIST_ONLY) as sandbox:
            patch.undo()
            endpoint = sandbox.start().endpoint
            with pytest.raises(ClientError, match="AccessDenied"):
                round_trip(s3_from(sandbox, exchange(sandbox, sandbox.token("a"))))
    sandbox.close()
    assert not listens(endpoint) and not list(temp.iterdir())
    assert "MinIO" in sandbox.logs()


async def test_a_cancelled_start_leaves_nothing(temp):
    task = asyncio.create_task(Sandbox().__aenter__())
    assert await asyncio.to_thread(eventually, lambda: list(temp.glob("*/*.log")))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not list(temp.iterdir())


HOLDER = """
import os, sys, time
from sts_sdk.testing import Sandbox
with Sandbox() as sandbox:
    if (child := os.fork()) == 0:
        sys.exit()  # Unwinds the `with` block.
    os.waitpid(child, 0)
    if os.fork() == 0:
        sys.stdin.read()  # Outlives its parent, and holds every pipe open.
        os._exit(0)
    print(sandbox.endpoint, flush=True)
    time.sleep(60)
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL", "SIGINT while starting"])
def test_nothing_outlives_the_process(name, temp):
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler){HOLDER}"
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as holder:
        endpoint = None
        if "starting" in name:
            assert eventually(lambda: list(temp.glob("*/*.log")))
        else:
            endpoint = holder.stdout.readline().strip()
            assert listens(endpoint)
        holder.send_signal(signal.Signals[name.split()[0]])
        holder.wait(20)
        assert eventually(lambda: not list(temp.iterdir()))
        assert endpoint is None or eventually(lambda: not listens(endpoint))  # a kill takes a moment


def test_a_failed_start_quotes_the_server_and_a_lost_port_is_retried(tmp_path, temp):
    program, runs = tmp_path / "minio", tmp_path / "runs"
    program.write_text(f"#!/bin/sh\necho >> {runs}\necho $MINIO_ROOT_PASSWORD: address already in use\nexit 3")
    program.chmod(0o755)
    with pytest.raises(Error, match=r"(?s)exited with code 3.*\*\*\*: address already in use"):
        Sandbox(binary=program).start()
    assert runs.read_text() == "\n" * 3
    assert not list(temp.iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"store": "swift"}, "store must be"),
        ({"nodes": 2}, "1 or 4"),
        ({"store": "seaweedfs", "nodes": 4}, "nodes=4 needs"),
        ({"store": "seaweedfs", "tls": True}, "tls=True needs"),
        ({"store": "ceph", "tls": True}, "tls=True needs"),
        ({"store": "ceph", "binary": "/no/such/radosgw"}, "not an executable"),
        ({"role_policy": "{"}, "role_policy: the policy must be"),
        ({"role_policy": {}}, "Statement"),
        ({"server_env": {"A": 1}}, "only strings"),
        ({"binary": "/no/such/minio"}, "not an executable"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(InvalidArgument, match=cause):
        Sandbox(**options).start()


def test_an_unfinished_install_is_not_used(tmp_path, monkeypatch):
    def interrupted(package, version, program, marker):
        program.parent.mkdir(parents=True, exist_ok=True)
        program.touch()
        return "cut short."

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(install, "_fetch", interrupted)
    for _ in range(2):
        with pytest.raises(Error, match=r"(?s)cut short.*name it in SOME_VARIABLE"):
            install.find_program("absent-program", variable="SOME_VARIABLE")


def test_a_missing_extra_is_named_on_use_and_not_on_import():
    script = (
        "import sys; sys.modules.update(jwt=None, minio=None, cryptography=None, rattler=None)\n"
        "import sts_sdk.testing; print('imported'); sts_sdk.testing.Sandbox"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=30)
    assert done.stdout == "imported\n"
    assert "'testing' extra" in done.stderr


def listening_addresses(pid):
    """The local addresses of a process's listening TCP sockets, in the kernel's hexadecimal."""
    sockets = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            sockets.add(os.readlink(descriptor))
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


@pytest.mark.usefixtures("ceph_program")
def test_ceph_stays_on_loopback_survives_a_restart_and_leaves_nothing(temp):
    with Sandbox("ceph") as sandbox:
        client = s3_from(sandbox, exchange(sandbox, sandbox.token("a")))
        client.create_bucket(Bucket="survivor")
        sandbox.restart_node(0)
        assert client.list_objects_v2(Bucket="survivor")["KeyCount"] == 0
        servers = [server for server in sandbox._cluster._workspace._servers if server.poll() is None]
        assert [listening_addresses(server.pid) for server in servers] == [{"0100007F"}] * 3
        assert sandbox.root_credentials.secret_key not in sandbox.logs()
    assert all(server.poll() is not None for server in servers)
    assert not list(temp.iterdir())


@pytest.mark.usefixtures("ceph_program")
def test_ceph_enforces_the_role_policy_and_names_a_bad_one():
    with Sandbox("ceph", role_policy=LIST_ONLY) as sandbox, pytest.raises(ClientError, match="AccessDenied"):
        round_trip(s3_from(sandbox, exchange(sandbox, sandbox.token("a"))))
    unknown_action = LIST_ONLY | {"Statement": [LIST_ONLY["Statement"][0] | {"Action": ["s3:Juggle"]}]}
    with pytest.raises(InvalidArgument, match="refused role_policy"):
        Sandbox("ceph", role_policy=unknown_action).start()


def test_without_ceph_or_apt_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Error, match=r"(?s)no apt-get.*install .*ceph-mon ceph-osd radosgw"):
        Sandbox("ceph").start()
