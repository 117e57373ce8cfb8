"""Ten small boto3 tests on the sandbox and on moto: a whole pytest process, start-up included."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from ..rig.tables import figure, table

_TESTS = """
import boto3, pytest

@pytest.mark.parametrize("number", range(10))
def test_round_trip(store, number):
    s3, bucket = boto3.client("s3"), f"bucket-{number}"
    s3.create_bucket(Bucket=bucket)
    s3.put_object(Bucket=bucket, Key="k", Body=b"hello")
    assert s3.get_object(Bucket=bucket, Key="k")["Body"].read() == b"hello"
    assert s3.list_objects_v2(Bucket=bucket)["KeyCount"] == 1
"""
_MOTO = """
import moto, pytest

@pytest.fixture
def store():
    with moto.mock_aws(%s):
        yield
"""
_OURS = """
import pytest

@pytest.fixture
def store(%s):
    pass
"""
_SETUPS = {
    "sandbox": (_OURS % "sts_environ", []),
    "sandbox, with `sts_faults`": (_OURS % "sts_environ, sts_faults", []),
    "moto's `mock_aws`": (_MOTO % "", ["-p", "no:sts_sdk"]),
    "moto, with `reset_boto3_session` off": (
        _MOTO % "config={'core': {'reset_boto3_session': False}}",
        ["-p", "no:sts_sdk"],
    ),
}


def _seconds(folder, options):
    # moto answers inside the process. Should a request get past it, it finds a closed port.
    env = os.environ | {"AWS_DEFAULT_REGION": "us-east-1", "https_proxy": "http://127.0.0.1:1"}
    start = time.perf_counter()
    command = [sys.executable, "-m", "pytest", "-q", "-o", "asyncio_default_fixture_loop_scope=function", *options]
    subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL, timeout=120)
    return time.perf_counter() - start


def harness(servers):
    times, order = {name: [] for name in _SETUPS}, random.Random(0)
    with tempfile.TemporaryDirectory() as root:
        folders = {name: Path(root, str(number)) for number, name in enumerate(_SETUPS)}
        for name, folder in folders.items():
            folder.mkdir()
            (folder / "conftest.py").write_text(_SETUPS[name][0])
            (folder / "test_app.py").write_text(_TESTS)
        for _ in range(1 + servers.rounds_for(9)):  # The first round compiles bytecode.
            for name in order.sample(list(_SETUPS), len(_SETUPS)):
                times[name].append(_seconds(folders[name], _SETUPS[name][1]))
    medians = {name: statistics.median(each[1:]) for name, each in times.items()}
    rows = [[name, figure(took)] for name, took in medians.items()]
    title = f"Ten small boto3 tests, beside moto {version('moto')}"
    return table(title, ["Store", "A whole pytest run, s"], rows)
