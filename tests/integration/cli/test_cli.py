"""The command line, run as a person runs it."""

import asyncio
import contextlib
import json
import os
import pty
import re
import shlex
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from sts_sdk.testing import Sandbox
from tests.support.cli import COMMAND
from tests.support.scripted import error

DATA = os.urandom(9 << 20)


@pytest.fixture
def sts(minio, tmp_path):
    def run(*arguments, code=0, stdin=None, **variables):
        environment = os.environ | minio.environ("tester") | variables
        done = subprocess.run(
            [COMMAND, *map(str, arguments)], env=environment, input=stdin, capture_output=True, cwd=tmp_path
        )
        assert done.returncode == code, done
        return done

    return run


@pytest.fixture
def says(sts_sdk, minio, monkeypatch):
    """What a command prints. It runs in this process, for tests that need no pipe, signal or child."""

    def run(*arguments, code=0, **variables):
        with monkeypatch.context() as patch:
            for variable, value in (minio.environ("tester") | variables).items():
                patch.setenv(variable, value)
            return sts_sdk(*arguments, code=code).out

    return run


@pytest.mark.slow
def test_demo(sts):
    said = sts("demo").stdout.decode()
    assert re.search(r"(?s)subject alice.*newt\.txt.*b'a cat'.*TokenRejected.*AccessDenied", said)


@pytest.mark.slow
def test_sandbox_prints_what_to_export_and_leaves_nothing():
    with subprocess.Popen([COMMAND, "sandbox"], stdout=subprocess.PIPE, text=True) as process:
        try:
            exports = ""
            while not (line := process.stdout.readline()).startswith("#"):
                assert line
                exports += line
            script = f"{exports}\n{COMMAND} mb s3://made && {COMMAND} ls && echo $AWS_WEB_IDENTITY_TOKEN_FILE"
            bucket, token_file = subprocess.check_output(["sh", "-c", script], text=True).split()
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert bucket == "s3://made/"
    assert not os.path.exists(token_file)


@pytest.mark.slow
def test_install_only_prints_the_server_even_where_downloads_are_forbidden(says):
    program = says("sandbox", "--install-only").strip()
    assert "minio version" in subprocess.check_output([program, "--version"], text=True)
    assert says("sandbox", "--install-only", STS_SDK_NO_DOWNLOAD="1").strip() == program


@pytest.mark.parametrize("store", ["minio", "seaweedfs", "ceph"])
def test_downloads_can_be_forbidden(sts_sdk, monkeypatch, tmp_path, store):
    for name, value in {"STS_SDK_NO_DOWNLOAD": "1", "XDG_CACHE_HOME": str(tmp_path / "empty"), "PATH": ""}.items():
        monkeypatch.setenv(name, value)
    for name in ("STS_SDK_MINIO", "STS_SDK_WEED"):
        monkeypatch.delenv(name, raising=False)
    assert "STS_SDK_NO_DOWNLOAD forbids" in sts_sdk("sandbox", "--store", store, code=1).err
    assert not (tmp_path / "empty").exists()


@pytest.mark.slow
def test_credentials_serve_a_real_boto3_profile(minio, box, tmp_path):
    (token := tmp_path / "my token").write_text(minio.token("a") + "\r\n")
    process = [
        COMMAND,
        "credentials",
        "--endpoint",
        minio.endpoint,
        "--token-file",
        str(token),
        "--role-arn",
        minio.role_arn,
    ]
    (tmp_path / "config").write_text(
        f"[profile app]\nendpoint_url = {minio.endpoint}\ncredential_process = {shlex.join(process)}\n"
    )
    program = f"import boto3; boto3.Session(profile_name='app').client('s3').put_object(Bucket='{box.bucket}', Key='k')"
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"AWS_CONFIG_FILE": str(tmp_path / "config")}, check=True
    )
    assert box.keys() == ["k"]


@pytest.mark.slow
def test_shell_exports_and_a_policy_file(says, box, tmp_path):
    statement = {"Effect": "Allow", "Action": "s3:PutObject", "Resource": f"arn:aws:s3:::{box.bucket}/{{sub}}/*"}
    (tmp_path / "policy").write_text(
        json.dumps({"Statement": [statement]}, indent=2), encoding="utf-8-sig", newline="\r\n"
    )
    exports = says("credentials", "--format", "shell", "--policy-file", "policy", "--duration", 900)
    keys = dict(word.split("=", 1) for word in shlex.split(exports) if word != "export")
    says("cp", "policy", f"s3://{box.bucket}/tester/k", **keys)
    says("cp", "policy", f"s3://{box.bucket}/other/k", code=1, **keys)
    assert box.keys() == ["tester/k"]
    assert json.loads(says("credentials", **keys))["AccessKeyId"] != keys["AWS_ACCESS_KEY_ID"]


