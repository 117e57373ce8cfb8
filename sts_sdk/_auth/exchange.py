"""One exchange at STS: the request, and the credentials in its reply."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256

from .. import _xml
from .._core.engine import Engine
from .._core.replies import document
from .._core.request import Login, Request
from .._http.reply import Reply
from .._sigv4 import encode_query
from ..errors import ExchangeMisconfigured, ExchangeUnavailable, ServiceError, TokenExpired, TransportError
from ..models import Credentials
from . import refusals
from .identities import Identity
from .policy import needs_subject

_SECRET_FIELDS = ("WebIdentityToken", "Token", "WebIdentityAccessToken", "LDAPPassword")
_SUBJECT_TAGS = ("SubjectFromWebIdentityToken", "SubjectFromToken", "AssumedUser")
_FORM = "application/x-www-form-urlencoded"


def build(engine: Engine, identity: Identity, parameters: dict[str, str | None]) -> Request:
    """The portable form: `POST /` with everything in the body, where the action allows that."""
    if engine.aws and not engine.config.sts_endpoint and not identity._role_arn:
        raise ExchangeMisconfigured("AWS's STS needs a role: pass role_arn")
    request = Request(identity._action, "POST", service="sts", nodes=engine.sts_nodes)
    request.secrets = tuple(filter(None, map(parameters.get, _SECRET_FIELDS)))
    if identity._in_query:
        request.query = encode_query(parameters)
    else:
        request.headers["content-type"] = _FORM
        request.body = encode_query(parameters).encode()
        request.payload_hash = sha256(request.body).hexdigest()
    return request


async def exchange(
    engine: Engine,
    identity: Identity,
    parameters: dict[str, str | None],
    request: Request,
    signer: Login | None,
) -> Credentials:
    """Send `request`, and raise an `ExchangeError` for whatever goes wrong."""
    token = parameters.get("WebIdentityToken") or parameters.get("Token") or ""
    request.judge = judge = refusals.Judge(identity, token, engine.clock)

    def claimed_subject() -> str | None:
        return subject if isinstance(subject := judge.claims.get("sub"), str) else parameters.get("LDAPUsername")

    try:
        credentials = await engine.send(request, signer, partial(_parse, identity._action, claimed_subject))
    except ServiceError as error:
        raise judge.explain(error) from None
    except TransportError as error:
        raise refusals.from_transport(error) from None
    if needs_subject(identity._policy) and credentials.subject != claimed_subject():
        raise ExchangeMisconfigured(
            f"the store accepted the subject {credentials.subject!r:.80}, but {{sub}} was filled with the "
            "token's own, which differs: write the prefix out"
        )
    if credentials.expires_at and credentials.expires_at.timestamp() <= engine.clock.now():
        if judge.token_has_expired():
            raise TokenExpired(f"{request} gave credentials that ended with the token. Get a new token")
        raise ExchangeUnavailable(f"{request} gave credentials that have already expired. Check the clocks")
    return credentials


def _parse(action: str, claimed_subject: Callable[[], str | None], reply: Reply) -> Credentials:
    root = document(reply, f"{action}Response")
    if (result := root.find(f"{action}Result")) is None or (keys := result.find("Credentials")) is None:
        raise ValueError("it holds no credentials")
    return Credentials(
        _xml.required(keys, "AccessKeyId"),
        _xml.required(keys, "SecretAccessKey"),
        _xml.required(keys, "SessionToken"),
        _xml.moment(_xml.required(keys, "Expiration")),
        subject=next(filter(None, map(result.findtext, _SUBJECT_TAGS)), None) or claimed_subject(),
    )
