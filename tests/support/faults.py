"""The proxy behind `sts_faults`, in front of a server that is not the sandbox's own."""

from contextlib import closing, contextmanager
from functools import partial
from urllib.parse import urlsplit

from sts_sdk.testing import Faults
from sts_sdk.testing._cluster.minio import Minio
from sts_sdk.testing._faults.proxy import FaultProxy
from sts_sdk.testing._host.net import Listener


@contextmanager
def faults_before(url, authority=None):
    """Yields the proxy's URL and its `Faults`. For TLS, pass the sandbox's certificate authority."""
    proxy = FaultProxy(Minio.expired, Minio.headers, authority)
    proxy.faults = Faults()
    with closing(Listener(partial(proxy.serve, port=urlsplit(url).port))) as listener:
        listener.start()
        yield f"{urlsplit(url).scheme}://127.0.0.1:{listener.port}", proxy.faults


def hits(faults):
    """How many requests a fault has hit."""
    return sum(request.fault is not None for request in faults.requests)
