"""`sts-sdk doctor`: says why an exchange fails, and whether a role keeps users to their homes."""

import asyncio
import copy
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from .._auth import tokens
from .._auth.identities import WebIdentity
from .._auth.policy import Policy
from .._core.engine import send
from .._core.reply_parsing import ignore
from .._core.request import Request
from .._core.service import S3Service
from .._http.failures import TlsRefused
from .._s3.link_signer import signer_for
from ..client import Client
from ..errors import Error, ExchangeError, ExchangeUnavailable, InvalidArgument, ServiceError, TransportError
from ..models import Credentials
from .flags import Flags, store_flags
from .output import shown
from .proof import Proof
from .setup import read_home, read_origin

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command()
@click.option("--bucket", metavar="NAME", help="The bucket that holds the homes.")
@click.option("--home", metavar="PREFIX", help="Prove that the user is kept to this folder, such as users/{sub}/.")
@click.option("--origin", "origins", multiple=True, metavar="URL", help="A site whose pages use links. Repeatable.")
@click.option("--public-endpoint", metavar="URL", help="The store's address in links.")
@click.option("--service-token-file", "service", type=Path, metavar="FILE", help="The token of SignedIn's via.")
@store_flags
def doctor(
    flags: Flags, bucket: str, home: str, origins: Sequence[str], public_endpoint: str | None, service: Path | None
) -> None:
    """Check each step from here to working credentials, and with --home that they reach nothing else."""
    has_policy_file, arguments = "policy" in flags.narrowing, flags.client_arguments()
    if bucket is not None and home is not None:
        home = read_home(bucket := bucket.strip(), home)
        if has_policy_file or not isinstance(user := arguments["identity"], WebIdentity):
            raise click.UsageError("--home tries the role itself: give a user's token, and no keys or --policy-file")
        arguments["identity"] = _with_role_of(user, user._token)
    elif origins or (bucket, home, public_endpoint, service) != (None,) * 4:
        raise click.UsageError("to check a home, give both --bucket and --home")
    arguments |= {"max_attempts": 2, "timeout": 10, "raw_keys": True, "public_endpoint": public_endpoint}
    examination = Examination(arguments)
    asyncio.run(examination.run(bucket, home, [read_origin(one, "--origin") for one in origins], service))
    if examination.failed:
        sys.exit(1)


