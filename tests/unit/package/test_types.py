"""What a type checker and `help()` show of both clients."""

import inspect
import pydoc
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import sts_sdk
from sts_sdk import blocking
from sts_sdk._stores import DIALECT_NAMES

TWINS = ["Client", "Bucket", "Listing", "Notifications", "ObjectStream"]


@pytest.mark.slow
def test_mypy_takes_the_right_uses_and_refuses_the_wrong():
    """With the project's own settings, so that mypy finds the cache that `scripts/check` left."""
    uses = Path(__file__).with_name("typed_uses.py")
    done = subprocess.run([sys.executable, "-m", "mypy", uses], capture_output=True, text=True, cwd=uses.parents[3])
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_type_of_dialect_names_every_store():
    assert set(get_args(sts_sdk.DialectName)) == set(DIALECT_NAMES)


def methods(cls):
    """Public methods and the getters of properties, by their blocking names."""
    members = {name.replace("aclose", "close"): getattr(cls, name) for name in vars(cls) if not name.startswith("_")}
    return {name: getattr(one, "fget", one) for name, one in members.items() if name != "name"}


@pytest.mark.parametrize("kind", ["Client", "Bucket", "Listing"])
def test_the_blocking_api_matches_the_async_one(kind):
    def surface(cls):
        found = methods(cls) | ({"__init__": cls} if kind == "Client" else {})
        return {name: inspect.signature(one).parameters for name, one in found.items() if name != "open"}

    assert surface(getattr(blocking, kind)) == surface(getattr(sts_sdk, kind))


@pytest.mark.parametrize("kind", TWINS)
def test_a_blocking_method_has_its_own_name(kind):
    found = methods(getattr(blocking, kind))
    names = [f"{one.__module__}.{one.__qualname__}" for one in found.values()]
    assert names == [f"sts_sdk.blocking.{kind}.{name}" for name in found]


@pytest.mark.parametrize("kind", TWINS)
def test_the_help_of_a_blocking_class_shows_nothing_async(kind):
    text = pydoc.render_doc(getattr(blocking, kind), renderer=pydoc.plaintext)
    assert re.findall(rf"async (?:with|for|\w+\().*|aclose.*|-> '?(?:sts_sdk\.)?(?:{'|'.join(TWINS)})\b.*", text) == []


@pytest.mark.parametrize(
    ("subject", "wanted"),
    [
        (sts_sdk.Bucket.stream, "async with bucket.stream(key)"),
        (blocking.Bucket.stream, "`with bucket.stream(key) as body: for chunk in body"),
        (blocking.Bucket.list, "-> sts_sdk.blocking.Listing[sts_sdk.ListedObject]"),
        (blocking.Bucket, "Any call can raise:"),
        (blocking.Client, "max_connections: The most requests"),
        (blocking.Client.create_bucket, "BucketAlreadyOwnedByYou"),
        (blocking.Client.close, "close(self) -> None"),
    ],
)
def test_help_has_the_whole_text(subject, wanted):
    assert wanted in pydoc.render_doc(subject, renderer=pydoc.plaintext)


@pytest.mark.parametrize("kind", [sts_sdk.Client, blocking.Client])
def test_an_unknown_option_of_a_client_is_named(kind):
    with pytest.raises(TypeError, match="'max_conections'"):
        kind("store.example", max_conections=1)
