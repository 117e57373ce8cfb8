"""The Flask and Django recipes, as the manual prints them."""

import os
import re
from pathlib import Path

import httpx
import pytest
from django.conf import settings
from django.test import RequestFactory

from sts_sdk import TokenRejected

pytestmark = pytest.mark.slow


@pytest.fixture
def recipe(minio, box, signed_in, framework):
    """The names that the recipe defines."""
    pages = "".join(page.read_text() for page in (Path(__file__).parents[3] / "docs").rglob("*.md"))
    code = re.search(rf"## {framework}\n.*?```python\n(.*?)```", pages, re.DOTALL)[1]
    names = {"endpoint": minio.endpoint, "role_arn": minio.role_arn}
    names |= {"issuer": minio.issuer.url, "client_id": minio.issuer.client_id}
    exec(code.replace('"photos"', repr(box.bucket)), names)
    with names["store"], names.get("service", names["store"]):
        yield names


@pytest.fixture
def get(recipe):
    """The status of a photo, after the redirect to the store."""
    if not settings.configured:
        settings.configure()

    def get(key, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        if "app" in recipe:
            reply = recipe["app"].test_client().get(f"/photos/{key}", headers=headers)
        else:
            reply = recipe["photo"](RequestFactory().get("/", headers=headers), key=key)
        return (httpx.get(reply.headers["Location"], verify=False) if reply.status_code == 302 else reply).status_code

    return get


@pytest.mark.parametrize("framework", ["Flask", "Django"])
def test_users_reach_only_what_their_claims_allow(minio, box, get, framework):
    keys = ["users/alice/a", "users/bob/a", "groups/red/a", "groups/blue/a"]
    for key in keys:
        box.write(key)
    alice = minio.token("alice", groups=["red"])
    assert [get(key, alice) for key in keys] == [200, 403, 200 if framework == "Flask" else 403, 403]
    assert get("users/alice/../bob/a", alice) == 400
    for token in (None, minio.forged_token("alice"), minio.token("alice", -5)):
        assert get("users/alice/a", token) == 401


@pytest.mark.parametrize("framework", ["Django"])
def test_a_refused_service_is_no_401(minio, get):
    Path(os.environ["AWS_WEB_IDENTITY_TOKEN_FILE"]).write_text(minio.forged_token("service"))
    with pytest.raises(TokenRejected):  # which Django answers with 500
        get("users/alice/a", minio.token("alice"))
