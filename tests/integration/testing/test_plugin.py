"""The pytest plugin, as another project uses it."""

import pytest

from sts_sdk.testing import Sandbox

pytestmark = pytest.mark.slow

NO_LEAKS = ["-W", "error::ResourceWarning", "-W", "error::pytest.PytestUnraisableExceptionWarning"]

# Each run starts pytest and a store, so modules that need the same settings share one.
STARTS_AFRESH = """
import pytest

@pytest.mark.asyncio
@pytest.mark.parametrize("turn", range(4))
async def test_each_test_starts_afresh(sts_sandbox, sts_client, sts_bucket, sts_user, turn):
    assert [bucket.name for bucket in await sts_client.list_buckets()] == [sts_bucket.name]
    assert [item async for item in sts_bucket.list()] == []
    await sts_bucket.put("k", b"x")
    assert (await sts_user("bob").credentials()).subject == "bob"
    sts_sandbox.stop_issuer()
    sts_sandbox.stop_sts()
"""

SIGNS_AS_ITS_OWN_USER = """
import boto3, jwt, pytest

def signer():
    token = boto3.client("s3")._request_signer._credentials.token
    return jwt.decode(token, options={"verify_signature": False})

def test_the_developers_own_keys():
    boto3.setup_default_session(aws_access_key_id="mine", aws_secret_access_key="mine")

def test_as_another_user(sts_environ, sts_sandbox, monkeypatch):
    for name, value in sts_sandbox.environ("bob", claims={"team": "red"}).items():
        monkeypatch.setenv(name, value)
    assert (signer()["sub"], signer()["team"]) == ("bob", "red")

@pytest.mark.parametrize("damage", ["pause_node", "kill_node", "issuer", "nothing"])
def test_next(sts_environ, sts_sandbox, sts_blocking_bucket, damage):
    assert signer()["sub"] == "tester"
    assert sts_sandbox.issuer.token_ttl > 60
    sts_blocking_bucket.put("k", b"x")
    if damage == "issuer":
        sts_sandbox.issuer.token_ttl = -5
        sts_sandbox.stop_issuer()
        sts_sandbox.restart_node(0)
    elif damage != "nothing":
        getattr(sts_sandbox, damage)(0)

def test_the_developers_session_is_back():
    assert boto3.DEFAULT_SESSION.get_credentials().access_key == "mine"
"""

FINDS_LEFTOVERS = """
import pytest
from sts_sdk import AccessDenied

@pytest.fixture(scope="module")
def shared(sts_sandbox):
    with sts_sandbox.blocking_client() as client:
        client.create_bucket("shared").put("k", b"x")
    return sts_sandbox.add_user("shared", "readwrite")

users = []

def test_makes(request, sts_sandbox, sts_blocking_client):
    sts_blocking_client.create_bucket("own").put("k", b"x")
    users.append(sts_sandbox.add_user("own", "readwrite"))
    users.append(request.getfixturevalue("shared"))

def test_finds(sts_blocking_client):
    own, shared = map(sts_blocking_client.with_identity, users)
    assert shared.bucket("shared").get("k").data == b"x"
    if {resets}:
        assert [bucket.name for bucket in shared.list_buckets()] == ["shared"]
        with pytest.raises(AccessDenied):
            own.list_buckets()
    else:
        assert [bucket.name for bucket in own.list_buckets()] == ["own", "shared"]
"""

EXPECTS_AN_EMPTY_STORE = """
import pytest

@pytest.mark.parametrize("turn", range(6))
def test_it(sts_blocking_client, turn):
    assert sts_blocking_client.list_buckets() == []
    sts_blocking_client.create_bucket("reports").put("k", b"x")
"""

