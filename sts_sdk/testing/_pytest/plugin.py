"""The pytest plugin. Every run loads it, so it imports nothing until a fixture is used.

The fixtures are plain functions, and so work with any async test plugin in any mode.
"""

import contextlib
import os
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

import sts_sdk as sdk  # It loads each name on first use, and so does `testing`.
from sts_sdk import testing

if TYPE_CHECKING:
    from sts_sdk import Bucket, Client, blocking
    from sts_sdk.testing import Faults, Sandbox

    from .isolation import Isolation

_EARLY_SANDBOX = pytest.StashKey["Sandbox"]()
_ISOLATION: "pytest.StashKey[Isolation]" = pytest.StashKey()
_HOUR = 3600


def pytest_addoption(parser: pytest.Parser) -> None:
    text = "After each test, remove the buckets, users and policies that it made in the sandbox. On by default."
    parser.addini("sts_reset", text, type="bool", default=True)
    text = "Start the sandbox and set the AWS_* variables before any conftest.py is imported."
    parser.addini("sts_environ_on_import", text, type="bool", default=False)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Carry out `sts_environ_on_import`."""
    if early_config.getini("sts_environ_on_import") and not early_config.known_args_namespace.help:
        from .environ import pointed_at

        stack = contextlib.ExitStack()
        early_config.add_cleanup(stack.close)
        try:
            sandbox = early_config.stash[_EARLY_SANDBOX] = stack.enter_context(testing.Sandbox())
        except sdk.Error as error:
            raise pytest.UsageError(f"sts_environ_on_import could not start the sandbox: {error}") from None
        sandbox._cluster.intercept()  # No test is collected yet, so any may want faults.
        stack.enter_context(pointed_at(sandbox, stack.enter_context(pytest.MonkeyPatch.context()), 12 * _HOUR))


def pytest_collection_finish(session: pytest.Session) -> None:
    """Watch over a sandbox that started on import, since its tests need take no fixture. What imports made stays."""
    if sandbox := session.config.stash.get(_EARLY_SANDBOX, None):
        _isolate(sandbox, session.config)


def _isolate(sandbox: "Sandbox", config: pytest.Config) -> Callable[[], object]:
    """Start to keep tests apart. Returns the function that ends it."""
    from .isolation import Isolation

    config.stash[_ISOLATION] = isolation = Isolation(sandbox, config.getini("sts_reset"))
    config.pluginmanager.register(isolation)
    return partial(config.pluginmanager.unregister, isolation)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: "pytest.FixtureDef[Any]", request: pytest.FixtureRequest
) -> Generator[None, Any, Any]:
    """Watch over `sts_sandbox`, also where a project overrides that fixture."""
    earlier = request.config.stash.get(_ISOLATION, None)
    value = yield
    if (isolation := request.config.stash.get(_ISOLATION, None)) and isolation is not earlier:
        if request.scope != "function":  # It started the sandbox itself, by `getfixturevalue`, so nothing watched it.
            isolation.keep_all()
    elif fixturedef.argname == "sts_sandbox" and getattr(value, "_started", None):
        # Decided before any client is built. A run that has no use for faults talks straight to the store.
        if any("sts_faults" in getattr(item, "fixturenames", ()) for item in request.session.items):
            value._cluster.intercept()
        if value is not request.config.stash.get(_EARLY_SANDBOX, None):
            fixturedef.addfinalizer(_isolate(value, request.config))
    return value


@pytest.fixture(scope="session")
def sts_sandbox_options() -> dict[str, Any]:
    """Return `Sandbox`'s keyword arguments, by default none. Override it in a conftest.py, say for a role policy."""
    return {}


@pytest.fixture(scope="session")
def sts_sandbox(sts_sandbox_options: dict[str, Any], pytestconfig: pytest.Config) -> Iterator["Sandbox"]:
    """A real store and an OIDC issuer, for the session (under xdist, one for each worker).

    After each test, outages end, the nodes and the issuer's settings are restored, and what the test made is removed.

    Yields:
        The running `Sandbox`.
    """
    if early := pytestconfig.stash.get(_EARLY_SANDBOX, None):
        if sts_sandbox_options:
            pytest.fail(
                "sts_environ_on_import starts the sandbox before sts_sandbox_options can be read. "
                "Turn it off, and import your app in a fixture that takes sts_module_environ.",
                pytrace=False,
            )
        yield early
    else:
        with testing.Sandbox(**sts_sandbox_options) as sandbox:
            yield sandbox


