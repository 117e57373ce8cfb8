"""`exec`: runs a command on temporary credentials, and with --refresh serves it new ones."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import socketserver
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import NoReturn

import click

from .. import blocking
from .._auth.environment import IDENTITY_VARIABLES
from .._http.network import without_proxy
from .._stores import default_endpoint
from ..errors import Error
from ..interop import _credentials
from ..models import Credentials
from .flags import Flags, store_flags
from .output import say

HOST = "127.0.0.1"
# With these a job could reach another store or sign in as another. Some SDKs read the aliases, and any letter case.
_HIDDEN = (
    *IDENTITY_VARIABLES,
    *("ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"),
    *("AWS_ACCESS_KEY", "AWS_SECRET_KEY", "AWS_TOKEN", "AWS_CREDENTIAL_FILE", "AWS_CREDENTIAL_PROFILES_FILE"),
    *("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"),
)
# SDKs try these before the container variables.
_EARLIER_FILES = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG")
_IS_WINDOWS = os.name == "nt"
_BATCH_SYNTAX = frozenset('&|<>^%!"\r\n')
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGBREAK")
_FORWARDED = (*_FROM_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM")


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("--refresh", is_flag=True, help="Renew the credentials for as long as COMMAND runs.")
@store_flags
def execute(flags: Flags, command: tuple[str, ...], refresh: bool) -> None:
    """Run COMMAND with temporary credentials. They are renewed only with --refresh."""
    arguments = flags.client_arguments()
    if refresh and isinstance(arguments["identity"], Credentials):
        raise click.UsageError(
            "--refresh cannot renew keys from AWS_ACCESS_KEY_ID or a profile: unset them, or add --duration"
        )
    with blocking.Client(**arguments) as client:
        keys = client.credentials()
        environment = _environment(client, flags.environment.ca_bundle)
        if claims := getattr(keys, "_payload", ""):  # finds the OIDC token in a variable of any name, as CI has it
            environment = {name: value for name, value in environment.items() if claims not in value}
        if refresh:
            with serving(client) as variables:
                status = _run(command, environment | _without_other_sources() | variables)
    if refresh:
        _exit_as(status)
    if _IS_WINDOWS:  # its `execvpe` splits arguments at spaces, and exits with 0 at once
        _exit_as(_run(command, environment | keys.to_env()))
    if hasattr(signal, "SIGPIPE"):  # Python ignores it, and the command would inherit that
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with _starting(command):
        os.execvpe(command[0], command, environment | keys.to_env())


def _environment(client: blocking.Client, ca_bundle: str | None) -> dict[str, str]:
    """Our variables, with the store's address and without our identity."""
    sts = client._async._cache.source.sts
    environment = {name: value for name, value in os.environ.items() if name.upper() not in _HIDDEN}
    environment |= {"AWS_REGION": client.region, "AWS_DEFAULT_REGION": client.region}
    if client.endpoints[0].startswith("http:"):
        environment["AWS_ALLOW_HTTP"] = "true"
    fips, dualstack = (os.getenv(f"AWS_USE_{kind}_ENDPOINT", "").lower() == "true" for kind in ("FIPS", "DUALSTACK"))
    if client.endpoints[0] != default_endpoint(client.region, None, fips, dualstack):  # which SDKs find by themselves
        environment.pop("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", None)
        environment["AWS_ENDPOINT_URL_S3"] = client.endpoints[0]
    if sts.store.default_sts is None:  # a cloud's other services have endpoints of their own
        environment |= {"AWS_ENDPOINT_URL": client.endpoints[0], "AWS_ENDPOINT_URL_STS": str(sts.nodes[0].origin)}
    if ca_bundle:
        environment["AWS_CA_BUNDLE"] = ca_bundle
    return environment


def _without_other_sources() -> dict[str, str]:
    """A failed renewal must not lead to the machine's own role, and the server's token is not for a proxy."""
    variables = {
        "AWS_EC2_METADATA_DISABLED": "true",
        **without_proxy(HOST),
        **dict.fromkeys(_EARLIER_FILES, os.devnull),
    }
    # Without boto3, polars takes the first keys in this file, whatever the variables say. It would send this token
    # with them, so that they are refused. Credentials from our server bring their own.
    with contextlib.suppress(OSError, RuntimeError):
        if b"aws_access_key_id" in Path("~/.aws/credentials").expanduser().read_bytes():
            variables["AWS_TOKEN"] = "install-boto3-for-polars"
    return variables


