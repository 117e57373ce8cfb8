"""The flags for the endpoint and identity. They override the variables, the saved login and the profile."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from .. import blocking
from .._auth import saved_login
from .._auth.commands import TokenCommand
from .._auth.environment import GITHUB_AUDIENCE, STATIC_KEYS, Environment
from .._auth.oidc.github import GitHubActions
from .._auth.oidc.grants import DeviceCode, DevicePrompt, prompt_text
from .._auth.oidc.provider import issuer_url
from .._auth.saved_login import SavedLogin, SavedToken
from .._auth.settings import variables_of
from .._auth.tokens import Token
from ..errors import InvalidArgument
from .output import say_skipped

# No flag takes a secret. Flag: (the setting that it overrides, as a profile names it; its value in the help; help)
_FLAGS: dict[str, tuple[str | None, str, str]] = {
    "profile": ("profile", "NAME", "A profile in ~/.aws, or a login saved under this name."),
    "endpoint": ("endpoint_url", "URL", "The store. Separate a cluster's nodes with commas."),
    "sts_endpoint": ("sts.endpoint_url", "URL", "Its STS, if that lives elsewhere."),
    "region": ("region", "NAME", "The region."),
    "ca_bundle": ("ca_bundle", "FILE", "Certificates to trust."),
    "token_file": ("web_identity_token_file", "FILE", "Holds the OIDC token."),
    "token_command": (None, "COMMAND", "Prints the OIDC token. It runs, without a shell, for each exchange."),
    "github_audience": (None, "AUDIENCE", f"Use the GitHub Actions job's token for this audience. [{GITHUB_AUDIENCE}]"),
    "role_arn": ("role_arn", "ARN", "The role. Leave it out for MinIO's claim mode."),
    "session_name": ("role_session_name", "NAME", "The role session's name."),
    "duration": (None, "SECONDS", "How long the credentials last."),
    "policy_file": (None, "FILE", "A session policy, as JSON."),
    "issuer": (None, "URL", "Sign in at this OIDC provider with a browser, in place of a token file."),
    "client_id": (None, "ID", "The OAuth client for --issuer."),
}
_TOKEN_FLAGS = ("token_file", "token_command", "github_audience", "issuer")


def store_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to `command`, and pass it their `Flags` as its first argument."""

    @functools.wraps(command)
    def wrapper(**options: Any) -> Any:
        return command(Flags({name: options.pop(name) for name in _FLAGS}), **options)

    for name, (setting, metavar, text) in reversed(_FLAGS.items()):
        text += f" [{variables_of(setting)[0]}]" if setting else ""
        spellings = [f"--{name.replace('_', '-')}", *(["--endpoint-url"] if name == "endpoint" else [])]
        click.option(*spellings, name, type=int if name == "duration" else str, metavar=metavar, help=text)(wrapper)
    return wrapper


def with_client(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to `command`, and pass it the blocking client that they ask for as its first argument."""

    @functools.wraps(command)
    def wrapper(flags: Flags, **options: Any) -> Any:
        with blocking.Client(**flags.client_arguments()) as client:
            return command(client, **options)

    return store_flags(wrapper)


class Flags:
    """The store and identity that the flags and variables ask for."""

    def __init__(self, flags: dict[str, Any]):
        for name in ("profile", "endpoint", "sts_endpoint", *_TOKEN_FLAGS[:-1]):
            if flags[name] is not None and not flags[name].strip():  # as from an unset shell variable
                raise click.UsageError(f"--{name.replace('_', '-')} is empty")
        if sum(bool(flags[name]) for name in _TOKEN_FLAGS) > 1:
            raise click.UsageError("give only one of --token-file, --token-command, --github-audience and --issuer")
        self._flags = flags
        settings = {key: flags[name] for name, (key, _, _) in _FLAGS.items() if key and flags[name] is not None}
        self.environment = Environment(_variables(), flags["profile"], settings)
        token_file = flags["token_file"] or os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE", "")
        if re.search(r"^\s*eyJ|eyJ[\w-]+\.eyJ", token_file):
            raise InvalidArgument("the token file's name looks like a token: save the token in a file, and name that")
        self.narrowing = {name: flags[name] for name in ("duration", "role_arn") if flags[name] not in (None, "")}
        if flags["policy_file"] is not None:
            self.narrowing["policy"] = _read_policy(flags["policy_file"])
        if bool(flags["issuer"]) != bool(flags["client_id"]):
            raise click.UsageError("--issuer and --client-id go together")
        self.oauth_client = (issuer_url(flags["issuer"]), flags["client_id"].strip()) if flags["issuer"] else None

    def client_arguments(self) -> dict[str, Any]:
        self.environment.choose_profile()
        if (token := self._token()) is None:
            return self.environment.client_arguments({"on_event": say_skipped}, **self.narrowing)
        return self.environment.signing_in_with(token, {"on_event": say_skipped}, **self.narrowing)

    def _token(self) -> Token | None:
        if self.oauth_client:
            login = saved_login.read(file := saved_login.path(self.environment.name))
            if login is None or (login.issuer, login.client_id) != self.oauth_client:
                return DeviceCode(*self.oauth_client, prompt=show_prompt)
            self.keep_limits_of(login)
            return SavedToken(login, file)
        if audience := self._flags["github_audience"]:
            return GitHubActions(audience)
        if command := self._flags["token_command"]:
            return TokenCommand(command)
        return Path(name.strip()) if (name := self._flags["token_file"]) else None

    def keep_limits_of(self, login: SavedLogin) -> None:
        """For a command that repeats the login's issuer: its policy always holds, and at its own store the rest too."""
        self.narrowing = {"policy": login.policy} | self.narrowing
        with contextlib.suppress(InvalidArgument):  # the command names another store
            self.environment.use_login(login, {})


def show_prompt(prompt: DevicePrompt) -> None:
    """Ask for the browser sign-in. boto3 hides the stderr of a `credential_process`, so use the terminal too."""
    line = prompt_text(prompt)
    click.echo(line, err=True)
    if not sys.stderr.isatty():
        with contextlib.suppress(OSError), open("CONOUT$" if os.name == "nt" else "/dev/tty", "w") as terminal:
            click.echo(line, terminal)


def _variables() -> dict[str, str]:
    """Without the keys that an earlier `credentials` command exported, or they could never be renewed."""
    can_renew = os.getenv("AWS_WEB_IDENTITY_TOKEN_FILE") or os.getenv(GITHUB_AUDIENCE)
    is_renewal = can_renew and click.get_current_context().info_name in ("credentials", "exec")
    dropped = STATIC_KEYS if is_renewal and os.getenv("AWS_CREDENTIAL_EXPIRATION") else ()
    return {name: value for name, value in os.environ.items() if name not in dropped}


def _read_policy(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise InvalidArgument(f"the policy file {path!r} is not UTF-8: save it as that") from None