class Examination:
    """Runs the checks in order, since an early failure would hide the later ones."""

    def __init__(self, arguments: dict[str, Any]):
        self._arguments, self._client, self._identity = arguments, Client(**arguments), arguments["identity"]
        self._s3, self._source = self._client._s3, self._client._cache.source
        self.failed = False

    async def run(self, bucket: str, home: str | None, origins: Sequence[str], service: Path | None) -> None:
        """Print a line for each check. With a `service`, the exchange is tried with its token, and not the user's."""
        async with self._client:
            if not await self._reach():
                return
            offset = self._s3.runtime.clock.offset
            drift = f"is {abs(offset):.0f} s {'behind' if offset > 0 else 'ahead of'} the store's"
            self._say(
                "warn" if abs(offset) > 30 else "ok", "clock", f"this machine's {drift}" if offset else "no drift seen"
            )
            claims = await self._read_token() if isinstance(self._identity, WebIdentity) else {}
            user, signer_claims = self._identity, claims
            if service and claims:
                self._identity = _with_role_of(user, service)
                signer_claims = await self._read_token()
            if signer_claims is not None and (keys := await self._exchange(signer_claims)):
                await self._try_out(keys)
            if home is None:
                self._say("warn", "confinement", "not checked, so users may reach all files: pass --bucket and --home")
            elif self.failed or not claims:
                hint = "" if service else ". If the role is a backend's alone, pass --service-token-file"
                self._say("FAIL", "confinement", f"not checked, for the failure above{hint}")
            else:
                await self._prove(Proof(home, claims, self._say), bucket, user, origins)

    async def _prove(self, proof: Proof, name: str, user: WebIdentity, origins: Sequence[str]) -> None:
        signer, as_user = self._client.with_identity(self._identity), self._client.with_identity(user)
        bucket, service = signer.bucket(name), None
        if user is not self._identity:
            bucket, service = signer.with_policy(Policy.for_prefix(name, proof.home)).bucket(name), bucket
        try:
            keys = await as_user.credentials()
        except ExchangeError as error:
            if service is None or isinstance(error, ExchangeUnavailable):
                raise
            self._say("ok", "role", "STS refuses it to this user's token")
            return await proof.run(bucket, None, None, service, origins)
        arguments = self._arguments.copy()
        arguments.update(endpoint=arguments["public_endpoint"] or arguments["endpoint"], identity=keys)
        async with Client(**arguments) as public:
            await proof.run(bucket, as_user.bucket(name), public.bucket(name), service, origins)

    def _say(self, verdict: str, check: str, text: object) -> None:
        self.failed |= verdict == "FAIL"
        click.echo(f"{click.style(f'{verdict:4}', fg=_COLOURS[verdict])}  {check:13}  {shown(str(text))}")

    async def _reach(self) -> bool:
        answering = set()
        for node in dict.fromkeys([*self._s3.nodes, *self._source.sts.nodes]):
            try:
                only_this_node = S3Service(self._s3.runtime, self._s3.store, [node.origin])
                await send(only_this_node, Request("A request", "GET"), None, ignore)
            except TransportError as error:
                self._say("FAIL", "TLS" if isinstance(error, TlsRefused) else "reachability", error)
                continue
            except ServiceError as error:
                # An unsigned request is expected to be denied.
                if error.status >= 500 or (error.status == 400 and node in self._s3.nodes):
                    self._say("FAIL", "reachability", error)
                    continue
            answering.add(node)
            self._say("ok", "reachability", f"{node.origin} answers")
            is_tls = node.origin.scheme == "https"
            self._say(
                "ok" if is_tls else "warn",
                "TLS",
                "the certificate is trusted" if is_tls else "none: tokens travel in the clear",
            )
        return any(node in answering for node in self._source.sts.nodes)

    async def _read_token(self) -> dict[str, Any] | None:
        try:
            token = await tokens.resolve(self._identity._token, "token", self._source.context)
            tokens.require_bare(token, self._identity._token)
        except Error as error:
            self._say("FAIL", "token", error)
            return None
        self._identity = copy.copy(self._identity)
        self._identity._token = token  # a pipe or a browser sign-in gives it only once
        if not (claims := tokens.claims(token)):
            self._say("FAIL", "token", "it is not a JWT: an opaque access token will not do, so use the ID token")
            return None
        self._say(
            "ok", "token", f"subject {claims.get('sub')!r}, issuer {claims.get('iss')!r}, audience {_audiences(claims)}"
        )
        now = self._s3.runtime.clock.now()
        left = tokens.expiry(claims) - now
        early = max(
            [start - now for name in ("nbf", "iat") if isinstance(start := claims.get(name), int | float)] or [0]
        )
        if left <= 0:
            self._say("FAIL", "expiry", f"the token expired {-left:.0f} s ago: get a new one")
        elif early > 2:
            self._say("FAIL", "expiry", f"the token is not valid for another {early:.0f} s: check the provider's clock")
        elif left == math.inf:
            self._say("warn", "expiry", "the token has no exp claim, so some stores need --duration")
        else:
            self._say("ok", "expiry", f"the token has {left:.0f} s left")
        return claims

    async def _exchange(self, claims: dict[str, Any]) -> Credentials | None:
        if isinstance(self._identity, Credentials):
            self._say("warn", "exchange", "none: there are static keys, in AWS_ACCESS_KEY_ID or the profile")
            return self._identity
        try:
            keys = await self._client.with_identity(self._identity).credentials()
        except (ExchangeError, InvalidArgument) as error:
            self._say("FAIL", "exchange", str(error).removesuffix("; `sts-sdk doctor` helps"))
            if claims:
                await self._explain(str(error), claims)
            return None
        until = f", until {keys.expires_at:%Y-%m-%d %H:%M:%S} UTC" if keys.expires_at else ""
        self._say("ok", "exchange", f"credentials for {keys.subject!r}{until}")
        return keys

    async def _explain(self, said: str, claims: dict[str, Any]) -> None:
        role = self._identity._role_arn
        dialect = self._s3.store.dialect
        if dialect.wrong_audience_message and dialect.wrong_audience_message in said:
            self._say("FAIL", "audience", f"none of {_audiences(claims)} is the client id that the store expects")
        if any(message in said for message in dialect.bad_policy_claim_messages):
            found = f"names {claims['policy']!r}, which is not defined" if "policy" in claims else "is missing"
            self._say("FAIL", "policy claim", f"no role means claim mode, and the token's claim {found}")
        if (role_of_client := dialect.role_of_client) is None:
            return
        # The store derives a role's ARN from its client id, so the token itself tells which role could work.
        regions = dict.fromkeys(["", self._client.region])
        roles = [role_of_client(region, audience) for audience in _audiences(claims)[:4] for region in regions]
        for other in [candidate for candidate in [*roles, None] if candidate != role]:
            try:
                await self._client.with_identity(WebIdentity(self._identity._token, role_arn=other)).credentials()
            except ExchangeError:
                continue
            advice = f"in role mode, with --role-arn {other}" if other else "in claim mode, with no role ARN"
            return self._say("warn", "mode", f"this token works {advice}")

    async def _try_out(self, keys: Credentials) -> None:
        signed = self._client.with_identity(keys)
        size, is_denied = len(keys.session_token or ""), False
        try:
            await signed.list_buckets()
        except Error as error:
            if not isinstance(error, ServiceError) or error.code != "AccessDenied":
                limit = self._s3.store.dialect.largest_session_token
                too_large = limit and isinstance(error, ServiceError) and error.code == "MetadataTooLarge"
                reason = f"{size:,} bytes, and the store takes about {limit:,}: use fewer claims"
                return self._say("FAIL", *(("session token", reason) if too_large else ("signed call", error)))
            is_denied = True
        self._say("ok", "signed call", "the store knows the credentials")
        if is_denied:
            await self._check_policy(signed)
        try:
            signer = await signer_for(self._client.with_identity(self._identity).bucket("any")._target, "/any", 1)
        except Error as error:
            self._say("warn", "session token" if "session token takes" in str(error) else "links", error)
        else:
            size = len(signer.credentials.session_token or "")
            self._say("ok", "session token", f"{size:,} bytes, which fits in presigned links")

    async def _check_policy(self, signed: Client) -> None:
        """S3 denies a narrow policy and a missing one in the same words, so ask the store which policy applies."""
        if not (path := self._s3.store.dialect.own_policy_path):
            return
        first, _, rest = path.removeprefix("/").partition("/")
        try:
            statements = json.loads((await signed.bucket(first).request("GET", rest)).body)["Policy"]["Statement"]
        except (Error, ValueError, LookupError, TypeError):
            return self._say("warn", "policy", "listing buckets is denied, and the store did not show the policy")
        if statements:
            return self._say("ok", "policy", "it exists, though it does not allow listing buckets")
        role = self._identity._role_arn if isinstance(self._identity, WebIdentity) else None
        cause = f"the policy of the role {role} does not exist" if role else "these credentials have no policy"
        self._say("FAIL", "policy", f"{cause}, so every request is denied: create it, or correct its name in the store")


def _with_role_of(other: WebIdentity, token: tokens.Token) -> WebIdentity:
    """Without the session policy of a saved login, which its user can leave out too."""
    return WebIdentity(token, role_arn=other._role_arn, duration=other._duration, session_name=other._session_name)


def _audiences(claims: dict[str, Any]) -> list[str]:
    audience = claims.get("aud")
    found = [*(audience if isinstance(audience, list) else [audience]), claims.get("azp")]
    return list(dict.fromkeys(name for name in found if isinstance(name, str) and name.isprintable()))
