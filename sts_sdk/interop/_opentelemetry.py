"""Spans and metrics, under the names of OpenTelemetry's conventions for AWS SDKs where those have one."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import unquote
from weakref import WeakKeyDictionary, WeakSet

from opentelemetry import metrics, trace

from .._base.arguments import Origin
from .._core.request import Request
from .._core.telemetry import Span
from .._http.reply import Reply
from ..client import Client
from ..errors import NotModified

_SECONDS = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10]
# Metric: (its field of `Stats`, unit, description)
_LEVELS = {
    "sts_sdk.requests.waiting": ("requests_waiting", "{request}", "Requests that wait for a connection."),
    "sts_sdk.exchanges.active": ("exchanges_in_flight", "{exchange}", "Sign-ins in progress."),
    "sts_sdk.cache.identities": ("identities", "{identity}", "Identities in the cache."),
}
_TOTALS = {
    "sts_sdk.cache.hits": ("cache_hits", "{hit}", "Identities that were found in the cache."),
    "sts_sdk.exchanges": ("exchanges", "{exchange}", "Exchanges at STS."),
    "sts_sdk.retries": ("retries", "{retry}", "Attempts after the first."),
}

# A provider takes one callback for each metric, so that one adds up all of its clients.
_observed: WeakKeyDictionary[metrics.MeterProvider, WeakSet["Instruments"]] = WeakKeyDictionary()


class Instruments:
    """One client's tracer, which `send` calls."""

    def __init__(self, client: Client, tracers: trace.TracerProvider | None, meters: metrics.MeterProvider | None):
        self.client = client
        self._tracer = trace.get_tracer("sts_sdk", tracer_provider=tracers)
        meters = meters or metrics.get_meter_provider()
        meter = meters.get_meter("sts_sdk")
        self._duration = meter.create_histogram(
            "rpc.client.call.duration", "s", "Calls, with their retries.", explicit_bucket_boundaries_advisory=_SECONDS
        )
        if meters not in _observed:
            _observe(meter, _observed.setdefault(meters, WeakSet()))
        _observed[meters].add(self)

    @contextmanager
    def __call__(self, service: str, request: Request) -> Iterator[Span]:
        labels: dict[str, str | int] = {"rpc.system.name": "oauth", "rpc.service": service}
        labels["rpc.method"] = request.operation
        if service != "OAuth":  # the conventions for AWS SDKs still have the older name
            labels["rpc.system.name"] = labels["rpc.system"] = "aws-api"
        place = {"aws.s3.bucket": request.bucket, "aws.s3.key": request.bucket and unquote(request.path[1:])}
        attempts, began = 0, time.monotonic()

        def attempted(origin: Origin, reply: Reply | None) -> None:
            nonlocal attempts
            labels["server.address"], labels["server.port"] = origin.host, origin.port
            if reply is not None and reply.status:
                span.set_attribute("http.response.status_code", reply.status)
                if request_id := reply.header(b"x-amz-request-id") or reply.header(b"x-amzn-requestid"):
                    span.set_attribute("aws.request_id", request_id)
            if attempts:
                span.set_attribute("http.request.resend_count", attempts)
            attempts += 1

        # No exception is recorded: its cause may come from the caller's token callable, and hold a secret.
        with self._tracer.start_as_current_span(
            f"{service}.{request.operation}",
            kind=trace.SpanKind.CLIENT,
            attributes=labels | {name: value for name, value in place.items() if value},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield attempted
            except BaseException as error:
                if not isinstance(error, NotModified):
                    labels["error.type"] = type(error).__name__
                    span.set_status(trace.StatusCode.ERROR, getattr(error, "code", None))
                raise
            finally:
                span.set_attributes(labels)
                self._duration.record(time.monotonic() - began, labels)


def _observe(meter: metrics.Meter, everyone: WeakSet[Instruments]) -> None:
    def total(field: str, labels: dict[str, str] | None = None) -> Callable[[object], Iterable[metrics.Observation]]:
        return lambda _: [metrics.Observation(sum(getattr(one.client.stats(), field) for one in [*everyone]), labels)]

    states = {"active": "connections_in_use", "idle": "connections_idle"}
    callbacks = [total(field, {"http.connection.state": state}) for state, field in states.items()]
    meter.create_observable_up_down_counter("http.client.open_connections", callbacks, "{connection}", "Connections.")
    for name, (field, *texts) in _LEVELS.items():
        meter.create_observable_up_down_counter(name, [total(field)], *texts)
    for name, (field, *texts) in _TOTALS.items():
        meter.create_observable_counter(name, [total(field)], *texts)
