"""Finds the identity for `from_env` and the command line, in botocore's order. No source that is set is skipped."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InvalidArgument
from ..models import Credentials
from . import saved_login
from .commands import ProcessCredentials, is_this_process
from .container import ECS_HOST, ContainerCredentials
from .external import ExternalCredentials, read_time
from .identities import AssumeRole, Identity, WebIdentity
from .oidc.github import NEEDS_PERMISSION, URL_VARIABLE, GitHubActions
from .settings import PROFILE_VARIABLES, ROLE_SETTINGS, Settings
from .shared_config import Section, read_sections
from .tokens import Token

STATIC_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SECURITY_TOKEN", "AWS_SESSION_TOKEN")
GITHUB_AUDIENCE = "STS_SDK_GITHUB_AUDIENCE"
_RELATIVE_URI, _FULL_URI = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"
_CONTAINER_TOKEN = "AWS_CONTAINER_AUTHORIZATION_TOKEN"
_SOURCES = (*STATIC_KEYS[:2], "AWS_WEB_IDENTITY_TOKEN_FILE", GITHUB_AUDIENCE, _RELATIVE_URI, _FULL_URI)
_NEEDS_A_SOURCE = ("AWS_ROLE_ARN", "AWS_SESSION_TOKEN", _CONTAINER_TOKEN, f"{_CONTAINER_TOKEN}_FILE")
IDENTITY_VARIABLES = {*STATIC_KEYS, "AWS_CREDENTIAL_EXPIRATION", *_SOURCES, *_NEEDS_A_SOURCE, *PROFILE_VARIABLES}

Found = Identity | Credentials


class Environment(Settings):
    """The settings, and who signs in. `narrowing` has the role, duration and policy that the caller asks for."""

    def client_arguments(self, given: Mapping[str, Any], **narrowing: Any) -> dict[str, Any]:
        """`given`, with what is missing filled in."""
        self.choose_profile()
        if "identity" in given:
            return self.store_arguments(given, None if STATIC_KEYS[0] in self.variables else self.get("role_arn") or "")
        if not self.hides_login and (login := saved_login.read(file := saved_login.path(self.name))):
            self.use_login(login, given)
            return self.signing_in_with(saved_login.SavedToken(login, file), given, **narrowing)
        if (identity := self._identity(narrowing)) is None:
            self.tls_arguments(given)  # a wrong setting is named before a missing one
            raise self._no_identity(given)
        if narrowing and isinstance(identity, Credentials | ExternalCredentials):
            identity = AssumeRole(identity, **self.role(narrowing, is_for_token=False))
        return self.store_arguments({**given, "identity": identity}, "" if isinstance(identity, WebIdentity) else None)

    def signing_in_with(self, token: Token, given: Mapping[str, Any], **narrowing: Any) -> dict[str, Any]:
        """The same, for a token that the caller names."""
        return self.store_arguments({**given, "identity": WebIdentity(token, **self.role(narrowing))}, "")

    @property
    def hides_login(self) -> bool:
        """Whether the variables name an identity that comes before the saved login."""
        sources = _SOURCES if self.name == "default" else _SOURCES[:-2]  # a named profile comes before a container
        return not self.is_explicit and any(name in self.variables for name in sources)

    def role(self, narrowing: dict[str, Any], *, is_for_token: bool = True) -> dict[str, Any]:
        """The options of an exchange. A profile's role counts only if it is meant for a token."""
        counts = is_for_token and not {"source_profile", "credential_source"} & self.profile.keys()
        role = _role_in({key: self.get(key, from_profile=counts) or "" for key in ROLE_SETTINGS})
        saved = {"duration": self.login.duration, "policy": self.login.policy} if self.login else {}
        return role | saved | narrowing

    def _identity(self, narrowing: dict[str, Any]) -> Found | None:
        if not self.is_explicit and (keys := self._keys_in_variables()):
            return keys
        audience = not self.is_explicit and self.variables.get(GITHUB_AUDIENCE)
        if audience and "AWS_WEB_IDENTITY_TOKEN_FILE" not in self.variables:
            return WebIdentity(GitHubActions(audience), **self.role(narrowing))
        if _assumes_role(self.profile):
            return self._assume_role([self.name], narrowing)
        role = {key: self.get(key) or "" for key in ROLE_SETTINGS}
        if found := self._of_profile(self.name, self.profile | role, narrowing):
            return found
        for path in [file] if (file := self.variables.get("BOTO_CONFIG")) else ["/etc/boto.cfg", "~/.boto"]:
            if "aws_access_key_id" in read_sections(path).get("Credentials", {}):
                raise InvalidArgument(f"the keys in {path} are not read: move them to ~/.aws, or set BOTO_CONFIG")
        if "AWS_CREDENTIAL_FILE" in self.variables:
            raise InvalidArgument("AWS_CREDENTIAL_FILE is not read: unset it, and use AWS_SHARED_CREDENTIALS_FILE")
        return self._container()

    def _keys_in_variables(self) -> Credentials | None:
        try:
            expiry = read_time(text) if (text := self.variables.get("AWS_CREDENTIAL_EXPIRATION")) else None
        except ValueError:
            raise InvalidArgument("AWS_CREDENTIAL_EXPIRATION is not an ISO 8601 time: unset it") from None
        if (keys := _keys(self.variables, STATIC_KEYS, "", expiry)) and expiry and expiry.timestamp() <= time.time():
            raise InvalidArgument(f"by AWS_CREDENTIAL_EXPIRATION, the keys in the variables expired at {expiry}")
        return keys

    def _container(self) -> Identity | None:
        file = self.variables.get(f"{_CONTAINER_TOKEN}_FILE")
        token = Path(file) if file else self.variables.get(_CONTAINER_TOKEN)
        if path := self.variables.get(_RELATIVE_URI):
            return ContainerCredentials(f"http://{ECS_HOST}{path}", token, _RELATIVE_URI)
        return ContainerCredentials(url, token) if (url := self.variables.get(_FULL_URI)) else None

    def _of_profile(self, name: str, profile: Section, narrowing: dict[str, Any]) -> Found | None:
        """A profile's own identity, which no other profile signs for."""
        key_names, where = tuple(map(str.lower, STATIC_KEYS)), f" in profile {name!r}"
        if file := profile.get("web_identity_token_file"):
            return WebIdentity(Path(os.path.expanduser(file)), **_role_in(profile) | narrowing)
        _refuse(name, profile, "sso_account_id", "sso_role_name")
        if "aws_access_key_id" in profile and (keys := _keys(self.files.credentials.get(name, {}), key_names, where)):
            return keys
        _refuse(name, profile, "login_session")
        if (line := profile.get("credential_process")) and not is_this_process(line, name):
            return ProcessCredentials(line, name)
        if (keys := _keys(profile, key_names, where)) is None:
            _refuse(name, profile, "sso_session", "sso_start_url")
        return keys

    def _assume_role(self, chain: list[str], narrowing: dict[str, Any]) -> Identity:
        """The role of the last profile in `chain`, each of which is the `source_profile` of the one before."""
        profile = self.files.profiles[name := chain[-1]]
        _refuse(name, profile, "mfa_serial")
        if ("source_profile" in profile) == ("credential_source" in profile):
            raise InvalidArgument(
                f"the role_arn in profile {name!r} needs one of web_identity_token_file, source_profile and "
                "credential_source, or `sts-sdk login --profile`"
            )
        if parent := profile.get("source_profile"):
            if (other := self.files.profiles.get(parent)) is None:
                raise self.files.no_such_profile(parent)
            is_role = _assumes_role(other) and "aws_access_key_id" not in other
            if parent in chain and (is_role or parent != name):
                raise InvalidArgument(f"source_profile goes in a circle: {' > '.join([*chain, parent])}")
            source = self._assume_role([*chain, parent], {}) if is_role else self._of_profile(parent, other, {})
        elif (kind := profile["credential_source"]) in ("Environment", "EcsContainer"):
            source = self._container() if kind == "EcsContainer" else self._keys_in_variables()
        else:
            raise _unsupported(name, f"credential_source = {kind}")
        if source is None:
            raise InvalidArgument(f"the source_profile or credential_source of profile {name!r} has no credentials")
        if not (duration := profile.get("duration_seconds", "0")).isdecimal():
            raise InvalidArgument(f"duration_seconds in profile {name!r} must be a whole number")
        options: dict[str, Any] = _role_in(profile | self._flags) | {"role_arn": profile["role_arn"]}
        options.update(external_id=profile.get("external_id"), duration=int(duration) or None)
        return AssumeRole(source, **options | narrowing)

    def _no_identity(self, given: Mapping[str, Any]) -> InvalidArgument:
        """Says what was looked for, and what was nearly right."""
        from difflib import get_close_matches  # slow to import

        variables, known = self.variables, (*_SOURCES, *_NEEDS_A_SOURCE, "AWS_PROFILE")
        seen = [f"{name} is empty" for name in known if self.as_given.get(name) == ""]
        seen += [f"{name} is set, but is no identity alone" for name in _NEEDS_A_SOURCE if name in variables]
        seen += [f"{name} does not count when a profile is asked for" for name in _SOURCES if name in variables]
        for name in variables.keys() - {*known, "AWS_CONFIG_FILE"}:
            seen += [f"{name} may mean {meant}" for meant in get_close_matches(name.upper(), known, 1, 0.82)]
        if URL_VARIABLE in variables or "GITHUB_ACTIONS" in variables:
            permission = "" if URL_VARIABLE in variables else f", and {NEEDS_PERMISSION}"
            seen.append(f"this is GitHub Actions: set {GITHUB_AUDIENCE} to the store's client id{permission}")
        if "GITLAB_CI" in variables:
            seen.append("this is GitLab CI: declare id_tokens, and save the token in AWS_WEB_IDENTITY_TOKEN_FILE")
        if self.serves_a_profile or "credential_process" in self.profile:
            seen.append("this very command is a profile's credential_process: run `sts-sdk login`, or add --profile")
        if others := sorted({*self.files.profiles, *saved_login.names()} - {self.name}):
            seen.append(f"AWS_PROFILE could choose {', '.join(map(repr, others)):.300}")
        if "endpoint" not in given and not self.get("endpoint_url") and not self.get("s3.endpoint_url"):
            seen.append("a store other than AWS also needs AWS_ENDPOINT_URL")
        return InvalidArgument(
            f"no identity is set. Looked for {', '.join(_SOURCES)}, a login saved by `sts-sdk login`, and profile "
            f"{self.name!r} in {' and '.join(self.files.paths)}, and never at EC2's metadata service"
            + (f". Note that {'; '.join(seen)}" if seen else "")
        )


def _role_in(profile: Section) -> dict[str, Any]:
    return {"role_arn": profile.get("role_arn") or None, "session_name": profile.get("role_session_name") or None}


def _assumes_role(profile: Section) -> bool:
    return "role_arn" in profile and "web_identity_token_file" not in profile


def _keys(place: Section, names: tuple[str, ...], where: str, expiry: Any = None) -> Credentials | None:
    access_key, secret_key, older_token, token = map(place.get, names)
    if access_key and secret_key:
        return Credentials(access_key, secret_key, older_token or token, expiry)
    if access_key or secret_key:
        raise InvalidArgument(f"{names[1 if access_key else 0]} is not set{where}, but the other half of the key is")
    return None


def _refuse(name: str, profile: Section, *settings: str) -> None:
    for setting in filter(profile.get, settings):
        raise _unsupported(name, f"{setting} (SSO)" if setting.startswith("sso_") else setting)


def _unsupported(name: str, setting: str) -> InvalidArgument:
    return InvalidArgument(
        f"profile {name!r} needs {setting}, which sts_sdk lacks. Choose another profile, or one whose "
        f"credential_process is `aws configure export-credentials --profile {name}`"
    )
