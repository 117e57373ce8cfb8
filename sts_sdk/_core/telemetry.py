"""Counters, log lines and the event hook."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager

from .._base.arguments import Origin
from .._http.reply import Reply
from ..models import Event
from .request import Request

log = logging.getLogger("sts_sdk")
log.addHandler(logging.NullHandler())

_LEVELS = {
    "exchange": logging.DEBUG,
    "request": logging.DEBUG,
    "exchange_failed": logging.INFO,
    "retry": logging.INFO,
    "node_up": logging.INFO,
}

Span = Callable[[Origin, Reply | None], None]  # is told of each attempt
Tracer = Callable[[str, Request], AbstractContextManager[Span]]  # takes the service's name


class Telemetry:
    """A client's counters and events."""

    def __init__(self, hook: Callable[[Event], object] | None):
        self.hook = hook
        self.tracer: Tracer | None = None
        self.requests = self.retries = self.exchanges = self.cache_hits = 0

    def retried(self, operation: str, error: Exception, delay: float) -> None:
        self.retries += 1
        self.emit("retry", operation=operation, error=error, delay=round(delay, 3))

    def emit(self, kind: str, **details: object) -> None:
        """Log an event and pass it to the hook, whose exceptions never fail a request."""
        if log.isEnabledFor(level := _LEVELS.get(kind, logging.WARNING)):
            log.log(level, "%s: %s", kind, ", ".join(f"{name}={value}" for name, value in details.items()))
        if self.hook is not None:
            try:
                self.hook(Event(kind, details))
            except Exception:
                log.exception("on_event raised for a %s event", kind)