@contextlib.contextmanager
def _starting(command: tuple[str, ...]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        say(f"cannot run {command[0]!r}: {getattr(error, 'strerror', error)}")
        sys.exit(127)


def _run(command: tuple[str, ...], environment: dict[str, str]) -> int:
    """Run the command to its end, and pass our signals on to it."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        elif signal.Signals(number).name not in _FROM_KEYBOARD or not _is_in_foreground():
            child.send_signal(number)

    for number in (getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which the command inherits
            signal.signal(number, forward)
    with _starting(command):
        command = _for_windows(command) if _IS_WINDOWS else command
        child = subprocess.Popen(command, env=environment, close_fds=False)  # it gets the shell's, and none of ours
    for number in early:
        child.send_signal(signal.SIGTERM if _IS_WINDOWS else number)
    return child.wait()


def _for_windows(command: tuple[str, ...]) -> tuple[str, ...]:
    """Find the program as a shell would: `npm` is `npm.cmd`. Windows runs such a file through cmd.exe."""
    command = (shutil.which(command[0]) or command[0], *command[1:])
    if command[0].rstrip(". ").lower().endswith((".bat", ".cmd")) and (found := _BATCH_SYNTAX & set("".join(command))):
        raise ValueError(f"it is a batch file, so cmd.exe would read {min(found)!r} as code. Run the program behind it")
    return command


def _is_in_foreground() -> bool:
    """Whether the terminal sends Ctrl-C to the command too. A second one would cut its clean-up short."""
    if _IS_WINDOWS:
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _exit_as(status: int) -> NoReturn:
    """End as the command did: with its code, or by its signal."""
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    if status >= 1 << 31:  # Windows' code for a crash, which Python passes on only as a signed number
        sys.exit(status - (1 << 32))
    sys.exit(status if status >= 0 else 128 - status)


@contextlib.contextmanager
def serving(client: blocking.Client) -> Iterator[dict[str, str]]:
    """Serve until the block ends. Yields the variables that lead an SDK to the server."""
    with _CredentialsServer(client) as server, tempfile.TemporaryDirectory(prefix="sts-sdk-") as private:
        # Some libraries take the token only as a file, and the JavaScript SDK warns if it gets both forms.
        (token_file := Path(private, "token")).write_text(server.token)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{HOST}:{server.server_address[1]}/credentials",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(token_file),
            }
        finally:
            server.shutdown()


class _CredentialsServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128  # a job's workers all start at once

    def __init__(self, client: blocking.Client):
        super().__init__((HOST, 0), _CredentialsHandler)
        self.client, self.token = client, secrets.token_urlsafe(32)
        self.last_failure: type[Error] | None = None

    def handle_error(self, request: object, client_address: object) -> None:
        """A caller that hangs up must not put a traceback among the job's output."""


class _CredentialsHandler(BaseHTTPRequestHandler):
    server: _CredentialsServer
    timeout = 5

    def do_GET(self) -> None:
        server = self.server
        if not secrets.compare_digest(self.headers.get("Authorization", "").encode(), server.token.encode()):
            return self._reply(401, {"code": "Unauthorized", "message": "send the token from its file"})
        try:
            keys = _credentials(server.client._async).to_dict()
        except Error as error:
            if server.last_failure is not type(error):  # the job may ask at each of its requests
                say(f"cannot renew the credentials: {error}")
            server.last_failure = type(error)
            return self._reply(503, {"code": type(error).__name__, "message": str(error)})
        server.last_failure = None
        fields = {name: keys[name] for name in ("AccessKeyId", "SecretAccessKey", "Expiration")}
        self._reply(200, fields | {"Token": keys.get("SessionToken", "")})

    def _reply(self, status: int, fields: dict[str, str]) -> None:
        body = json.dumps(fields).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        pass
