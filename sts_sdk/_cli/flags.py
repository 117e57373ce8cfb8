"""The flags for the endpoint and identity. They override the `AWS_*` variables, and those the saved login."""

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
from .._auth.environment import Environment
from .._auth.oidc.grants import DeviceCode, DevicePrompt, prompt_text
from .._auth.oidc.provider import issuer_url
from .._auth.tokens import Token
from .._base.arguments import parse_origin
from ..errors import InvalidArgument
from . import saved_login
from .output import say_skipped
from .saved_login import SavedLogin, SavedToken

STATIC_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")

# No flag takes a secret. Flag: (the variable that it overrides, its value in the help, help)
_FLAGS = {
    "endpoint": ("AWS_ENDPOINT_URL", "URL", "The store. Separate a cluster's nodes with commas."),
    "sts_endpoint": ("AWS_ENDPOINT_URL_STS", "URL", "Its STS, if that lives elsewhere."),
    "region": ("AWS_REGION", "NAME", "The region."),
    "ca_bundle": ("AWS_CA_BUNDLE", "FILE", "Certificates to trust."),
    "token_file": ("AWS_WEB_IDENTITY_TOKEN_FILE", "FILE", "Holds the OIDC token."),
    "role_arn": ("AWS_ROLE_ARN", "ARN", "The role. Leave it out for MinIO's claim mode."),
    "session_name": ("AWS_ROLE_SESSION_NAME", "NAME", "The role session's name."),
    "duration": (None, "SECONDS", "How long the credentials last."),
    "policy_file": (None, "FILE", "A session policy, as JSON."),
    "issuer": (None, "URL", "Sign in at this OIDC provider with a browser, in place of a token file."),
    "client_id": (None, "ID", "The OAuth client for --issuer."),
}


