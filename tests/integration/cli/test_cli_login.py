"""`login` and `logout`, against the sandbox's issuer."""

import json
import os
import pickle
import pty
import shlex
import stat
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from sts_sdk import ClientCredentials, InvalidArgument, Policy, TokenRejected, WebIdentity, blocking
from sts_sdk._auth import saved_login
from sts_sdk._auth.tokens import claims
from sts_sdk._cli import login
from tests.support.cli import COMMAND

pytestmark = pytest.mark.slow


@pytest.fixture
def provider(minio, monkeypatch):
    """Approves each sign-in as `.user`, records the `.forms`, and lets `.edit` change its replies."""
    issuer, answer = minio.issuer, minio.issuer._answer
    state = SimpleNamespace(user="dora", forms=[], edit=lambda reply: reply)

    def answering(method, path, form, authorization):
        state.forms.append((path, form))
        status, reply = (200, {}) if path == "/revoke" else answer(method, path, form, authorization)
        return status, state.edit(reply | {"interval": 0})

    monkeypatch.setattr(issuer, "_answer", answering)
    monkeypatch.setattr(login, "show_prompt", lambda prompt: issuer.approve_device(prompt.code, state.user))
    state.flags = ["--issuer", issuer.url, "--client-id", issuer.client_id]
    state.login = ["login", *state.flags, "--endpoint", minio.endpoint, "--role-arn", minio.role_arn]
    return state


def user(printed):
    return claims(json.loads(printed)["SessionToken"])["sub"]


def test_one_sign_in_serves_later_commands(sts_sdk, minio, provider, monkeypatch):
    assert "as 'dora'" in sts_sdk(*provider.login, "--scope", "offline_access").err
    assert dict(provider.forms)["/device"]["scope"] == "openid offline_access"
    file = saved_login.path()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
    assert json.loads(file.read_text())["version"] == 1
    provider.forms.clear()
    for flags in ([], provider.flags, provider.login[1:], ["--endpoint", f"{minio.endpoint}/"]):
        assert user(sts_sdk("credentials", *flags).out) == "dora"
    assert "/device" not in dict(provider.forms)
    assert "policy" in sts_sdk("credentials", "--role-arn", "", code=1).err  # claim mode, as asked

    provider.user = "eve"
    assert "as 'eve'" in sts_sdk("login").err
    for variable, value in minio.environ("tester").items():
        monkeypatch.setenv(variable, value)
    assert user(sts_sdk("credentials").out) == "tester"


