"""Profiles and the `AWS_*` variables, with botocore as the witness of what they mean."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import botocore.session
import pytest

from sts_sdk import InvalidArgument, blocking
from sts_sdk.testing._pytest.environ import pointed_at

LATER = "2999-01-01T00:00:00Z"
CONFIG = """
[default]
region = eu-west-1
endpoint_url = {url}/default
aws_access_key_id = default-in-config
aws_secret_access_key = s
[profile keys]
region = eu-north-1
credential_process = cat process.json
[profile  "my process"]
endpoint_url = {url}/process
credential_process = cat 'process.json'
aws_access_key_id = after-the-process
aws_secret_access_key = s
s3 =
  addressing_style = path
  endpoint_url = {url}/ignored
[profile web]
endpoint_url = {url}/web
role_arn = arn:aws:iam::123456789012:role/web
web_identity_token_file = profile-token
[profile chain]
region = us-west-1
services = split
endpoint_url = {url}/chain
role_arn = arn:aws:iam::123456789012:role/chain
source_profile = own
external_id = 100%
duration_seconds = 1000
[profile own]
region = us-west-1
endpoint_url = {url}/own
role_arn = arn:aws:iam::123456789012:role/own
source_profile = own
[profile pod]
region = us-west-1
endpoint_url = {url}/pod
role_arn = arn:aws:iam::123456789012:role/pod
credential_source = EcsContainer
[profile bare]
region = us-east-2
use_fips_endpoint = true
[services split]
sts =
  endpoint_url = {url}/sts
