"""Points this process and its children at a sandbox for a while."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import pytest

from ..._auth.environment import GITHUB_AUDIENCE
from ..._auth.saved_login import FOLDER_VARIABLE
from .._sandbox import Sandbox


@contextmanager
def pointed_at(sandbox: Sandbox, patch: pytest.MonkeyPatch, ttl: float) -> Iterator[dict[str, str]]:
    """Replace all AWS settings until `patch` is undone, and keep cached credentials from crossing either way."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        patch.delenv(name)
    patch.delenv(GITHUB_AUDIENCE, raising=False)
    patch.setenv(FOLDER_VARIABLE, str(sandbox._cluster.folder / "logins"))
    variables = sandbox.environ("tester", ttl=ttl)
    for name, value in variables.items():
        patch.setenv(name, value)
    # `boto3.client()` uses one session for the process, which keeps the first credentials that it finds.
    earlier = getattr(sys.modules.get("boto3"), "DEFAULT_SESSION", None)
    _forget_clients(_new_boto3_session())
    try:
        yield variables
    finally:
        _forget_clients(earlier)


def _forget_clients(boto3_session: object) -> None:
    if boto3 := sys.modules.get("boto3"):
        vars(boto3)["DEFAULT_SESSION"] = boto3_session
    if s3fs := sys.modules.get("s3fs"):
        s3fs.S3FileSystem.clear_instance_cache()


def _new_boto3_session() -> object:
    """A session that shares only the service models with earlier ones. Parsing them takes 0.1 s each time."""
    if not sys.modules.get("boto3"):
        return None
    import boto3
    import botocore.session

    core, loader = botocore.session.get_session(), _model_loader()
    core.register_component("data_loader", loader)
    session = boto3.Session(botocore_session=core)
    loader.search_paths[:] = dict.fromkeys(loader.search_paths)  # Each session adds boto3's folder again.
    return session


@cache
def _model_loader() -> Any:
    import botocore.loaders

    return botocore.loaders.create_loader()