UNDER_A_FROZEN_CLOCK = """
import boto3, freezegun, pytest, time_machine
from botocore.config import Config
from datetime import UTC, datetime

@pytest.fixture(scope="session", autouse=True)
def seed(request):
    with freezegun.freeze_time("2020-01-01"), request.getfixturevalue("sts_sandbox").blocking_client() as client:
        client.create_bucket("seed")

@pytest.fixture(params=[2020, 2040])
def moment(request):
    return datetime(request.param, 1, 1, tzinfo=UTC)

@pytest.fixture(params=[freezegun.freeze_time, lambda moment: time_machine.travel(moment, tick=False)])
def frozen(request, moment):
    with request.param(moment):
        yield

def test_blocking(frozen, sts_sandbox, sts_blocking_client, sts_blocking_bucket, sts_faults):
    sts_faults.fail("PutObject")
    sts_blocking_bucket.put("k", b"x")
    assert [one.name for one in sts_blocking_client.list_buckets()] == ["seed", sts_blocking_bucket.name]
    sts_sandbox.add_policy("own", {"Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "arn:aws:s3:::*"}]})

@pytest.mark.asyncio
async def test_async(sts_bucket, sts_faults):
    await sts_bucket.put("k", b"x")
    sts_faults.fail("GetObject")
    with freezegun.freeze_time("2020-01-01"):
        assert (await sts_bucket.get("k")).data == b"x"

def test_boto3(sts_environ):
    with freezegun.freeze_time("2020-01-01"):
        boto3.client("s3", config=Config(retries={"total_max_attempts": 1})).list_buckets()

def test_a_fault_that_never_fires(sts_blocking_bucket, sts_faults):
    sts_faults.fail("PutObject", key="logs/*")
    sts_blocking_bucket.put("logs/1", b"x")
"""

HAS_A_WIDER_FIXTURE = """
import pytest

@pytest.fixture(scope="module", params=range(2))
def reports(sts_sandbox):
    with sts_sandbox.blocking_client() as client:
        yield client.create_bucket("reports")

@pytest.mark.parametrize("turn", range(2))
def test_it(reports, turn):
    assert len(list(reports.list())) == turn
    reports.put("k", b"x")
"""


@pytest.fixture(autouse=True)
def server_binary(monkeypatch):
    """pytester moves HOME, and with it the cache that holds the server."""
    monkeypatch.setenv("STS_SDK_MINIO", str(Sandbox().install()))


