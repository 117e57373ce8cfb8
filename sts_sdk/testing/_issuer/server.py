"""A small OpenID Connect provider on loopback."""

import json
import os
import socket
import ssl
from collections.abc import Callable, Mapping
from datetime import timedelta
from http.server import BaseHTTPRequestHandler
from typing import Any, Self
from urllib.parse import parse_qsl

from sts_sdk.errors import Error

from .._host.net import HOST, Listener
from .grants import DEVICE_GRANT, Grants, Reply, User
from .jwts import CLIENT_ID, TokenSigner, checked_claims, new_key

_TIMEOUT = 30
_MAX_BODY = 1 << 20


class Issuer:
    """Serves discovery, keys, and the client credentials, refresh token and device code grants.

    Every `Sandbox` has one as `.issuer`. On its own it is a context manager.

    Args:
        ssl_context: A server's context, to serve https.
    """

    url: str
    """The issuer's address, which is also the `iss` of its tokens."""
    client_id: str
    """The id of the issuer's only OAuth client."""
    client_secret: str
    """Needed for client credentials. The other grants check it only if it is sent."""
    token_ttl: float | timedelta
    """How long granted tokens last. It can be changed at any time."""

    def __init__(self, *, ssl_context: ssl.SSLContext | None = None) -> None:
        self._ssl_context = ssl_context
        self._owner = os.getpid()
        self._closed = False
        self._listener = Listener(self._serve)
        self.url = f"{'https' if ssl_context else 'http'}://{HOST}:{self._listener.port}"
        self._signer = TokenSigner(self.url)
        self._grants = Grants(self._signer)
        self.client_id = CLIENT_ID
        self.client_secret = self._grants.client_secret
        self.token_ttl = 3600

    def __repr__(self) -> str:
        return f"<Issuer {self.url}>"

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def start(self) -> Self:
        """Return this issuer, which now accepts connections. It may be running already.

        Raises:
            Error: It is closed.
        """
        if self._closed:
            raise Error("This issuer is closed and cannot start again. Make a new Issuer.")
        self._listener.start()
        return self

    def stop(self) -> None:
        """Refuse new connections and close the open ones. `start` resumes on the same port, with the same keys."""
        self._listener.stop()

    @property
    def running(self) -> bool:
        """Whether the issuer accepts connections."""
        return self._listener.running

    def close(self) -> None:
        """Stop permanently and release the port. Does nothing in a forked child."""
        if os.getpid() == self._owner:
            self._closed = True
            self._listener.close()

    def token(
        self, subject: str, ttl: float | timedelta = 3600, *, claims: Mapping[str, Any] | None = None, **more: Any
    ) -> str:
        """Return a signed JWT, such as a user gets by signing in.

        Args:
            subject: The user, as the token's `sub`.
            ttl: How long the token lasts, in seconds or as a `timedelta`. If negative, it has expired.
            claims: More claims. They override the defaults, and `None` leaves one out.
            **more: Claims as keywords. They win over `claims`.

        Raises:
            InvalidArgument: `ttl` is not a length of time, or `claims` is not a dict.
        """
        return self._signer.sign(subject, ttl, checked_claims(claims) | more)

    def forged_token(self, subject: str, *, claims: Mapping[str, Any] | None = None) -> str:
        """Return a JWT with the current key's `kid` but another key's signature, which a verifier must reject.

        Args:
            subject: The user, as the token's `sub`.
            claims: More claims. They override the defaults, and `None` leaves one out.

        Raises:
            InvalidArgument: `claims` is not a dict.
        """
        return self._signer.sign(subject, 3600, checked_claims(claims), forged=True)

    def rotate_keys(self) -> None:
        """Sign with a new key. The previous one stays published until the next rotation."""
        self._signer.keys = [new_key(), self._signer.keys[0]]

    def refresh_token(self, subject: str, *, claims: Mapping[str, Any] | None = None) -> str:
        """Return a refresh token for `subject`. It is rotated on each use. The newest 10,000 are remembered.

        Args:
            subject: The user.
            claims: More claims for every token that it, and its successors, are traded for.

        Raises:
            InvalidArgument: `claims` is not a dict.
        """
        return self._grants.issue(self._grants.refresh_tokens, User(subject, checked_claims(claims)))

    def custom_token(self, subject: str, *, claims: Mapping[str, Any] | None = None) -> str:
        """Return an opaque token that the issuer accepts as MinIO's identity plugin. It remembers the newest 10,000.

        Args:
            subject: The user.
            claims: The claims that the issuer reports to MinIO for this token.

        Raises:
            InvalidArgument: `claims` is not a dict.
        """
        return self._grants.issue(self._grants.custom_tokens, User(subject, checked_claims(claims)))

    def approve_device(self, user_code: str, subject: str, *, claims: Mapping[str, Any] | None = None) -> None:
        """Approve a pending device sign-in, as the user `subject` would in a browser.

        Args:
            user_code: The code that the device shows.
            subject: The user, as the token's `sub`.
            claims: More claims. They override the defaults, and `None` leaves one out.

        Raises:
            InvalidArgument: No sign-in is waiting on that code.
        """
        self._grants.decide_device(user_code, User(subject, checked_claims(claims)))

    def deny_device(self, user_code: str) -> None:
        """Deny the pending sign-in of the device that shows `user_code`.

        Raises:
            InvalidArgument: No sign-in is waiting on that code.
        """
        self._grants.decide_device(user_code, None)

    def _serve(self, connection: socket.socket) -> None:
        connection.settimeout(_TIMEOUT)
        if self._ssl_context:
            connection = self._ssl_context.wrap_socket(connection, server_side=True)
        with connection:
            _IssuerHandler(connection, self._answer)

    def _answer(self, method: str, target: str, form: dict[str, str], authorization: str) -> Reply:
        path, _, query = target.partition("?")
        match method, path:
            case "GET", "/.well-known/openid-configuration":
                return 200, self._discovery()
            case "GET", "/jwks":
                return 200, self._signer.jwks()
            case "POST", "/token":
                return self._grants.grant(form, authorization, self.token_ttl)
            case "POST", "/device":
                return self._grants.authorize_device(form, authorization, f"{self.url}/activate")
            case "GET", "/activate":
                return 200, {"message": "Call issuer.approve_device(user_code, subject) to sign in."}
            case "POST", "/identity-plugin":
                return self._grants.identify(dict(parse_qsl(query)).get("token", ""))
        return 404, {"error": "not_found"}

    def _discovery(self) -> dict[str, Any]:
        return {
            "issuer": self.url,
            "jwks_uri": f"{self.url}/jwks",
            "token_endpoint": f"{self.url}/token",
            "device_authorization_endpoint": f"{self.url}/device",
            "grant_types_supported": ["client_credentials", "refresh_token", DEVICE_GRANT],
            "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post", "none"],
            "id_token_signing_alg_values_supported": ["RS256"],
            "subject_types_supported": ["public"],
        }


class _IssuerHandler(BaseHTTPRequestHandler):
    def __init__(self, connection: socket.socket, answer: Callable[[str, str, dict[str, str], str], Reply]) -> None:
        self._answer = answer
        super().__init__(connection, (HOST, 0), None)  # type: ignore[arg-type]  # It never uses its server.

    def _respond(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or len(length) > 9 or int(length) > _MAX_BODY:
            status, document = 400, {"error": "invalid_request"}
        else:
            form = dict(parse_qsl(self.rfile.read(int(length)).decode(errors="replace")))
            authorization = self.headers.get("Authorization", "")
            status, document = self._answer(self.command, self.path, form, authorization)
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = _respond

    def log_message(self, format: str, *args: Any) -> None:
        pass
