"""One real expiry, with room for a machine that stalls."""

import itertools
import time

from sts_sdk import WebIdentity


def expiring_once(sandbox):
    """An identity whose first credentials last 10 s, and all later ones an hour."""
    lifetimes = itertools.chain([10], itertools.repeat(3600))
    return WebIdentity(lambda: sandbox.token("a", ttl=next(lifetimes)), role_arn=sandbox.role_arn)


def seconds_until_past(credentials):
    return max(0, credentials.expires_at.timestamp() + 0.5 - time.time())
