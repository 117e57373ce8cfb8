"""Immutable public values can be compared, hashed and pickled."""

import pickle
from datetime import UTC, datetime

import pytest

from sts_sdk import CorsRule, Credentials, Encryption, LifecycleRule, Part, Policy, Retention, UploadTicket


@pytest.mark.parametrize(
    "build",
    [
        lambda text: Encryption.kms(text, context={"a": "b"}),
        lambda text: Encryption.customer(text.encode() * 32),
        lambda text: LifecycleRule(tags={"a": text}, expire_days=1),
        lambda text: CorsRule(origins=[text], methods=["GET"]),
        lambda text: Retention("governance", datetime(2030, 1, ord(text) - 96, tzinfo=UTC)),
        lambda text: Policy.for_prefix("box", f"{text}/"),
        lambda text: Credentials(text, "secret"),
        lambda text: Part(1, text),
        lambda text: UploadTicket("box", text, "id", 1),
    ],
)
def test_equal_values_are_one_member_of_a_set(build):
    assert len({build("a"), build("a"), pickle.loads(pickle.dumps(build("a"))), build("b")}) == 2
