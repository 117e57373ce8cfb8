"""`login` and `logout`."""

import asyncio
import os
from pathlib import Path

import click

from .. import blocking
from .._auth import saved_login
from .._auth.oidc.grants import DeviceCode
from .._auth.oidc.provider import discover, secure_url, split_url
from .._auth.saved_login import SavedLogin
from .._auth.settings import Settings
from .._base.sigv4 import encode_query
from .._core.request import Request
from ..client import Client
from ..errors import Error
from .flags import Flags, show_prompt, store_flags
from .output import say

_REVOKE_SECONDS = 10


@click.command()
@click.option("--scope", multiple=True, metavar="NAME", help="A scope beside openid, such as offline_access.")
@store_flags
def login(flags: Flags, scope: tuple[str, ...]) -> None:
    """Sign in with a browser once, for later commands. With no --issuer, repeat the profile's last login."""
    settings = flags.environment
    previous = saved_login.read(file := saved_login.path(settings.name), ignore_damage=True)
    if flags.oauth_client:
        issuer, client_id = flags.oauth_client
        if previous and (previous.issuer, previous.client_id) == flags.oauth_client:
            flags.keep_limits_of(previous)
    elif previous:
        issuer, client_id, scope = previous.issuer, previous.client_id, scope or (previous.scope,)
        settings.use_login(previous, {})
    else:
        raise click.UsageError("give --issuer and --client-id")
    scopes = " ".join(dict.fromkeys(["openid", *" ".join(scope).replace(",", " ").split()]))
    granted: list[str] = []
    source = DeviceCode(issuer, client_id, scope=scopes, prompt=show_prompt, on_rotate=granted.append)
    role, arguments = settings.role(flags.narrowing), settings.signing_in_with(source, {}, **flags.narrowing)
    with blocking.Client(**arguments) as client:
        keys = client.credentials()
    if not granted:
        advice = "allow refresh tokens for this client" if "offline_access" in scopes else "add --scope offline_access"
        raise click.ClickException(f"{issuer} gave no refresh token, so the login cannot be saved: {advice}")
    new = SavedLogin(
        issuer=issuer,
        client_id=client_id,
        scope=scopes,
        subject=keys.claims.get("sub") and str(keys.claims["sub"]),
        refresh_token=granted[-1],
        endpoints=client.endpoints,
        sts_endpoint=arguments["sts_endpoint"],
        region=arguments["region"],
        ca_bundle=settings.ca_bundle,
        **role,
    )
    asyncio.run(_replace(file, new))
    say(f"signed in to {new.endpoints[0]} as {new.subject!r}. The login is saved in {file}")
    if settings.hides_login:
        say("the variables of this shell name another identity, which wins over the login until they are unset")


async def _replace(file: Path, new: SavedLogin | None) -> SavedLogin | None:
    """Save a login, or delete it. Returns the one that was there."""
    async with saved_login.locked(file):
        old = saved_login.read(file, ignore_damage=True)
        saved_login.write(file, new) if new else file.unlink(missing_ok=True)
    return old


@click.command()
@click.option("--profile", metavar="NAME", help="The name that the login was saved under. [AWS_PROFILE]")
def logout(profile: str | None) -> None:
    """Delete the saved login, and revoke its refresh token if the provider can."""
    if not (file := saved_login.path(Settings(os.environ, profile).name)).exists():
        return say("there is no saved login")
    old = asyncio.run(_replace(file, None))
    say("signed out" if old is None else f"signed out. {asyncio.run(_revoke(old))}")


async def _revoke(old: SavedLogin) -> str:
    """Revoke as RFC 7009 says, and describe the outcome. The file is gone either way."""
    body = encode_query({"token": old.refresh_token, "token_type_hint": "refresh_token", "client_id": old.client_id})
    headers = {"content-type": "application/x-www-form-urlencoded"}
    request = Request("OAuthRevoke", "POST", headers=headers, body=body.encode(), secrets=(old.refresh_token,))
    settings = Settings(os.environ, flags={"ca_bundle": old.ca_bundle or ""})
    try:
        client = Client(old.endpoints, max_attempts=2, allow_http=settings.allows_http, **settings.tls_arguments({}))
        async with asyncio.timeout(_REVOKE_SECONDS), client:
            metadata = await discover(context := client._cache.source.context, old.issuer)
            if "revocation_endpoint" not in metadata:
                return "The provider offers no way to revoke the refresh token"
            origin, path, query = split_url(secure_url(old.issuer, metadata, "revocation_endpoint"))
            await context.send_to_provider(origin, request._replace(path=path, query=query), lambda reply: None)
    except (Error, OSError) as error:
        return f"The refresh token was not revoked: {str(error) or type(error).__name__}"
    return "The refresh token is revoked"
