"""A real nginx on loopback, as a reverse proxy before a store."""

import re
from contextlib import contextmanager
from pathlib import Path

from sts_sdk._cli.setup import nginx_conf
from tests.support import programs

_PAGE = (Path(__file__).parents[2] / "docs/running/fleets.md").read_text()
_LINK_CACHE = re.findall(r"```nginx\n(.*?)```", _PAGE, re.DOTALL)[-1]
PLAIN = nginx_conf("UPSTREAM")  # what `sts-sdk setup` writes, without any store's own rules


def buffering(directives):
    """The plain configuration, with `directives` in place of `proxy_buffering off`."""
    before, after = PLAIN.split("proxy_buffering off;")
    return f"{before}{directives}{after}"


CACHING_LINKS = buffering(_LINK_CACHE)
# It turns HEAD into GET and strips ranges and conditions, but keeps only replies that state a lifetime.
CACHING = buffering("proxy_cache store;")


@contextmanager
def nginx(upstream, server_block=PLAIN, http_block=""):
    """Yields the proxy's URL. `UPSTREAM` in `server_block` stands for `upstream`, and a cache `store` is declared."""
    program = programs.find("nginx")
    with programs.daemon() as server:
        temporary = " ".join(f"{kind}_temp_path temp;" for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi"))
        (server.folder / "nginx.conf").write_text(
            # `user` is ignored with one process, but under root the default names a group that may not exist.
            "daemon off; master_process off; user root; pid nginx.pid; error_log stderr;\n"
            "events { worker_connections 1000; }\n"
            f"http {{ access_log off; {temporary} proxy_cache_path cache keys_zone=store:1m; {http_block}\n"
            f"server {{ listen 127.0.0.1:{server.port};\n{server_block.replace('UPSTREAM', upstream)}\n}} }}\n"
        )
        server.start(program, "-p", server.folder, "-c", "nginx.conf", "-e", "stderr")
        yield f"http://127.0.0.1:{server.port}"


class Proxied:
    """A sandbox whose clients reach S3 and STS at `url`. `endpoint` stays the store's own, for the witness."""

    def __init__(self, sandbox, url):
        self._sandbox, self.url = sandbox, url

    def __getattr__(self, name):
        return getattr(self._sandbox, name)

    def client(self, *arguments, **options):
        return self._sandbox.client(*arguments, **{"endpoint": self.url, "sts_endpoint": None, **options})
