"""Chooses the credentials for a link or form, which shows their access key and session token to all who see it."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import unquote

from .._core.reply_parsing import is_transient
from ..errors import Error, ServiceError, TransportError, UnusableSigner
from .base.target import Signer, Target

_WAY_OUT = "strict_links=False (--no-strict-links) signs links without guards"
_REFUSALS = (400, 401, 403, 405, 501)
_START_UP_SECONDS = 5


async def signer_for(target: Target, path: str, lifetime: int, *, is_form: bool = False) -> Signer:
    """Credentials that are safe to show, and that fit in a link. `path` is a key's that they are to be used for."""
    if (login := target.login) is None:
        raise UnusableSigner("presigning needs an identity: pass one, or use with_identity()")
    is_strict = target.config.strict_links
    if is_strict and not target.has_dialect:
        await _learn_store(target)
        target.path(unquote(path[1:]))  # this store may rewrite the key
    dialect = target.dialect
    unchecked_payload = dialect.links.unchecked_payload if is_strict else None
    guarded = login.for_links() if unchecked_payload else None
    login, now = guarded or login, target.now()
    if (signer := login.current(now)) is None or signer.expires < now + lifetime:
        signer = await login.obtain(lifetime)
    if not login.renewable and signer.expires <= now:
        raise UnusableSigner("the credentials have expired, so a link signed with them would not work")
    if unchecked_payload and guarded is None and not target.link_facts.checks_signatures:
        await _require_checked_signatures(target, signer, path, unchecked_payload)
    size, always_fits = len(signer.credentials.session_token or ""), dialect.link_token_that_always_fits
    if always_fits is not None and size > always_fits and not is_form and not await _fits_in_link(target, size):
        raise UnusableSigner(
            f"the session token takes {size:,} bytes, which this store refuses in a link. It holds the ID token's "
            "claims and the session policy: make those smaller, use presign_post, or upgrade the store"
        )
    return signer


@asynccontextmanager
async def signer_check(target: Target, _app: object) -> AsyncIterator[None]:
    """A web app's lifespan. It does not start if the store says that these keys can sign no link."""
    try:
        if target.login and target.login.for_links() is None:
            await asyncio.wait_for(signer_for(target, "/sts-sdk-probe", 1), _START_UP_SECONDS)
    except (Error, TimeoutError):
        if target.link_facts.checks_signatures is False:  # an outage or a denial is left to the first link
            raise
    yield


async def _learn_store(target: Target) -> None:
    """Ask S3 first: to sign in for this would take a second token from a pipe or a prompt."""
    await target.ask_store()
    if not target.has_dialect:
        await target.sign_in()  # STS or the shared cache may know
    if not target.has_dialect:
        raise TransportError(
            "no link was signed: its guards depend on the kind of store, and no reply from the endpoint has shown "
            f"that. Try again, or pass Client(dialect=...). Or {_WAY_OUT}"
        )


async def _require_checked_signatures(target: Target, signer: Signer, path: str, payload: str) -> None:
    facts = target.link_facts
    if facts.checks_signatures is None:
        probe = partial(_probe_signature, target, signer, path, payload)
        await target.loop_state().fetches.start(("signatures", signer.credentials.access_key), probe).result()
    if not facts.checks_signatures:
        raise _unsafe("does not check", payload)


async def _probe_signature(target: Target, signer: Signer, path: str, payload: str) -> None:
    """Send a wrongly signed part to an upload that does not exist. With a wrong digest too, it can store nothing."""
    headers = {
        "x-amz-content-sha256": payload,
        "content-encoding": "aws-chunked",
        "x-amz-decoded-content-length": "0",
        "content-md5": "A" * 22 + "==",
    }
    try:
        await target.probe_with_wrong_signature(signer, path, f"partNumber=1&uploadId={secrets.token_hex(16)}", headers)
    except TransportError as error:
        error.add_note(f"A link with these credentials needs one request to the store first. Or {_WAY_OUT}")
        raise
    except ServiceError as error:
        is_refused_by_proxy = error.request_id is None and error.status in _REFUSALS
        if is_refused_by_proxy or error.code == "SignatureDoesNotMatch":
            target.link_facts.checks_signatures = True
            return
        if is_transient(error.status):
            raise
        if error.code not in ("NoSuchUpload", "NoSuchBucket"):  # such as a denial, which comes before the signature
            raise _unsafe(f"answered {error.code or error.status} when asked whether it checks", payload) from None
    target.link_facts.checks_signatures = False


def _unsafe(finding: str, payload: str) -> UnusableSigner:
    return UnusableSigner(
        f"no link was signed: this store {finding} the signature of an upload with 'x-amz-content-sha256: {payload}', "
        "so whoever saw the link could write all that these credentials, or the keys that they came from, may. "
        "Sign with a WebIdentity, ClientGrants or LdapIdentity, upgrade the store, or have a proxy refuse that "
        f"header value at both endpoint and public_endpoint. Or {_WAY_OUT}"
    )


async def _fits_in_link(target: Target, size: int) -> bool:
    """Whether a token of `size` bytes fits in a URL. The limit varies with the store's version: probe and cache."""
    facts = target.link_facts
    if not facts.longest_token < size < facts.too_long_token:
        return size <= facts.longest_token
    try:
        await target.probe("ProbeLinkLimit", f"max-keys=0&padding={'x' * size}")
    except TransportError:
        return True
    except ServiceError as error:
        if error.code == target.dialect.link_too_long_code or error.status in (414, 431):
            facts.too_long_token = size
            return False
        if is_transient(error.status):
            return True
    facts.longest_token = size
    return True
