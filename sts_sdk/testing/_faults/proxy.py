"""An HTTP proxy in front of the store, which carries out `Faults`. Requests pass unchanged, so signatures hold."""

import itertools
import math
import select
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NoReturn

import h11

from .._host.net import HOST, reset_on_close
from .._host.tls import Authority
from .messages import describe, error_message, has_form, issued_key
from .operations import STS
from .rules import Faults, InjectedError, LoggedRequest, Rule

_CHUNK = 1 << 18
_DAMAGED_BYTES = 8
_MAX_FORM = 1 << 16
_MAX_HEAD = 1 << 20
_TIMEOUT = 5
_HUNG_UP = getattr(select, "POLLRDHUP", 0)

_Body = Iterator[h11.Data | h11.EndOfMessage]


class FaultProxy:
    """`expired` is the store's answer to expired credentials, and `headers` are those by which clients know it."""

    def __init__(self, expired: InjectedError, headers: Mapping[str, str], authority: Authority | None = None) -> None:
        self.faults: Faults | None = None
        self.expired, self.headers = expired, headers
        self._server_context = authority.server_context(asks_for_certificate=True) if authority else None
        self._client_context = lru_cache(64)(authority.client_context) if authority else None

    def serve(self, connection: socket.socket, port: int) -> None:
        """Pass a connection's requests to a loopback port, until either side closes."""
        context = None
        if self._server_context and self._client_context:
            connection = self._server_context.wrap_socket(connection, server_side=True)
            # TLS ends here, so the store gets a new certificate in the client's name.
            certificate: Any = connection.getpeercert() or {}
            context = self._client_context(dict(part[0] for part in certificate.get("subject", ())).get("commonName"))
        with connection, closing(_Relay(self, connection, port, context)) as relay, suppress(h11.ProtocolError):
            relay.run()