"""
CREDENTIALS = """
[keys]
aws_access_key_id = in-credentials
AWS_SECRET_ACCESS_KEY: s
aws_session_token = t
[own]
aws_access_key_id = own
aws_secret_access_key = s
"""
KEYS = {"ACCESS_KEY_ID": "in-variables", "SECRET_ACCESS_KEY": "s"}
TOKEN = {"WEB_IDENTITY_TOKEN_FILE": "token", "ROLE_ARN": "arn:aws:iam::123456789012:role/variable"}
CONTAINER = {"CONTAINER_CREDENTIALS_FULL_URI": "{url}/container", "CONTAINER_AUTHORIZATION_TOKEN_FILE": "token"}


class Echo(BaseHTTPRequestHandler):
    """An STS and a container agent, whose access keys tell what was asked."""

    def do_GET(self):
        keys = {"AccessKeyId": f"pod-{self.headers['Authorization']}", "SecretAccessKey": "s", "Token": "t"}
        self.reply(json.dumps(keys | {"Expiration": LATER}))

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        signer = self.headers.get("Authorization", "").partition("Credential=")[2].partition("/")[0]
        asked = [form.get(name, "") for name in ("RoleArn", "WebIdentityToken", "ExternalId", "DurationSeconds")]
        key, action = "_".join([self.path.strip("/"), signer, *asked]).replace("/", "-"), form["Action"]
        self.reply(
            f"<{action}Response><{action}Result><Credentials><AccessKeyId>{key}</AccessKeyId>"
            f"<SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>{LATER}</Expiration>"
            f"</Credentials></{action}Result></{action}Response>"
        )

    def reply(self, text):
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def files(url, minio, monkeypatch, tmp_path):  # MinIO is found before HOME changes
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("AWS_CONFIG_FILE")
    monkeypatch.delenv("AWS_SHARED_CREDENTIALS_FILE")
    Path(".aws").mkdir()
    Path(".aws/config").write_text(CONFIG.format(url=url))
    Path(".aws/credentials").write_text(CREDENTIALS)
    Path("process.json").write_text('{"Version": 1, "AccessKeyId": "from-process", "SecretAccessKey": "s"}')
    for name in ("token", "profile-token"):
        Path(name).write_text(name)


@pytest.mark.parametrize(
    ("profile", "variables"),
    [
        (None, {}),
        (None, KEYS | {"PROFILE": "web", "SESSION_TOKEN": "new", "SECURITY_TOKEN": "old"}),
        (None, KEYS | TOKEN | {"DEFAULT_REGION": "us-west-2", "CREDENTIAL_EXPIRATION": LATER}),
        (None, TOKEN | CONTAINER | {"ENDPOINT_URL_S3": "{url}/s3"}),
        (None, CONTAINER),
        (None, {"PROFILE": "web", "DEFAULT_PROFILE": "keys"}),
        (None, {"PROFILE": "web", "ROLE_ARN": TOKEN["ROLE_ARN"]}),
        (None, TOKEN | {"PROFILE": "own"}),
        (None, CONTAINER | {"PROFILE": "bare"}),
        (None, {"IGNORE_CONFIGURED_ENDPOINT_URLS": "True", "USE_DUALSTACK_ENDPOINT": "true"}),
        ("keys", KEYS | {"PROFILE": "web"}),
        ("my process", {}),
        ("web", KEYS | TOKEN),
        ("chain", {}),
        ("chain", {"ENDPOINT_URL": "{url}/variable"}),
        ("pod", CONTAINER),
    ],
)
def test_botocore_finds_the_same(url, monkeypatch, profile, variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value.format(url=url))
    session = botocore.session.Session(profile=profile)
    s3, theirs = session.create_client("s3").meta, session.get_credentials().get_frozen_credentials()
    for file in Path(".aws").iterdir():  # as Notepad might save them, which botocore does not take
        file.write_text(file.read_text().lstrip().replace("\n", " \r\n"), encoding="utf-8-sig")
    with blocking.Client.from_env(profile=profile) as client:
        ours = client.credentials()
        assert (ours.access_key, ours.session_token) == (theirs.access_key, theirs.token)
        assert (client.endpoints, client.region) == ([s3.endpoint_url], s3.region_name)


ROLE = "[profile p]\nrole_arn = arn:aws:iam::123456789012:role/r\n"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[profile p]\nsso_session = s\nsso_account_id = 1\ncredential_process = cat process.json", "SSO"),
        ("[profile p]\nlogin_session = x", "login_session"),
        (ROLE + "source_profile = keys\nmfa_serial = m", "mfa_serial"),
        (ROLE + "source_profile = q\n[profile q]\nsso_start_url = u", "'q' needs sso_start_url"),
        (ROLE + "credential_source = Ec2InstanceMetadata", "Ec2InstanceMetadata"),
        (ROLE + "source_profile = p", "circle"),
        (ROLE, "needs one of"),
        ("[profile p]\naws_access_key_id = a", "aws_secret_access_key is not set in profile 'p'"),
        ("[profile p]\nservices = gone", r"\[services gone\]"),
        ("[profile p]\nca_bundle = gone.pem\nendpoint_url = h", "gone.pem"),
        ("[profile p]\nuse_fips_endpoint = true\nendpoint_url = h", "use_fips_endpoint"),
        ("[p]\nregion = r", r"must be \[profile p\]"),
        ("[profile p]\nhunter2", "line 2"),
        ("key = hunter2", "line 1"),
    ],
)
def test_a_profile_that_cannot_be_used_is_not_skipped(url, monkeypatch, config, cause):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", url)
    Path(".aws/config").write_text(config)
    with pytest.raises(InvalidArgument, match=cause) as caught:
        blocking.Client.from_env(profile="p")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("variables", "hint"),
    [
        ({"GITHUB_ACTIONS": "true"}, "set STS_SDK_GITHUB_AUDIENCE.*id-token: write"),
        ({"AWS_WEB_IDENTITY_TOKEN": "hunter2"}, "AWS_WEB_IDENTITY_TOKEN may mean AWS_WEB_IDENTITY_TOKEN_FILE"),
        ({"AWS_ACCESS_KEY_ID": " ", "AWS_ROLE_ARN": "arn:r"}, "AWS_ACCESS_KEY_ID is empty; AWS_ROLE_ARN is set"),
        ({}, "could choose 'keys', 'own'"),
    ],
)
def test_no_identity_names_what_was_nearly_right(monkeypatch, variables, hint):
    os.remove(".aws/config")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InvalidArgument, match=f"no identity is set.*{hint}") as caught:
        blocking.Client.from_env()
    assert "hunter2" not in str(caught.value)


def test_a_containers_token_passes_no_proxy(url, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    Path(".aws/config").unlink()
    for name, value in CONTAINER.items():
        monkeypatch.setenv(f"AWS_{name}", value.format(url=url))
    with blocking.Client.from_env(endpoint=url, max_attempts=1) as client:
        assert client.credentials().access_key == "pod-token"


def test_the_fixtures_hide_a_developers_logins(minio, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    Path("sts-sdk").mkdir()
    Path("sts-sdk/login-mine.json").write_text("{}")
    with pointed_at(minio, monkeypatch, 60), pytest.raises(InvalidArgument, match="no saved login"):
        blocking.Client.from_env(profile="mine")


def test_the_sandbox_hides_a_developers_profile(minio, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "own")
    for name, value in minio.environ("alice").items():
        monkeypatch.setenv(name, value)
    with blocking.Client.from_env() as client:
        assert client.credentials().subject == "alice"
