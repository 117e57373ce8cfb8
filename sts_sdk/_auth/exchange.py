"""One exchange at STS: the request, and what counts as its success."""

from functools import lru_cache
from hashlib import sha256

from .._core.engine import Engine
from .._core.request import Login, Request
from .._http.reply import Reply
from .._sigv4 import encode_query
from .._xml import moment
from ..errors import ExchangeMisconfigured, ExchangeUnavailable, ServiceError, TokenExpired, TransportError
from ..models import Credentials
from . import refusals, results
from .identities import Identity, Parameters
from .policy import needs_subject
from .roles import is_aws_role

_SECRET_FIELDS = ("WebIdentityToken", "Token", "WebIdentityAccessToken", "LDAPPassword")
_FORM = "application/x-www-form-urlencoded"


class Exchange:
    """A request in the portable form: `POST /` with everything in the body, where the action allows that."""

    __slots__ = ("_engine", "_identity", "_judge", "_parameters", "request")

    def __init__(self, engine: Engine, identity: Identity, parameters: Parameters):
        if engine.aws and not engine.config.sts_endpoint and not is_aws_role(identity._role_arn or ""):
            raise ExchangeMisconfigured(  # and so a token that is meant for another store never goes to AWS
                "AWS's STS needs a role such as arn:aws:iam::123456789012:role/name: pass role_arn, or another endpoint"
            )
        self._engine, self._identity, self._parameters = engine, identity, parameters
        self.request = request = Request(identity._action, "POST", service="sts", nodes=engine.sts_nodes)
        token = parameters.get("WebIdentityToken") or parameters.get("Token") or ""
        request.judge = self._judge = refusals.Judge(identity, token, engine.clock)
        request.secrets = tuple(filter(None, map(parameters.get, _SECRET_FIELDS)))
        form = _shared_fields(identity._action, identity._role_arn, identity._session_name, identity._duration)
        if own_fields := encode_query(parameters):
            form = f"{form}&{own_fields}"
        if identity._in_query:
            request.query = form
        else:
            request.headers["content-type"] = _FORM
            request.body = form.encode()
            request.payload_hash = sha256(request.body).hexdigest()

    async def run(self, signer: Login | None) -> Credentials:
        """Send the request, and raise an `ExchangeError` for whatever goes wrong."""
        try:
            credentials = await self._engine.send(self.request, signer, self._parse)
        except ServiceError as error:
            raise self._judge.explain(error) from None
        except TransportError as error:
            raise refusals.from_transport(error) from None
        if needs_subject(self._identity._policy) and credentials.subject != self._claimed_subject():
            raise ExchangeMisconfigured(
                f"the store accepted the subject {credentials.subject!r:.80}, but {{sub}} was filled with the "
                "token's own, which differs: write the prefix out"
            )
        if credentials.expires_at and credentials.expires_at.timestamp() <= self._engine.clock.now():
            if self._judge.token_has_expired():
                raise TokenExpired(f"{self.request} gave credentials that ended with the token. Get a new token")
            raise ExchangeUnavailable(f"{self.request} gave credentials that have already expired. Check the clocks")
        return credentials

    def _parse(self, reply: Reply) -> Credentials:
        action = self._identity._action
        key, secret, token, expiry, subject = results.read_plain(action, reply) or results.read(action, reply)
        return Credentials(key, secret, token, moment(expiry), subject=subject or self._claimed_subject())

    def _claimed_subject(self) -> str | None:
        subject = self._judge.claims.get("sub")
        return subject if isinstance(subject, str) else self._parameters.get("LDAPUsername")


@lru_cache(maxsize=64)
def _shared_fields(action: str, role_arn: str | None, session_name: str | None, duration: int | None) -> str:
    """The part of the form that is the same for all the users of a role."""
    return encode_query(
        {
            "Action": action,
            "Version": "2011-06-15",
            "RoleArn": role_arn,
            "RoleSessionName": session_name or (role_arn and "sts-sdk"),
            "DurationSeconds": None if duration is None else str(duration),
        }
    )