@pytest.fixture
def pytester(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:hypothesispytest")  # which would double the time to start
    return pytester


def test_with_the_reset_turned_off(pytester):
    pytester.makepyfile(test_1=STARTS_AFRESH, test_2=SIGNS_AS_ITS_OWN_USER, test_3=FINDS_LEFTOVERS.format(resets=False))
    pytester.runpytest_subprocess(*NO_LEAKS, "-o", "sts_reset=false").assert_outcomes(passed=4 + 7 + 2)


def test_under_xdist(pytester):
    pytester.makepyfile(test_1=STARTS_AFRESH, test_2=EXPECTS_AN_EMPTY_STORE)
    pytester.runpytest_subprocess(*NO_LEAKS, "-n", "2").assert_outcomes(passed=4 + 6)


def test_the_projects_own_role_policy(pytester):
    pytester.makeconftest("""
        import pytest

        @pytest.fixture(scope="session")
        def sts_sandbox_options():
            reading = {"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::*"]}
            return {"role_policy": {"Version": "2012-10-17", "Statement": [reading]}}
    """)
    pytester.makepyfile("""
        import pytest
        from sts_sdk import AccessDenied

        @pytest.mark.asyncio
        async def test_read_only(sts_bucket):
            with pytest.raises(AccessDenied):
                await sts_bucket.put("k", b"x")
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_a_run_that_does_not_use_it_loads_nothing_and_a_missing_extra_is_named(pytester):
    pytester.makepyfile("""
        import sys

        def test_unrelated():
            ours = {name for name in sys.modules if name.startswith("sts_sdk")}
            packages = {"sts_sdk", "sts_sdk._base", "sts_sdk.testing", "sts_sdk.testing._pytest"}
            assert ours - packages == {"sts_sdk._base.extras", "sts_sdk.testing._pytest.plugin"}
            assert not {"minio", "jwt", "httpx", "httptools"} & sys.modules.keys()
            sys.modules["jwt"] = None

        def test_without_the_extra(sts_sandbox):
            pass
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["*'testing' extra*"])


def test_faults_end_with_the_test_and_reach_clients_of_any_scope(pytester):
    pytester.makepyfile(
        app="import boto3; s3 = boto3.client('s3')",
        test_app="""
        import pytest

        @pytest.fixture(scope="module")
        def s3(sts_module_environ):
            from app import s3
            s3.create_bucket(Bucket="photos")
            return s3

        def test_first_use(s3):
            assert s3.list_buckets()["Buckets"]

        def test_faults(s3, sts_blocking_bucket, sts_faults):
            sts_faults.fail("*", status=403, code="OnPurpose", times=None)
            sts_faults.expire_credentials()
            with pytest.raises(Exception, match="InvalidAccessKeyId"):
                s3.list_buckets()

        def test_after(s3, sts_faults):
            assert [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]] == ["photos"]
            assert [(one.operation, one.status) for one in sts_faults.requests] == [("ListBuckets", 200)]
        """,
        test_later="def test_the_environment_is_back(): import os; assert 'AWS_ENDPOINT_URL' not in os.environ",
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=4)


def test_an_app_that_is_imported_at_the_top_of_a_module_gets_faults_and_resets(pytester, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    pytester.makeini("[pytest]\nsts_environ_on_import = true")
    pytester.makepyfile(
        app="import boto3; s3 = boto3.client('s3')",
        test_app="""
        import pytest
        from app import s3

        s3.create_bucket(Bucket="imported")

        @pytest.mark.parametrize("turn", range(2))
        def test_a_reset_needs_no_fixture(turn):
            s3.create_bucket(Bucket="own")
            assert [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]] == ["imported", "own"]

        def test_the_fixtures_see_the_same_store(sts_blocking_bucket, sts_faults):
            s3.put_object(Bucket=sts_blocking_bucket.name, Key="k", Body=b"x")
            assert sts_faults.requests[-1].operation == "PutObject"
            assert sts_blocking_bucket.get("k").data == b"x"
        """,
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=3)


def test_a_server_that_may_not_be_downloaded_on_import_is_a_usage_error(pytester, monkeypatch):
    for name, value in {"STS_SDK_NO_DOWNLOAD": "1", "XDG_CACHE_HOME": str(pytester.path), "PATH": ""}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("STS_SDK_MINIO")
    result = pytester.runpytest_subprocess("-o", "sts_environ_on_import=true")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "STS_SDK_NO_DOWNLOAD forbids" in result.stderr.str()


def test_a_reset_removes_what_a_test_made_and_what_a_wider_fixture_made_once_it_ends(pytester):
    pytester.makepyfile(test_1=HAS_A_WIDER_FIXTURE, test_2=HAS_A_WIDER_FIXTURE)
    pytester.makepyfile(test_3=FINDS_LEFTOVERS.format(resets=True))
    pytester.runpytest_subprocess().assert_outcomes(passed=4 + 4 + 2)


def test_frozen_clocks_and_a_seed_from_the_fixture_that_starts_the_sandbox(pytester):
    pytester.makepyfile(UNDER_A_FROZEN_CLOCK)
    result = pytester.runpytest_subprocess(timeout=60)
    result.assert_outcomes(passed=4 + 1 + 1, failed=1)
    result.stdout.fnmatch_lines(["*test_boto3*", "*Is the clock frozen*", "*key='logs/[*]') never fired*prefix=*"])
    assert result.stdout.str().count("never fired") == 1


def test_a_plain_test_that_forgets_to_await_fails_with_advice(pytester):
    pytester.makepyfile("""
        import asyncio

        def test_forgets(sts_bucket):
            assert sts_bucket.exists("never")

        def test_keeps_the_call(sts_bucket):
            found = sts_bucket.exists("never")
            assert found

        def test_uses_the_result(sts_bucket):
            sts_bucket.get("never").data

        def test_runs_it_or_needs_only_the_name(sts_bucket, sts_blocking_bucket, sts_user):
            assert not asyncio.run(sts_bucket.exists("never"))
            assert sts_bucket.name == sts_blocking_bucket.name
            assert asyncio.run(sts_user("bob", claims={"team": "red"}).credentials()).claims["team"] == "red"
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=3, passed=1)
    advice = "*use sts_blocking_bucket*"
    result.stdout.fnmatch_lines(["*test_forgets*", advice, "*keeps_the_call*", advice, "*uses_the_result*", advice])
