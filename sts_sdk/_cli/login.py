"""`login` and `logout`."""

import asyncio
import os
import ssl
from typing import Any

import click

from .. import blocking
from .._auth.environment import Environment
from .._auth.oidc.grants import DeviceCode
from .._auth.oidc.provider import discover, secure_url
from ..client import Client
from ..errors import Error
from . import saved_login
from .flags import Flags, show_prompt, store_flags
from .output import say
from .saved_login import SavedLogin

_REVOKE_SECONDS = 10


@click.command()
@click.option("--scope", multiple=True, metavar="NAME", help="A scope beside openid, such as offline_access.")
@store_flags
def login(flags: Flags, scope: tuple[str, ...]) -> None:
    """Sign in with a browser once, for later commands. With no --issuer, repeat the last login."""
    previous = saved_login.read(ignore_damage=True)
    if flags.oauth_client:
        issuer, client_id = flags.oauth_client
        if previous and (previous.issuer, previous.client_id) == flags.oauth_client:
            flags.keep_limits_of(previous)
    elif previous:
        issuer, client_id, scope = previous.issuer, previous.client_id, scope or (previous.scope,)
        flags.fill_in_from(previous)
    else:
        raise click.UsageError("give --issuer and --client-id")
    scopes = " ".join(dict.fromkeys(["openid", *" ".join(scope).replace(",", " ").split()]))
    granted: list[str] = []
    source = DeviceCode(issuer, client_id, scope=scopes, prompt=show_prompt, on_rotate=granted.append)
    arguments, variables = flags.signing_in_with(source), flags.environment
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
        ca_bundle=(bundle := variables["AWS_CA_BUNDLE"]) and os.path.abspath(bundle),
        role_arn=variables["AWS_ROLE_ARN"],
        session_name=variables["AWS_ROLE_SESSION_NAME"],
        duration=flags.narrowing.get("duration"),
        policy=flags.narrowing.get("policy"),
    )
    asyncio.run(_save(new))
    say(f"signed in to {new.endpoints[0]} as {new.subject!r}. The login is saved in {saved_login.path()}")
    if Environment(os.environ).has_identity:
        say("the AWS_* variables of this shell name another identity, which wins over the login until they are unset")


async def _save(new: SavedLogin) -> None:
    async with saved_login.locked():
        saved_login.write(new)


@click.command()
def logout() -> None:
    """Delete the saved login, and revoke its refresh token if the provider can."""
    if not saved_login.path().exists():
        return say("there is no saved login")
    old = asyncio.run(_remove())
    say("signed out" if old is None else f"signed out. {asyncio.run(_revoke(old))}")


async def _remove() -> SavedLogin | None:
    async with saved_login.locked():
        old = saved_login.read(ignore_damage=True)
        saved_login.path().unlink(missing_ok=True)
    return old


async def _revoke(old: SavedLogin) -> str:
    """Revoke as RFC 7009 says, and describe the outcome. The file is gone either way."""
    import httpx

    form = {"token": old.refresh_token, "token_type_hint": "refresh_token", "client_id": old.client_id}
    try:
        tls: Any = ssl.create_default_context(cafile=old.ca_bundle) if old.ca_bundle else None
        client = Client(old.endpoints, ssl_context=tls, max_attempts=2, allow_http=Environment(os.environ).allows_http)
        async with asyncio.timeout(_REVOKE_SECONDS), client:
            metadata = await discover(client._cache.source.context, old.issuer)
            if "revocation_endpoint" not in metadata:
                return "The provider offers no way to revoke the refresh token"
            tls = await client._cache.source.sts.runtime.network.tls_context()
            async with httpx.AsyncClient(verify=tls) as http:
                reply = await http.post(secure_url(old.issuer, metadata, "revocation_endpoint"), data=form)
    except (Error, OSError, httpx.HTTPError, httpx.InvalidURL) as error:
        return f"The refresh token was not revoked: {str(error) or type(error).__name__}"
    if not reply.is_success:
        return f"The refresh token was not revoked: the provider answered {reply.status_code}"
    return "The refresh token is revoked"
