"""`exec --refresh`."""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from sts_sdk import ExchangeMisconfigured, ExchangeUnavailable, InvalidArgument, Policy, WebIdentity, blocking
from sts_sdk._cli.execute import _environment, serving
from tests.support.cli import COMMAND

REFRESH = [COMMAND, "exec", "--refresh", "--"]

JOB = """
import os, sys, time, boto3, deltalake, polars
from obstore.store import S3Store
from sts_sdk import blocking

session = boto3.Session()
s3, ours = session.client("s3"), blocking.Client.from_env()
first = ours.credentials()
assert session.get_credentials().method == "container-role"
s3.put_object(Bucket=sys.argv[1], Key="before")
(store := S3Store(sys.argv[1])).head("before")
assert "AWS_CONTAINER_AUTHORIZATION_TOKEN" not in os.environ
print("eyJ" in str(os.environ), "AWS_WEB_IDENTITY_TOKEN_FILE" in os.environ, flush=True)
time.sleep(max(0, first.expires_at.timestamp() + 1 - time.time()))
s3.put_object(Bucket=sys.argv[1], Key="after")
ours.bucket(sys.argv[1]).put("ours", b"")
store.put("obstore", b"n\\n1")
assert polars.scan_csv(f"s3://{sys.argv[1]}/obstore").collect().item() == 1
assert not deltalake.DeltaTable.is_deltatable(f"s3://{sys.argv[1]}/table")
sys.exit(7)
"""


@pytest.mark.waits(25)
def test_a_job_outlives_its_credentials_whatever_else_is_configured(minio, box, tmp_path, elsewhere):
    keys = "aws_access_key_id = wrong\naws_secret_access_key = wrong\n"
    (tmp_path / ".aws").mkdir()
    for name, section in {".aws/credentials": "default", ".aws/config": "default", ".boto": "Credentials"}.items():
        (tmp_path / name).write_text(f"[{section}]\n{keys}")
    variables = minio.environ("a", ttl=25)  # Two Pythons must start within it, on a busy machine too.
    token_file = Path(variables["AWS_WEB_IDENTITY_TOKEN_FILE"])
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_FILE")} | variables
    environment |= {"HOME": str(tmp_path), "AWS_PROFILE": "default", "CI_TOKEN": token_file.read_text()}
    environment |= {"AWS_CONTAINER_AUTHORIZATION_TOKEN": "wrong", "AWS_ENDPOINT": elsewhere}
    command = [*REFRESH, sys.executable, "-c", JOB, box.bucket]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline().split() == ["False", "False"]
        token_file.write_text(minio.token("a"))
    assert job.returncode == 7
    assert box.keys() == ["after", "before", "obstore", "ours"]


@pytest.mark.slow
@pytest.mark.usefixtures("signed_in")
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 9), (signal.SIGTERM, -signal.SIGTERM)])
def test_signals_pass_through(number, code):
    command = [*REFRESH, "sh", "-c", "trap 'exit 9' INT; echo; for _ in $(seq 600); do sleep 0.05; done"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as job:
        job.stdout.readline()
        job.send_signal(number)
        assert job.wait(20) == code


def test_the_server_demands_its_token_and_serves_our_own_client(sts_sdk, minio, box, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
    identity = WebIdentity(minio.token("a"), role_arn=minio.role_arn)
    with blocking.Client(minio.endpoint, identity) as client, serving(client) as variables:
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        assert httpx.get(variables["AWS_CONTAINER_CREDENTIALS_FULL_URI"]).status_code == 401
        assert box.bucket in sts_sdk("ls").out
        with blocking.Client.from_env() as child, pickle.loads(pickle.dumps(child)) as twin:
            assert twin.credentials().access_key == client.credentials().access_key
        with blocking.Client.from_env() as child, pytest.raises(InvalidArgument, match="cannot be narrowed"):
            child.with_policy(Policy.for_prefix(box.bucket, "a/"))
        Path(variables["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]).write_text("wrong")
        with blocking.Client.from_env() as child, pytest.raises(ExchangeMisconfigured, match="401"):
            child.credentials()
    assert not Path(variables["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]).exists()
    monkeypatch.delenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
    with (
        blocking.Client.from_env(max_attempts=1) as child,
        pytest.raises(ExchangeUnavailable, match="has its program ended"),
    ):
        child.credentials()
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://credentials.invalid/")
    with pytest.raises(InvalidArgument, match="loopback"):
        blocking.Client.from_env()


@pytest.mark.usefixtures("signed_in")
def test_what_cannot_run_or_renew_is_refused(sts_sdk, minio, monkeypatch):
    assert "cannot run" in sts_sdk("exec", "--refresh", "no-such-program", code=127).err
    for variable, value in minio.root_credentials.to_env().items():
        monkeypatch.setenv(variable, value)
    assert "cannot renew" in sts_sdk("exec", "--refresh", "true", code=2).err


@pytest.mark.parametrize("host", ["s3.eu-west-1.amazonaws.com", "s3-fips.us-east-2.amazonaws.com"])
def test_a_job_for_aws_finds_the_same_endpoint(host, monkeypatch):
    monkeypatch.setattr(os, "environ", {"AWS_ENDPOINT_URL": "http://127.0.0.1:1"})
    with blocking.Client(host) as client, serving(client) as variables:  # nothing is sent
        monkeypatch.setattr(os, "environ", _environment(client, None) | variables)
        with blocking.Client.from_env() as job:
            assert job.endpoints == client.endpoints


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--refresh"]])
def test_a_job_is_left_no_way_to_another_identity(minio, tmp_path, flags):
    (config := tmp_path / "config").write_text("[profile admin]\nregion = us-east-1\n")
    variables = minio.environ("a")
    others = {
        "CI_TOKEN": Path(variables["AWS_WEB_IDENTITY_TOKEN_FILE"]).read_text(),
        "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "the-jobs-secret",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN": "the-agents-secret",
        "AWS_PROFILE": "admin",  # the JavaScript SDK prefers it to keys
    }
    environment = os.environ | variables | others | {"AWS_CONFIG_FILE": str(config)}
    seen = subprocess.check_output([COMMAND, "exec", *flags, "env"], env=environment, text=True)
    assert [name for name in others if f"{name}=" in seen] == []


POLARS_ALONE = """
import sys
sys.modules["boto3"] = None
import polars
polars.DataFrame({"n": [1]}).write_parquet(f"s3://{sys.argv[1]}/k")
"""


@pytest.mark.slow
@pytest.mark.usefixtures("signed_in", "elsewhere")
def test_polars_without_boto3_does_not_sign_with_the_keys_at_home(minio, box, tmp_path):
    (tmp_path / ".aws").mkdir()
    root = minio.root_credentials
    keys = f"aws_access_key_id = {root.access_key}\naws_secret_access_key = {root.secret_key}\n"
    (tmp_path / ".aws/credentials").write_text(f"[another]\n{keys}")
    command = [*REFRESH, sys.executable, "-c", POLARS_ALONE, box.bucket]
    job = subprocess.run(command, env=os.environ | {"HOME": str(tmp_path)}, capture_output=True, text=True)
    assert box.keys() == [] and "InvalidTokenId" in job.stderr
