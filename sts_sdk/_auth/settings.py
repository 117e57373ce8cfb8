"""Which store is meant, and how to reach it: by the flags, the `AWS_*` variables, a saved login and the profile."""

import contextlib
import os
import ssl
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from .._base.arguments import nonempty, parse_origin
from .._stores import default_endpoint
from ..errors import InvalidArgument
from . import saved_login
from .commands import is_this_process
from .saved_login import SavedLogin
from .shared_config import Section, SharedConfig

PROFILE_VARIABLES = ("AWS_DEFAULT_PROFILE", "AWS_PROFILE")
ROLE_SETTINGS = ("web_identity_token_file", "role_arn", "role_session_name")
# Any other setting's variable is its name in capitals, after AWS_. The first that is set counts.
_VARIABLES = {
    "s3.endpoint_url": ("AWS_ENDPOINT_URL_S3",),
    "sts.endpoint_url": ("AWS_ENDPOINT_URL_STS",),
    "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
}


def variables_of(setting: str) -> tuple[str, ...]:
    """The variables that override a profile's setting."""
    return _VARIABLES.get(setting, (f"AWS_{setting.upper()}",))


class Settings:
    """Settings by their names in a profile. An empty variable counts as not set, and an empty flag as none wanted."""

    def __init__(self, variables: Mapping[str, str], profile: str | None = None, flags: Section | None = None):
        self.as_given = {name: value.strip() for name, value in variables.items()}
        self.variables = {name: value for name, value in self.as_given.items() if value}
        self.is_explicit = profile is not None  # then no variable names the identity, as in botocore
        chosen = _first(self.variables, *PROFILE_VARIABLES) if profile is None else nonempty(profile, "profile")
        self.name = self._chosen = chosen or "default"
        self.login: SavedLogin | None = None  # once it is in use
        self.allows_http = self.variables.get("AWS_ALLOW_HTTP", "").lower() in ("true", "1")
        self._flags = flags or {}

    @cached_property
    def files(self) -> SharedConfig:
        """The shared config and credentials files, read at their first use."""
        return SharedConfig(self.as_given)

    @property
    def profile(self) -> Section:
        """The chosen profile. A login that was made for none takes nothing from the default one."""
        if self.name == "default" and (self.login or self.serves_a_profile):
            return {}
        found = self.files.profiles.get(self.name, {})
        services = self.files.services.get(found.get("services", ""), {})
        if "services" in found and not services:
            raise InvalidArgument(f"profile {self.name!r} needs a [services {found['services']}] section")
        return found | {key: services.get(key, "") for key in ("s3.endpoint_url", "sts.endpoint_url")}

    @cached_property
    def serves_a_profile(self) -> bool:
        """Whether we run as some profile's `credential_process`. It must not get the default profile's identity."""
        return not self.is_explicit and any(
            is_this_process(profile.get("credential_process", ""), name if name == self._chosen else None)
            for name, profile in self.files.profiles.items()
        )

    def choose_profile(self) -> None:
        """Check that a named profile exists. One whose `credential_process` we are cannot be ours too."""
        if self.name == "default" or os.path.isfile(saved_login.path(self.name)):
            return
        if self.name not in self.files.profiles:
            raise self.files.no_such_profile(self.name)
        process = self.profile.get("credential_process")
        if process and not self.is_explicit and is_this_process(process, self.name):
            self.name = "default"

    def get(self, key: str, *, from_profile: bool = True) -> str | None:
        """A setting, from the first place that has it."""
        if key in self._flags:
            return self._flags[key].strip() or None
        if not (self.is_explicit and key in ROLE_SETTINGS) and (value := _first(self.variables, *variables_of(key))):
            return value
        if self.login and key in ("region", "ca_bundle", "role_arn", "role_session_name"):
            saved: str | None = getattr(self.login, key.replace("role_session", "session"))
            return saved
        return self.profile.get(key) if from_profile else None

    def fingerprint(self) -> str:
        """Changes when a new client would get other settings or another user. It holds secrets."""
        token = b""
        path = os.path.expanduser(self.get("web_identity_token_file") or "")
        with contextlib.suppress(OSError), open(path, "rb") as file:
            token = file.read(1 << 17)
        variables = sorted(item for item in self.variables.items() if item[0].startswith(("AWS_", "STS_SDK_")))
        login = saved_login.read(saved_login.path(self.name), ignore_damage=True)  # its repr has no refresh token
        return repr((variables, token, login, self.files.profiles, self.files.services))

    def _is_on(self, key: str) -> bool:
        return (self.get(key) or "").lower() == "true"

    def use_login(self, login: SavedLogin, given: Mapping[str, Any]) -> None:
        """Take what is not set from the login. Its token must not go to a store that it was not made for."""
        self.login = login
        stores, sts = self._named_urls(given)
        endpoints = [parse_origin(url, "endpoint") for url in login.endpoints]
        exchanges = [parse_origin(login.sts_endpoint, "sts_endpoint")] if login.sts_endpoint else []
        for url, known in [*((url, endpoints) for url in stores), (sts, endpoints + exchanges)]:
            if url and parse_origin(url, "endpoint") not in known:
                self.login = None
                raise InvalidArgument(
                    f"the saved login is for {login.endpoints[0]}, not {url}. To use it there too, "
                    f"give `sts-sdk` or `sts-sdk login` --issuer {login.issuer} --client-id {login.client_id}"
                )

    def _named_urls(self, given: Mapping[str, Any]) -> tuple[list[str], str | None]:
        """The store's URLs, and that of its STS if it is another."""
        keys = ("endpoint_url", "s3.endpoint_url", "sts.endpoint_url")
        places = [self._flags, {key: self.variables.get(variables_of(key)[0], "") for key in keys}, self.profile]
        if self._is_on("ignore_configured_endpoint_urls"):
            del places[1:]
        if "endpoint" in given:  # then only an STS that is named as such counts, and not the default profile's
            places = [{keys[2]: place.get(keys[2], "")} for place in places[: 2 if self.name == "default" else 3]]
        store, sts = (next(filter(None, (_first(place, own, keys[0]) for place in places)), None) for own in keys[1:])
        stores = given.get("endpoint", store and store.split(",")) or []
        return [stores] if isinstance(stores, str) else stores, given.get("sts_endpoint", None if sts == store else sts)

    def store_arguments(self, given: Mapping[str, Any], role_arn: str | None) -> dict[str, Any]:
        """`Client`'s arguments. The identity's role, or else `role_arn`, must be a cloud's for it to be the default."""
        role_arn = getattr(given["identity"], "_role_arn", None) or role_arn
        stores, sts = self._named_urls(given)
        if not stores and self.name != "default":  # its login then says which store is meant, whoever signs in
            self.login = self.login or saved_login.read(saved_login.path(self.name))
        if self.login:
            stores, sts = stores or self.login.endpoints, sts or self.login.sts_endpoint
        region = given.get("region") or self.get("region")
        fips = self._is_on("use_fips_endpoint")
        dualstack = self._is_on("use_dualstack_endpoint") or self._is_on("s3.use_dualstack_endpoint")
        if not stores and "endpoint" not in given:
            # A token that is meant for another store must not go to a cloud because a variable was forgotten.
            if not region or (endpoint := default_endpoint(region, role_arn, fips, dualstack)) is None:
                raise InvalidArgument(
                    "set AWS_ENDPOINT_URL (in a profile, endpoint_url) to the store's address or, for AWS, "
                    "AWS_REGION and AWS_ROLE_ARN"
                )
            stores = [endpoint]
        for word in ["fips"] * fips + ["dualstack"] * dualstack:
            if not all(word in str(url).lower() for url in stores):
                raise InvalidArgument(
                    f"AWS_USE_{word.upper()}_ENDPOINT or use_{word}_endpoint is true, but another endpoint is named: "
                    "set the variable to false, or name none"
                )
        arguments: dict[str, Any] = {"endpoint": stores, "sts_endpoint": sts, "allow_http": self.allows_http}
        if addressing := self.get("s3.addressing_style"):
            arguments["addressing"] = addressing
        return {**arguments, **self.tls_arguments(given), **given, "region": region}

    def tls_arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The `ssl_context`, if a CA bundle is named and none is given."""
        if "ssl_context" in given or not (bundle := self.ca_bundle):
            return {}
        try:
            return {"ssl_context": ssl.create_default_context(cafile=bundle)}
        except OSError as error:
            raise InvalidArgument(f"AWS_CA_BUNDLE or ca_bundle {bundle!r} is no readable PEM file: {error}") from None

    @property
    def ca_bundle(self) -> str | None:
        """The absolute path of the certificates to trust."""
        return (bundle := self.get("ca_bundle")) and os.path.abspath(os.path.expanduser(bundle))


def _first(place: Mapping[str, str], *names: str) -> str | None:
    return next(filter(None, map(place.get, names)), None)