def test_each_profile_has_a_login_that_python_can_use(sts_sdk, minio, provider, monkeypatch, tmp_path):
    (config := tmp_path / "aws").write_text(
        "[default]\naws_access_key_id = a\naws_secret_access_key = b\nendpoint_url = http://127.0.0.1:1\n"
        f"[profile lab]\nendpoint_url = {minio.endpoint}\nrole_arn = {minio.role_arn}\n"
        f"[profile boto]\nendpoint_url = {minio.endpoint}\ncredential_process = sh -c '{COMMAND} credentials'\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    sts_sdk(*provider.login)
    users = {"lab": "lee", "Lab": "lou", "../../x": "xia", "é" * 200: "eve"}
    for profile, provider.user in users.items():
        sts_sdk(*(["login", *provider.flags] if profile == "lab" else provider.login), "--profile", profile)
    assert len({file.name.lower() for file in saved_login.path().parent.glob("*.json")}) == 5
    for profile, expected in (users | {None: "dora"}).items():
        with blocking.Client.from_env(profile=profile) as client, pickle.loads(pickle.dumps(client)) as twin:
            assert twin.credentials().subject == expected
    with pytest.raises(InvalidArgument, match="the saved login is for"):
        blocking.Client.from_env(profile="lab", endpoint=minio.issuer.url)
    monkeypatch.setenv("AWS_PROFILE", "boto")  # its process inherits this, and must not call itself
    assert user(sts_sdk("credentials").out) == "dora"
    monkeypatch.setenv("AWS_PROFILE", "Lab")
    assert user(sts_sdk("credentials").out) == "lou"
    sts_sdk("logout")
    assert "profile 'Lab' is no saved login" in sts_sdk("ls", code=1).err
    assert user(sts_sdk("credentials", "--profile", "lab").out) == "lee"


@pytest.mark.parametrize("variables", [{}, {"AWS_PROFILE": "boto"}])
def test_a_process_with_no_login_does_not_serve_the_default_keys(sts_sdk, monkeypatch, tmp_path, variables):
    (tmp_path / "config").write_text("[profile boto]\ncredential_process = sts-sdk credentials\n")
    (tmp_path / "keys").write_text("[default]\naws_access_key_id = admin\naws_secret_access_key = b\n")
    files = {"AWS_CONFIG_FILE": "config", "AWS_SHARED_CREDENTIALS_FILE": "keys"}
    for name, value in (variables | files | {"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}).items():
        monkeypatch.setenv(name, value)
    assert "sts-sdk login" in sts_sdk("credentials", code=1).err
    assert "admin" in sts_sdk("credentials", "--profile", "default").out


def test_repeating_the_logins_flags_keeps_its_policy(sts_sdk, box, provider, tmp_path):
    (tmp_path / "policy.json").write_text(Policy.for_prefix(box.bucket, "mine/").to_json())
    sts_sdk(*provider.login, "--policy-file", "policy.json")
    box.write("mine/k")
    sts_sdk("ls", f"s3://{box.bucket}/mine/", *provider.login[1:])
    assert "AccessDenied" in sts_sdk("ls", f"s3://{box.bucket}/other/", *provider.login[1:], code=1).err
    sts_sdk(*provider.login)
    assert "AccessDenied" in sts_sdk("ls", f"s3://{box.bucket}/other/", code=1).err


def test_the_token_goes_to_no_other_store(sts_sdk, minio, provider, monkeypatch):
    sts_sdk(*provider.login)
    provider.forms.clear()
    for variable in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL_STS"):
        with monkeypatch.context() as patch:
            patch.setenv(variable, minio.issuer.url)  # a server that records what it is sent
            assert f"the saved login is for {minio.endpoint}" in sts_sdk("ls", code=1).err
    assert provider.forms == []
    sts_sdk("ls", "--issuer", minio.issuer.url, "--client-id", "another", "--endpoint", minio.endpoint, code=1)
    assert not any("refresh_token" in form for _, form in provider.forms)


def test_commands_at_once_spend_each_refresh_token_once(sts_sdk, provider):
    sts_sdk(*provider.login)
    provider.edit = lambda reply: (time.sleep(0.2 * ("id_token" in reply)), reply)[1]  # so that they overlap
    commands = [subprocess.Popen([COMMAND, "credentials"], stdout=subprocess.PIPE) for _ in range(4)]
    assert [user(command.communicate()[0]) for command in commands] == ["dora"] * 4


def test_a_running_command_does_not_become_another_user(sts_sdk, minio, provider):
    sts_sdk(*provider.login)
    identity = WebIdentity(
        saved_login.SavedToken(saved_login.read(file := saved_login.path()), file), role_arn=minio.role_arn
    )
    provider.user = "eve"
    sts_sdk("login")
    with blocking.Client(minio.endpoint, identity) as client, pytest.raises(TokenRejected, match="another user"):
        client.credentials()


def test_each_unusable_login_is_explained(sts_sdk, provider):
    sts_sdk(*provider.login)
    good = json.loads((file := saved_login.path()).read_text())
    provider.edit = lambda reply: {name: value for name, value in reply.items() if name != "refresh_token"}
    assert "add --scope offline_access" in sts_sdk(*provider.login, code=1).err
    assert json.loads(file.read_text()) == good
    for text, cause in [
        (json.dumps(good | {"refresh_token": "spent"}), "has ended (invalid_grant): run `sts-sdk login`"),
        (json.dumps(good | {"version": 2}), "from a newer sts-sdk"),
        (json.dumps(good | {"endpoints": []}), "is damaged"),
        ("[]", "is damaged"),
        (json.dumps(good)[:-9], "is damaged"),
    ]:
        file.write_text(text)
        assert cause in sts_sdk("ls", code=1).err
    sts_sdk("logout")
    assert not file.exists()


@pytest.mark.parametrize("can_revoke", [True, False])
def test_logout(sts_sdk, minio, provider, can_revoke):
    sts_sdk(*provider.login)
    token = saved_login.read(saved_login.path()).refresh_token
    if can_revoke:
        provider.edit = lambda reply: reply | {"revocation_endpoint": f"{minio.issuer.url}/revoke"}
    assert ("is revoked" if can_revoke else "no way to revoke") in sts_sdk("logout").err
    assert [form["token"] for path, form in provider.forms if path == "/revoke"] == [token] * can_revoke
    assert "no identity" in sts_sdk("ls", "--endpoint", minio.endpoint, code=1).err
    assert "no saved login" in sts_sdk("logout").err


def test_the_prompt_of_a_credential_process_reaches_the_terminal(sts_sdk, minio, provider, tmp_path):
    process = shlex.join([COMMAND, "credentials", *provider.login[1:]])
    (config := tmp_path / "aws").write_text(f"[default]\ncredential_process = {process}\n")
    program = "import os, boto3; os.login_tty(0); assert boto3.Session().get_credentials().token"
    screen, terminal = pty.openpty()
    environment = os.environ | {"AWS_CONFIG_FILE": str(config)}
    with (
        open(screen) as shown,
        subprocess.Popen([sys.executable, "-c", program], stdin=terminal, env=environment) as job,
    ):
        os.close(terminal)
        minio.issuer.approve_device(shown.readline().split()[-1], "dora")
    assert job.returncode == 0


def test_a_service_is_not_told_to_sign_in_again(minio, provider):
    provider.edit = lambda reply: {"error": "invalid_grant"} if "access_token" in reply else reply
    source = ClientCredentials(minio.issuer.url, minio.issuer.client_id, minio.issuer.client_secret)
    with blocking.Client(minio.endpoint, WebIdentity(source)) as client, pytest.raises(TokenRejected) as caught:
        client.credentials()
    assert ("the client's secret" in str(caught.value), "sign in" in str(caught.value)) == (True, False)