@pytest.mark.slow
def test_exec(sts, box):
    program = f"import boto3; boto3.client('s3').put_object(Bucket='{box.bucket}', Key='k'); raise SystemExit(7)"
    sts("exec", "--", sys.executable, "-c", program, code=7)
    assert box.keys() == ["k"]
    assert b"AWS_WEB_IDENTITY_TOKEN_FILE" not in sts("exec", "env", "-0").stdout


@pytest.mark.slow
def test_files_and_pipes(sts, says, box, tmp_path):
    url = f"s3://{box.bucket}"
    (tmp_path / "a b.txt").write_bytes(b"file")
    says("cp", "a b.txt", f"{url}/in/")
    sts("cp", "-", f"{url}/piped", stdin=DATA)
    says("cp", f"{url}/in/a b.txt", f"{url}/copied/")
    assert {key: box.read(key) for key in box.keys()} == {
        "in/a b.txt": b"file",
        "copied/a b.txt": b"file",
        "piped": DATA,
    }
    assert sts("cp", f"{url}/piped", "-").stdout == DATA
    assert sts("cp", f"{url}/in/a b.txt", "/dev/stdout").stdout == b"file"
    says("cp", f"{url}/piped", "down/")
    assert (tmp_path / "down/piped").read_bytes() == DATA
    lines = [line.split() for line in says("ls", url).splitlines()]
    assert (lines[0], lines[1], lines[2][2:]) == (["copied/"], ["in/"], [str(len(DATA)), "piped"])
    assert httpx.get(says("presign", f"{url}/in/a b.txt").strip(), verify=False).content == b"file"
    httpx.put(json.loads(says("presign", "--put", "--json", f"{url}/new"))["url"], content=b"x", verify=False)
    says("rm", f"{url}/piped")
    assert box.keys() == ["copied/a b.txt", "in/a b.txt", "new"]


def test_folders(says, box, tmp_path):
    url = f"s3://{box.bucket}"
    (tmp_path / "up/sub").mkdir(parents=True)
    (tmp_path / "up/sub/k").write_bytes(b"deep")
    box.write("tree-old/\x1b[2Jk")
    says("cp", "up", f"{url}/tree")
    says("cp", f"{url}/tree/", f"{url}/twin")
    says("cp", "-r", f"{url}/twin", "down")
    assert (tmp_path / "down/sub/k").read_bytes() == b"deep"
    says("rm", "-r", f"{url}/tree")
    says("rm", "-r", f"{url}/tree", code=1)
    assert [line.split()[-1] for line in says("ls", "-r", url).splitlines()] == [
        r"'tree-old/\x1b[2Jk'",
        "twin/sub/k",
    ]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.slow
def test_a_signal_aborts_an_upload(minio, box, number):
    command = [COMMAND, "cp", "-", f"s3://{box.bucket}/k"]
    with subprocess.Popen(command, env=os.environ | minio.environ("a"), stdin=subprocess.PIPE) as process:
        process.stdin.write(DATA)
        process.stdin.flush()
        assert box.uploads() == ["k"]
        process.send_signal(number)
        assert process.wait(30) == 130
    assert box.uploads() == []
    assert box.keys() == []


def read_to_the_end(screen):
    shown = b""
    with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):  # how Linux reports a terminal's end
        while frames := file.read(4096):
            shown += frames
    return shown


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(minio, box, tmp_path):
    (tmp_path / "k").write_bytes(DATA)
    screen, terminal = pty.openpty()
    environment = os.environ | minio.environ("a") | {"TERM": "xterm", "COLUMNS": "100"}
    command = [COMMAND, "cp", tmp_path / "k", f"s3://{box.bucket}/"]
    with ThreadPoolExecutor() as reader, open(terminal, "wb") as stderr:
        shown = reader.submit(read_to_the_end, screen)
        subprocess.run(command, env=environment, stderr=stderr, check=True, timeout=60)
    assert b"9.0/9.0 MiB" in shown.result()


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["ls", "s3://no-such-bucket"], 1, "NoSuchBucket"),
        (["ls", "--endpoint", "ftp://h"], 1, "http://"),
        (["ls", "--token-file", "missing"], 1, "missing"),
        (["ls", "--token-file", "eyJhush"], 1, "looks like a token"),
        (["ls", "--token", "hush"], 2, "--token"),
        (["cp", "missing", "s3://box/k"], 1, "No such file"),
        (["ls", "--token-file", "Bearer eyJa.eyJhush.x"], 1, "looks like a token"),
        (["ls", "--endpoint", ""], 2, "is empty"),
        (["cp", "-r", "s3://box/a/", "s3://box/"], 2, "its own source"),
        (["exec", "--", ""], 127, "cannot run"),
        (["cp", "a", "b"], 2, "s3://bucket/key"),
        (["rm", "s3://box/"], 2, "--recursive"),
        (["exec", "--", "no-such-program"], 127, "cannot run"),
    ],
    ids=str,
)
@pytest.mark.usefixtures("signed_in")
def test_errors_are_one_line(sts_sdk, arguments, code, cause):
    printed = sts_sdk(*arguments, code=code)
    [line] = printed.err.splitlines()
    assert line.startswith("sts-sdk: ")
    assert cause in line
    assert "hush" not in line
    assert printed.out == ""


