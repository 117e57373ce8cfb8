import ssl

import pytest


@pytest.fixture(autouse=True)
def no_public_cas(monkeypatch):
    """No test here meets a public certificate, and loading the system's CAs costs each client a tenth of a second."""
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *_: None)