@pytest.fixture
def sts_client(sts_sandbox: "Sandbox") -> Iterator["Client"]:
    """An async client that is signed in as `tester`.

    Yields:
        The `Client`, which is closed after the test.
    """
    from ...blocking._loop import run

    client = sts_sandbox.client()
    yield client
    run(client.aclose)


@pytest.fixture
def sts_blocking_client(sts_sandbox: "Sandbox") -> Iterator["blocking.Client"]:
    """A client for plain tests that is signed in as `tester`.

    Yields:
        The `blocking.Client`, which is closed after the test.
    """
    with sts_sandbox.blocking_client() as client:
        yield client


@pytest.fixture
def sts_user(sts_sandbox: "Sandbox", sts_client: "Client") -> Callable[..., "Client"]:
    """A factory: `sts_user("bob", claims=..., policy=...)` is `sts_client` signed in as bob.

    Returns:
        A function of a subject. `claims` go into the token, and other options to `WebIdentity`.
    """

    def sign_in(subject: str, *, claims: Mapping[str, Any] | None = None, **options: Any) -> "Client":
        options.setdefault("role_arn", sts_sandbox.role_arn)
        return sts_client.with_identity(sdk.WebIdentity(sts_sandbox._token_source(subject, claims), **options))

    return sign_in


@pytest.fixture
def _sts_bucket_name(sts_sandbox: "Sandbox") -> Iterator[str]:
    """Made and removed past the fault proxy, so that neither is logged or fails."""
    cluster, name = sts_sandbox._cluster, f"test-{os.urandom(8).hex()}"
    with cluster.live_node().client.s3() as root:
        root.create_bucket(name)
    yield name
    if cluster.can_answer:
        with contextlib.suppress(sdk.Error):  # What is left goes with the sandbox.
            cluster.store.remove_bucket(cluster.live_node().client, name)


@pytest.fixture
def sts_bucket(sts_client: "Client", _sts_bucket_name: str) -> "Bucket":
    """Return a new, empty bucket of `sts_client`, which is removed after the test.

    A plain test that calls it and never awaits the call fails.
    """
    return sts_client.bucket(_sts_bucket_name)


@pytest.fixture
def sts_blocking_bucket(sts_blocking_client: "blocking.Client", _sts_bucket_name: str) -> "blocking.Bucket":
    """Return the same bucket as `sts_bucket`, for plain tests."""
    return sts_blocking_client.bucket(_sts_bucket_name)


@pytest.fixture
def sts_environ(sts_sandbox: "Sandbox", monkeypatch: pytest.MonkeyPatch) -> Iterator[dict[str, str]]:
    """Points boto3, `Client.from_env` and child processes at the sandbox, and hides your own AWS settings.

    The test gets a default boto3 session of its own, so `boto3.client("s3")` signs as `tester`.

    Yields:
        The variables that were set.
    """
    from .environ import pointed_at

    with pointed_at(sts_sandbox, monkeypatch, _HOUR) as variables:
        yield variables


@pytest.fixture(scope="module")
def sts_module_environ(sts_sandbox: "Sandbox") -> Iterator[dict[str, str]]:
    """`sts_environ` for a whole module. Take it in a fixture that imports an app which builds its client on import.

    Yields:
        The variables that were set.
    """
    from .environ import pointed_at

    with pytest.MonkeyPatch.context() as patch, pointed_at(sts_sandbox, patch, 12 * _HOUR) as variables:
        yield variables


@pytest.fixture
def sts_faults(sts_sandbox: "Sandbox", request: pytest.FixtureRequest) -> Iterator["Faults"]:
    """Makes requests fail, for every client that has its endpoint from the fixtures, and logs them.

    Yields:
        The `Faults`, which end with the test. One that never fired is then a warning.
    """
    if sts_sandbox._cluster.proxy is None:
        warnings.warn(
            "No test or fixture has sts_faults as an argument, so clients that were built before now get no faults. "
            "Name it as an argument instead of calling getfixturevalue.",
            stacklevel=1,
        )
    proxy = sts_sandbox._cluster.intercept()
    proxy.faults = faults = testing.Faults()
    yield faults
    proxy.faults = None
    faults._end()
    if faults._callback_error:
        raise faults._callback_error
    path, line, name = request.node.reportinfo()
    for rule in faults._unfired:
        warnings.warn_explicit(f"{name}: {rule.why_unfired(faults.requests)}", UserWarning, str(path), (line or 0) + 1)