def store_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to `command`, and pass it their `Flags` as its first argument."""

    @functools.wraps(command)
    def wrapper(**options: Any) -> Any:
        return command(Flags({name: options.pop(name) for name in _FLAGS}), **options)

    decorated: Callable[..., Any] = wrapper
    for name, (variable, metavar, text) in reversed(_FLAGS.items()):
        kind = int if name == "duration" else str
        text += f" [{variable}]" if variable else ""
        spellings = [f"--{name.replace('_', '-')}", *(["--endpoint-url"] if name == "endpoint" else [])]
        decorated = click.option(*spellings, name, type=kind, metavar=metavar, help=text)(decorated)
    return decorated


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
        for name in ("endpoint", "sts_endpoint", "token_file"):
            if flags[name] is not None and not flags[name].strip():  # as from an unset shell variable
                raise click.UsageError(f"--{name.replace('_', '-')} is empty")
        self._flags = flags
        self._variables = _variables(flags)
        self.environment = Environment(self._variables)
        if re.search(r"^eyJ|eyJ[\w-]+\.eyJ", self.environment["AWS_WEB_IDENTITY_TOKEN_FILE"] or ""):
            raise InvalidArgument("the token file's name looks like a token: save the token in a file, and name that")
        self.narrowing = {name: flags[name] for name in ("duration", "role_arn") if flags[name] not in (None, "")}
        if flags["policy_file"] is not None:
            self.narrowing["policy"] = _read_policy(flags["policy_file"])
        if bool(flags["issuer"]) != bool(flags["client_id"]):
            raise click.UsageError("--issuer and --client-id go together")
        self.oauth_client = (issuer_url(flags["issuer"]), flags["client_id"].strip()) if flags["issuer"] else None

    def client_arguments(self) -> dict[str, Any]:
        if self.oauth_client:
            login = saved_login.read()
            if login is None or (login.issuer, login.client_id) != self.oauth_client:
                return self.signing_in_with(DeviceCode(*self.oauth_client, prompt=show_prompt))
            self.keep_limits_of(login)
            return self.signing_in_with(SavedToken(login))
        if not self.environment.has_identity and (login := saved_login.read()):
            self.fill_in_from(login)
            return self.signing_in_with(SavedToken(login))
        return self.signing_in_with(None)

    def signing_in_with(self, token: Token | None) -> dict[str, Any]:
        """`Client`'s arguments, with a token from an identity provider or else the identity that the variables name."""
        arguments = self.environment.client_arguments({"on_event": say_skipped, "identity": None})
        return arguments | {"identity": self.environment.identity(token, **self.narrowing)}

    def keep_limits_of(self, login: SavedLogin) -> None:
        """For a command that repeats the login's issuer: its policy always holds, and at its own store the rest too."""
        self.narrowing = {"policy": login.policy} | self.narrowing
        with contextlib.suppress(InvalidArgument):  # the command names another store
            self.fill_in_from(login)

    def fill_in_from(self, login: SavedLogin) -> None:
        """Take what is not set from the login. Its token must not go to a store that it was not made for."""
        endpoints = [parse_origin(url, "endpoint") for url in login.endpoints]
        exchanges = [parse_origin(login.sts_endpoint, "sts_endpoint")] if login.sts_endpoint else []
        named, sts = self._named_store(), self.environment["AWS_ENDPOINT_URL_STS"]
        sts = named["sts_endpoint"] if named else sts
        for url, known in [*((url, endpoints) for url in named.get("endpoint", ())), (sts, endpoints + exchanges)]:
            if url and parse_origin(url, "endpoint") not in known:
                raise InvalidArgument(
                    f"the saved login is for {login.endpoints[0]}, not {url}. "
                    f"To use it there too, add --issuer {login.issuer} --client-id {login.client_id}"
                )
        self._variables |= {
            "AWS_ENDPOINT_URL": ",".join(named.get("endpoint", login.endpoints)),
            "AWS_ENDPOINT_URL_STS": sts or login.sts_endpoint or "",
            "AWS_ENDPOINT_URL_S3": "",
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "",
        }
        self._variables["AWS_REGION"] = self.environment["AWS_REGION"] or self.environment["AWS_DEFAULT_REGION"] or ""
        for name in ("region", "ca_bundle", "role_arn", "session_name"):
            variable = str(_FLAGS[name][0])
            if self._flags[name] is None and not self.environment[variable]:
                self._variables[variable] = getattr(login, name) or ""
        self.narrowing = {"duration": login.duration, "policy": login.policy} | self.narrowing

    def _named_store(self) -> dict[str, Any]:
        """`Client`'s arguments for the store that the flags and variables name. Empty if they name none."""
        with contextlib.suppress(InvalidArgument):
            return self.environment.client_arguments({"identity": None, "ssl_context": None})
        return {}


def show_prompt(prompt: DevicePrompt) -> None:
    """Ask for the browser sign-in. boto3 hides the stderr of a `credential_process`, so use the terminal too."""
    line = prompt_text(prompt)
    click.echo(line, err=True)
    if not sys.stderr.isatty():
        with contextlib.suppress(OSError), open("CONOUT$" if os.name == "nt" else "/dev/tty", "w") as terminal:
            click.echo(line, terminal)


def _variables(flags: dict[str, Any]) -> dict[str, str]:
    variables = dict(os.environ)
    # Ignore keys that an earlier `credentials` command exported, or they could never be renewed.
    has_exported_keys = variables.get("AWS_CREDENTIAL_EXPIRATION") and variables.get("AWS_WEB_IDENTITY_TOKEN_FILE")
    is_renewal = has_exported_keys and click.get_current_context().info_name in ("credentials", "exec")
    # A flag overrides every variable for the same setting.
    if flags["endpoint"] is not None:
        variables |= dict.fromkeys(
            ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL_STS", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"), ""
        )
    if flags["token_file"] is not None or flags["issuer"] or is_renewal:
        variables |= dict.fromkeys(STATIC_KEYS, "")
    return variables | {
        variable: flags[name] for name, (variable, *_) in _FLAGS.items() if variable and flags[name] is not None
    }


def _read_policy(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise InvalidArgument(f"the policy file {path!r} is not UTF-8: save it as that") from None
