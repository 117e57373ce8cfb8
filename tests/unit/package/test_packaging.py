import importlib
import inspect
import subprocess
import sys

import pytest

from tests.support import api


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
@pytest.mark.slow
def test_a_missing_extra_is_named(missing, program, extra):
    done = python(f"import sys; sys.modules[{missing!r}] = None; {program}")
    assert done.returncode == 1
    assert f"'{extra}' extra" in done.stderr.splitlines()[-1]


def has_own_docstring(value):
    """Reads `__doc__`, because `inspect.getdoc` falls back on a base's. Dataclasses generate `Name(fields)`."""
    text = (value.__doc__ or "").strip()
    return bool(text) and not (inspect.isclass(value) and text.startswith(f"{value.__name__}("))


def test_every_public_name_has_its_own_docstring():
    public = {name: importlib.import_module(name) for name in api.MODULES} | api.exports() | api.fixtures()
    for class_name, cls in api.exports().items():
        for name, member in api.members(cls).items() if inspect.isclass(cls) else ():
            if name not in api.PROTOCOLS and (inspect.isfunction(member) or api.is_property(member)):
                public[f"{class_name}.{name}"] = member
    assert {"sts_sdk.Bucket.put", "sts_sdk.blocking.Client.close", "sts_sdk.testing.Sandbox.endpoint"} < set(public)
    assert [name for name, value in public.items() if not api.is_alias(value) and not has_own_docstring(value)] == []
