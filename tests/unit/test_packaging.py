import inspect
import subprocess
import sys

import pytest

import sts_sdk


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_importing_loads_no_extra_and_no_httpx():
    program = "from sts_sdk import *; import sts_sdk.blocking, sts_sdk.interop, sts_sdk.testing, sys; Client('h'); "
    loaded = set(python(program + "print(*sys.modules)").stdout.split())
    assert "httptools" in loaded
    assert not loaded & {"httpx", "boto3", "botocore", "minio", "click", "rich", "jwt", "pytest", "rattler"}


@pytest.mark.parametrize(
    ("missing", "program", "extra"),
    [
        ("boto3", "from sts_sdk.interop import boto3_session; boto3_session(None)", "boto3"),
        ("minio", "from sts_sdk.interop import minio_provider; minio_provider(None)", "minio"),
        ("click", "from sts_sdk._cli import main; main()", "cli"),
        ("jwt", "from sts_sdk._cli import main; sys.argv = ['sts-sdk', 'demo']; main()", "testing"),
    ],
)
def test_a_missing_extra_is_named(missing, program, extra):
    done = python(f"import sys; sys.modules[{missing!r}] = None; {program}")
    assert done.returncode == 1
    assert f"'{extra}' extra" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", sts_sdk.__all__)
def test_every_export_has_a_docstring(name):
    exported = getattr(sts_sdk, name)
    assert not inspect.getdoc(exported).startswith(f"{name}(")
