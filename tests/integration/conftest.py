"""Real servers. A test that takes `client` or `bucket` runs on each store.

Marked `over_httpx`, it also runs on MinIO over httpx. Marked `proxied`, it does that and also runs through nginx
before MinIO, plain and with its cache on.
rclone is used only where a test asks: `@pytest.mark.parametrize("setup", ["rclone"], indirect=True)`.
"""

import functools
import sys
import uuid
from types import SimpleNamespace

import httpx
import pytest

from benchmarks.rig.valkey import Valkey
from sts_sdk import Error
from sts_sdk.testing import Sandbox
from sts_sdk.testing._host.net import Listener
from tests.support import cli, duck, programs, setups
from tests.support.nginx import CACHING, Proxied, nginx
from tests.support.rclone import serve
from tests.support.witness import Witness, boto3_client


@pytest.fixture(scope="session")
def minio():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def minio_tls():
    with Sandbox(tls=True) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def seaweedfs():
    with setups.seaweedfs_with_generated_role() as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def ceph_program():
    try:
        return Sandbox("ceph").install()
    except Error as error:
        programs.give_up(str(error))


@pytest.fixture(scope="session")
def ceph(ceph_program):
    with Sandbox("ceph", server_env={"CEPH_ARGS": "--rgw-sts-min-session-duration=1"}) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def rclone():
    with serve() as store:
        yield store


@pytest.fixture(scope="session")
def minio_nginx(minio):
    with nginx(minio.endpoint) as url:
        yield Proxied(minio, url)


@pytest.fixture(scope="session")
def minio_cache(minio):
    with nginx(minio.endpoint, CACHING) as url:
        yield Proxied(minio, url)


@pytest.fixture
def valkey():
    with Valkey() as valkey:
        yield valkey


@pytest.fixture(params=["minio", "minio+httpx", "minio_nginx", "minio_cache", "seaweedfs", "ceph"])
def setup(request):
    for mark in request.node.iter_markers("differs"):
        store, reason = mark.args
        if request.param.startswith(store):
            request.applymarker(pytest.mark.xfail(reason=f"{store}: {reason}", raises=mark.kwargs["raises"]))
    return request.param


@pytest.fixture
def sandbox(request, setup):
    return request.getfixturevalue(setup.partition("+")[0])


@pytest.fixture
async def client(sandbox, setup):
    http = httpx.AsyncClient(verify=False) if "httpx" in setup else None
    async with sandbox.client(http_client=http) as client:
        yield client
    if http:
        await http.aclose()


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:16]}"


@pytest.fixture
async def bucket(sandbox, client, name, witness):
    yield await client.create_bucket(name)
    if sandbox.store == "seaweedfs":  # each bucket takes up some of its limited volumes
        witness.delete_bucket()
    elif sandbox.store == "ceph":  # it keeps objects in memory
        witness.free_space()


@pytest.fixture(scope="session")
def root_s3():
    """Gives a sandbox's boto3 client. Each is made once, because that takes longer than most tests."""
    return functools.cache(boto3_client)


@pytest.fixture
def witness(sandbox, name, root_s3):
    return Witness(root_s3(sandbox), name)


@pytest.fixture
def box(minio, name, root_s3):
    """A new bucket on MinIO, as its witness."""
    witness = Witness(root_s3(minio), name)
    witness.create_bucket()
    return witness


@pytest.fixture
def sts_sdk(capfd, monkeypatch, tmp_path):
    """The command line, in an empty folder and with no saved login."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return cli.in_process(capfd)


@pytest.fixture
def signed_in(minio, monkeypatch):
    for variable, value in minio.environ("tester").items():
        monkeypatch.setenv(variable, value)


@pytest.fixture
def elsewhere(monkeypatch):
    """The URL of a server that nothing may ask. Every library takes it for the machine's metadata service."""
    asked = []
    listener = Listener(lambda connection: asked.append(connection.recv(200)))
    listener.start()
    url = f"http://127.0.0.1:{listener.port}"
    for variable in ("AWS_METADATA_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
        monkeypatch.setenv(variable, url)
    yield url
    listener.close()
    assert asked == []


@pytest.fixture
def duckdb_with_httpfs(monkeypatch):
    """`duckdb.connect()` gives a connection that has the extension."""
    with duck.Connection() as connection:
        monkeypatch.setitem(sys.modules, "duckdb", SimpleNamespace(connect=lambda: connection))
        yield