class _Peer:
    """One side's socket and parser. A wait for it ends if `watched` hangs up."""

    def __init__(self, connection: socket.socket, role: Any, watched: socket.socket | None = None) -> None:
        self.socket = connection
        self.http = h11.Connection(role, max_incomplete_event_size=_MAX_HEAD)
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)
        if watched:
            self._poller.register(watched, _HUNG_UP)

    def is_readable(self, milliseconds: int | None) -> bool:
        if isinstance(self.socket, ssl.SSLSocket) and self.socket.pending():
            return True
        return self.socket.fileno() in dict(self._poller.poll(milliseconds))

    def receive(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            if not self.is_readable(None):
                raise ConnectionAbortedError
            self.http.receive_data(self.socket.recv(_CHUNK))
        return event

    def body(self) -> _Body:
        while isinstance(event := self.receive(), h11.Data):
            yield event
        yield event

    def send(self, event: h11.Event) -> None:
        self.socket.sendall(self.http.send(event) or b"")

    def next_cycle(self) -> bool:
        """Prepare for another request, if the connection can carry one."""
        if is_done := self.http.our_state is h11.DONE and self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
        return is_done

    def drain(self, timeout: float | None) -> None:
        """Read and drop whatever comes, until the peer closes."""
        self.socket.settimeout(timeout)
        while self.socket.recv(_CHUNK):
            pass


class _Relay:
    """One client's connection, and the connection to the store that serves it. An `OSError` ends both."""

    def __init__(self, proxy: FaultProxy, connection: socket.socket, port: int, context: ssl.SSLContext | None) -> None:
        self._proxy, self._port, self._context = proxy, port, context
        self._client = _Peer(connection, h11.SERVER)
        self._store: _Peer | None = None
        self._faults = Faults()  # those that were in force when the current request arrived

    def close(self) -> None:
        if self._store:
            self._store.socket.close()
            self._store = None

    def run(self) -> None:
        while isinstance(head := self._client.receive(), h11.Request):
            self._handle(head)
            if self._store and not self._store.next_cycle():
                self.close()
            if not self._client.next_cycle():
                if self._client.http.their_state is h11.SEND_BODY:  # Closing now could destroy an early reply.
                    self._client.drain(_TIMEOUT)
                return

    def _handle(self, head: h11.Request) -> None:
        faults = self._faults = self._proxy.faults or Faults()
        method, target, cleared = head.method.decode(), head.target.decode(), faults._cleared
        headers: dict[str, str] = {}
        for name, value in ((name.decode(), value.decode("latin-1")) for name, value in head.headers):
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        body, form = self._client.body(), b""
        if has_form(method, target, headers):
            body, form = self._peek(body)
        request, access_key = describe(method, target, headers, form)
        faults.requests.append(request)
        if (delay := faults._take("delay", request)) and cleared.wait(delay.seconds):
            raise ConnectionAbortedError
        if access_key and faults._has_expired(access_key):
            request.fault = "expire_credentials"
            self._refuse(self._proxy.expired, request, method, body)
        elif (failure := faults._take("fail", request)) and failure.error:
            self._refuse(failure.error, request, method, body)
        else:
            store = self._connect()
            self._pass_reply(store, self._pass_request(store, head, body, request), method, request)

    def _ask_for_body(self) -> None:
        if self._client.http.they_are_waiting_for_100_continue:
            self._client.send(h11.InformationalResponse(status_code=100, headers=[], reason=b"Continue"))

    def _peek(self, body: _Body) -> tuple[_Body, bytes]:
        """The whole body again, and its first bytes."""
        self._ask_for_body()
        events, start = [], b""
        for event in body:
            events.append(event)
            start += event.data if isinstance(event, h11.Data) else b""
            if len(start) >= _MAX_FORM:
                break
        return itertools.chain(events, body), start[:_MAX_FORM]

    def _refuse(self, error: InjectedError, request: LoggedRequest, method: str, body: _Body) -> None:
        self._ask_for_body()
        for _ in body:
            pass
        headers, text = error_message(replace(error, headers={**self._proxy.headers, **error.headers}), request, method)
        request.status = error.status
        self._client.send(h11.Response(status_code=error.status, headers=list(headers.items()), reason=b"Fault"))
        self._client.send(h11.Data(text))
        self._client.send(h11.EndOfMessage())

    def _connect(self) -> _Peer:
        if self._store and self._store.is_readable(0):  # The store closed it while it was idle.
            self.close()
        if self._store is None:
            connection = socket.create_connection((HOST, self._port), timeout=_TIMEOUT)
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._context:
                connection = self._context.wrap_socket(connection, server_hostname=HOST)
            self._store = _Peer(connection, h11.CLIENT, watched=self._client.socket)
        return self._store

    def _pass_request(self, store: _Peer, head: h11.Request, body: _Body, request: LoggedRequest) -> h11.Response:
        """Send a request to the store, and return the head of its reply, which may come before the body is sent."""
        length = _length(head, default=0)
        store.send(h11.Request(method=head.method, target=head.target, headers=head.headers))
        if length and self._client.http.they_are_waiting_for_100_continue:
            if isinstance(early := store.receive(), h11.Response):
                return early
            self._ask_for_body()
        if damage := self._faults._take("damage request", request, length):
            body = _damaged(body, damage.after)
        if cut := self._faults._take("cut request", request, length):
            body = self._until_cut(body, cut)
        for event in body:
            try:
                store.send(event)
            except OSError:  # A store refuses a large upload early, and then resets.
                break
        while not isinstance(reply := store.receive(), h11.Response):
            if not isinstance(reply, h11.InformationalResponse):
                raise ConnectionAbortedError
        return reply

    def _pass_reply(self, store: _Peer, head: h11.Response, method: str, request: LoggedRequest) -> None:
        headers, body = head.headers.raw_items(), store.body()
        if store.http.our_state is h11.SEND_BODY and self._client.http.their_state is h11.SEND_BODY:
            headers.append((b"Connection", b"close"))
        reply = h11.Response(status_code=head.status_code, headers=headers, reason=head.reason)
        if loss := self._faults._take("lose_reply", request):
            for _ in body:  # A copy or a Complete is done only when its body ends.
                pass
            self._break(loss)
        if request.operation in STS:
            body, start = self._peek(body)
            if access_key := issued_key(start):
                self._faults._note_issued(access_key)
        has_body = method != "HEAD" and head.status_code not in (204, 304)
        length = _length(head, default=math.inf)
        if has_body and head.status_code < 300 and (damage := self._faults._take("damage reply", request, length)):
            body = _damaged(body, damage.after)
        if has_body and (cut := self._faults._take("cut reply", request, length)):
            body = self._until_cut(body, cut)
        request.status = head.status_code
        self._client.send(reply)
        for event in body:
            self._client.send(event)

    def _until_cut(self, body: _Body, cut: Rule) -> _Body:
        left = cut.after
        for event in body:
            if not left or not isinstance(event, h11.Data):
                break
            yield h11.Data(data := event.data[:left])
            if not (left := left - len(data)):
                break
        self._break(cut)

    def _break(self, cut: Rule) -> NoReturn:
        self.close()
        try:
            if cut.meanwhile:
                cut.meanwhile()
        except BaseException as error:  # The fixture raises it on the test's thread.
            self._faults._callback_error = error
        if cut.how == "reset":
            reset_on_close(self._client.socket)
        elif cut.how == "silence":
            cleared = self._faults._cleared
            while not (self._faults._ended or cleared.is_set()):
                if self._client.is_readable(100) and not self._client.socket.recv(_CHUNK):
                    break
        raise ConnectionAbortedError


def _damaged(body: _Body, start: int) -> _Body:
    for event in body:
        if isinstance(event, h11.Data) and start > -_DAMAGED_BYTES:
            data, hit = bytearray(event.data), slice(max(start, 0), start + _DAMAGED_BYTES)
            data[hit] = bytes(byte ^ 0xFF for byte in data[hit])
            start -= len(data)  # so it counts from the next event
            yield h11.Data(bytes(data))
        else:
            yield event


def _length(head: h11.Request | h11.Response, default: float) -> float:
    """The declared length of a body. A chunked one counts as endless."""
    headers = dict(head.headers)
    return math.inf if b"transfer-encoding" in headers else float(headers.get(b"content-length", default))
