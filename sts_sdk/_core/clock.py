"""Corrects clock skew, using the store's `Date` headers."""

import time
from datetime import UTC, datetime
from functools import lru_cache

_RECHECK_SECONDS = 60
_DRIFT_SECONDS = 300  # stores also allow tokens some leeway
_TIME_ZONE_SECONDS = 15 * 3600


class Clock:
    """The local clock plus a learned offset."""

    def __init__(self) -> None:
        self.offset = 0.0
        self.next_check = 0.0

    def now(self) -> float:
        """The store's Unix time."""
        return time.time() + self.offset

    def earliest(self) -> float:
        """A time that the store's clock has surely passed, even if ours is wrong by a whole time zone."""
        now = self.now()
        return now - _DRIFT_SECONDS if now < self.next_check else min(now, time.time()) - _TIME_ZONE_SECONDS

    def observe(self, date: str | None, sent_at: float) -> bool:
        """Update the offset from the `Date` of a reply to a request sent at local `sent_at`. True if it changed."""
        try:
            stated = http_date(date or "").timestamp()
        except ValueError:
            return False
        # `Date` is cut to the second, and was stamped some time between sending and now.
        lowest, highest = stated - time.time(), stated + 1 - sent_at
        moved = not lowest - 1 <= self.offset <= highest + 1
        if moved:
            self.offset = 0.0 if lowest <= 0 <= highest else lowest + 0.5
        # After a change, recheck the offset on the next response.
        self.next_check = 0 if moved else self.now() + _RECHECK_SECONDS
        return moved


@lru_cache(maxsize=16)
def http_date(text: str) -> datetime:
    from email.utils import parsedate_to_datetime  # slow to import

    try:
        value = parsedate_to_datetime(text)
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError(f"{text!r:.60} is not a date") from None