@pytest.mark.slow
def test_the_program_adds_nothing_to_an_error(sts):
    done = sts("ls", "s3://no-such-bucket", code=1)
    assert re.fullmatch(b"sts-sdk: .*NoSuchBucket.*\n", done.stderr)
    assert done.stdout == b""


DIAGNOSES = {
    "healthy": ({}, True, 0, r"ok +exchange.*ok +session token"),
    "expired": ({"ttl": -100}, True, 1, r"FAIL +expiry +the token expired 1\d\d s ago"),
    "early": ({"nbf": 4e9}, True, 1, r"FAIL +expiry +the token is not valid for another"),
    "audience": ({"aud": "other-app", "azp": None}, True, 1, r"FAIL +audience +none of \['other-app'\]"),
    "role left out": ({}, False, 1, r"FAIL +policy claim.*is missing.*in role mode, with --role-arn ROLE"),
    "unknown policy": ({"policy": "nope"}, False, 1, r"FAIL +policy claim.*'nope'"),
    "large for links": ({"groups": "g" * 4000}, True, 0, r"warn +session token.*refuses in a link"),
    "too large": ({"groups": "g" * 8000}, True, 1, r"FAIL +session token"),
}


@pytest.mark.parametrize("case", DIAGNOSES)
def test_doctor_diagnoses_tokens(says, minio, tmp_path, case):
    claims, with_role, code, expected = DIAGNOSES[case]
    (tmp_path / "token").write_text(token := minio.token("a", **claims))
    said = says("doctor", "--token-file", "token", code=code, AWS_ROLE_ARN=minio.role_arn * with_role)
    assert re.search(expected.replace("ROLE", minio.role_arn), said, re.DOTALL), said
    assert token[-40:] not in said


def test_doctor_names_the_role_where_the_store_gives_no_reason(says, ceph):
    said = says("doctor", code=1, **ceph.environ("a") | {"AWS_ROLE_ARN": f"{ceph.role_arn}x"})
    assert re.search("FAIL +exchange .*a wrong role_arn", said), said


@pytest.mark.slow
def test_doctor_tells_a_missing_policy_from_a_narrow_one(says):
    statement = {"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::photos/home/*"]}
    narrow = {"Version": "2012-10-17", "Statement": [statement]}
    with Sandbox(role_policy=narrow, server_env={"MINIO_IDENTITY_OPENID_ROLE_POLICY_ROLE": "home"}) as store:
        said = says("doctor", code=1, **store.environ("a"))
        assert re.search(f"ok +exchange.*FAIL +policy +.*{store.role_arn} does not exist", said, re.DOTALL), said
        store.add_policy("home", narrow)
        assert re.search(r"ok +policy +.*does not allow listing", says("doctor", **store.environ("a")))


@pytest.mark.slow
def test_doctor_diagnoses_connection_problems(says, minio_tls):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        said = says("doctor", "--endpoint", f"http://127.0.0.1:{unused.getsockname()[1]}", code=1)
    assert re.search(r"FAIL +reachability .*could not connect", said)
    assert re.search(r"FAIL +TLS .*certificate", says("doctor", "--endpoint", minio_tls.endpoint, code=1))
    assert re.search(r"ok +TLS", says("doctor", **minio_tls.environ("a")))


@pytest.mark.slow
async def test_doctor_diagnoses_clock_skew(sts, server):
    server.skew, server.on_s3 = 600, error(403, "AccessDenied")
    said = (await asyncio.to_thread(sts, "doctor", "--endpoint", server.url)).stdout
    assert re.search(rb"warn +clock +this machine's is (599|600|601) s behind", said)


@pytest.mark.slow
def test_signing_in_with_a_browser(minio):
    flags = ["--issuer", minio.issuer.url, "--client-id", minio.issuer.client_id, "--role-arn", minio.role_arn]
    command = [COMMAND, "credentials", "--endpoint", minio.endpoint, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        minio.issuer.approve_device(process.stderr.readline().split()[-1], "dora")
        assert json.loads(process.stdout.read())["SessionToken"]
