"""Tokens for CI jobs: from a mock of GitHub's runner service, and from a command."""

import asyncio
import itertools
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme

from sts_sdk import Client, Error, ExchangeMisconfigured, GitHubActions, WebIdentity
from sts_sdk._auth.commands import TokenCommand
from sts_sdk._auth.tokens import claims


@pytest.fixture
def runner(minio, monkeypatch, tmp_path):
    """Serves a token for a new subject each time, under a CA that only the system trusts. Yields the queries."""
    queries, lifetimes = [], itertools.chain([3], itertools.repeat(600))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_allowed = (bearer := self.headers["Authorization"]) == "Bearer the-jobs-secret"
            queries.append(parse_qs(urlsplit(self.path).query))
            token = minio.token(f"run-{len(queries)}", next(lifetimes))
            self.send_response(200 if is_allowed else 403)
            self.end_headers()
            self.wfile.write(json.dumps({"value": token} if is_allowed else {"message": bearer}).encode())

        def log_message(self, *_):
            pass

    (ca := trustme.CA()).issue_cert("127.0.0.1").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    ca.cert_pem.write_to_path(tmp_path / "system.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "store.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, value in {
            "SSL_CERT_FILE": str(tmp_path / "system.pem"),
            "AWS_CA_BUNDLE": str(tmp_path / "store.pem"),
            "AWS_ENDPOINT_URL": minio.endpoint,
            "AWS_ROLE_ARN": minio.role_arn,
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"https://127.0.0.1:{server.server_port}//idtoken?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "the-jobs-secret",
        }.items():
            monkeypatch.setenv(name, value)
        yield queries
        server.shutdown()


@pytest.mark.slow
async def test_a_job_outlasts_its_first_token(runner, minio, monkeypatch, tmp_path):
    monkeypatch.setenv("STS_SDK_GITHUB_AUDIENCE", "api://a b&c\n")
    (file := tmp_path / "a token").write_text(minio.token("first", 3) + "\r\n")
    command = WebIdentity(TokenCommand(f"cat '{file}'"), role_arn=minio.role_arn)
    async with Client.from_env() as client:
        clients = client, client.with_identity(command)
        assert [(await one.credentials()).subject for one in clients] == ["run-1", "first"]
        file.write_text(minio.token("second"))
        await asyncio.sleep(3.1)
        assert [(await one.credentials()).subject for one in clients] == ["run-2", "second"]
        await client.list_buckets()
    assert runner == [{"api-version": ["2.0"], "audience": ["api://a b&c"]}] * 2


async def test_what_github_refuses_is_explained(runner, minio, monkeypatch):
    async with Client(minio.endpoint, WebIdentity(GitHubActions("a"))) as client:
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "another-jobs-secret")
        with pytest.raises(ExchangeMisconfigured, match=r"403.*id-token: write") as caught:
            await client.credentials()
        assert "jobs-secret" not in str(caught.value)
        monkeypatch.delenv("ACTIONS_ID_TOKEN_REQUEST_URL")
        with pytest.raises(ExchangeMisconfigured, match=r"is not set.*id-token: write"):
            await client.credentials()


@pytest.mark.usefixtures("runner", "signed_in")
def test_the_flags_win_over_the_variables(sts_sdk, minio, monkeypatch):
    monkeypatch.setenv("STORE_TOKEN", minio.token("gitlab"))
    for flags, subject in [
        (["--github-audience", "a"], "run-1"),
        (["--token-command", "printenv STORE_TOKEN"], "gitlab"),
    ]:
        assert claims(json.loads(sts_sdk("credentials", *flags).out)["SessionToken"])["sub"] == subject
    assert "only one of" in sts_sdk("ls", "--token-command", "true", "--token-file", "t", code=2).err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sh -c 'echo hunter2; exit 3'", "exited with 3"),
        ("yes hunter2", "printed over"),
        ("printf 'hunter2\\nhunter2'", "line break"),
        ("true hunter2", "is empty"),
        ("./missing hunter2", "cannot run"),
        ("echo hunter2 | cat", "sh -c"),
        ("KEY=hunter2 env", "sh -c"),
        pytest.param("flock held sh -c 'echo hunter2; sleep 30'", "took over 0.2 s", marks=pytest.mark.slow),
    ],
)
async def test_a_bad_command_is_stopped_and_not_quoted(minio, monkeypatch, tmp_path, capfd, line, cause):
    monkeypatch.chdir(tmp_path)
    async with Client(minio.endpoint, timeout=0.2 if "sleep" in line else 20) as client:
        with pytest.raises(Error, match=cause) as caught:
            await client.with_identity(WebIdentity(TokenCommand(line))).credentials()
    assert "hunter2" not in f"{caught.value} {caught.value.__cause__} {capfd.readouterr()}"
    subprocess.run(["flock", "--wait", "5", "held", "true"], check=True)  # its children have ended too


@pytest.mark.usefixtures("signed_in")
def test_a_commands_own_complaint_reaches_the_log(sts_sdk):
    assert "not logged in" in sts_sdk("ls", "--token-command", "sh -c 'echo not logged in >&2; exit 1'", code=1).err
