"""The benchmarks that have targets: work per CPU second, beside the fastest peer of the same run."""

from contextlib import nullcontext
from dataclasses import dataclass

from ..clients import BARE, MODULES, OURS
from ..rig.tables import cells, figure, table, verdict

ASYNC = [OURS, "obstore", "miniopy-async", "aiobotocore"]
TRANSFERRING = [OURS, "obstore", "miniopy-async", "boto3"]
LARGE_MIB = 384
RSS_LIMIT_MIB = 128
_PER_MIB = "ms per MiB", 1e3 / LARGE_MIB


@dataclass(frozen=True)
class Row:
    title: str
    job: str
    target: float
    unit: str = "µs"
    scale: float = 1e6
    clock_rival: str | None = None
    server: str = "minio"

    @property
    def is_transfer(self):
        return self.clock_rival is not None

    @property
    def clients(self):
        return [*TRANSFERRING, BARE] if self.server == "minio-tls" else TRANSFERRING


ROWS = {
    "get": Row("4 KiB GET, 64 in flight", "get", 4.7),
    "put": Row("4 KiB PUT, 64 in flight", "put", 2.8),
    "identity": Row("New identity: exchange and first GET", "identity", 3),
    "presign": Row("Presigned GET link", "presign", 1.6),
    "list": Row("Listing page of 1,000 keys", "page", 1.8, "ms", 1e3),
    "upload": Row(f"{LARGE_MIB} MiB upload to MinIO", "upload", 1.2, *_PER_MIB, "boto3"),
    "download": Row(f"{LARGE_MIB} MiB download from MinIO", "download", 1, *_PER_MIB, "any peer"),
    "tls-upload": Row(f"{LARGE_MIB} MiB upload over TLS", "upload", 1.45, *_PER_MIB, "boto3", "minio-tls"),
    "tls-download": Row(f"{LARGE_MIB} MiB download over TLS", "download", 1.5, *_PER_MIB, "any peer", "minio-tls"),
}
ROUNDS = 9


def measure(servers, rows):
    with servers.large_object(LARGE_MIB) if any(row.is_transfer for row in rows) else nullcontext():
        return {
            row: servers.measure(row.job, row.clients, ROUNDS, mib=LARGE_MIB, server=row.server)
            if row.is_transfer
            else servers.measure(row.job, ASYNC, ROUNDS)
            for row in rows
        }


def best_peer(results, name="cpu"):
    return min((client for client in results if client not in (OURS, BARE)), key=lambda client: results[client][name])


def speed(results, client=OURS):
    """Work per CPU second, relative to the fastest peer."""
    return results[best_peer(results)]["cpu"] / results[client]["cpu"]


def tables(measured):
    rows = [
        [
            f"{row.title}, {row.unit}",
            *cells(results, MODULES, "cpu", row.scale),
            f"{speed(results):.2f}x {best_peer(results)}",
            f"{row.target}x: {verdict(speed(results) >= row.target)}"
            + (f"; a {BARE} gets {speed(results, BARE):.2f}x" if BARE in results else ""),
        ]
        for row, results in measured.items()
    ]
    yield table("Client CPU", ["Work", *MODULES, "Work per CPU second", "Target"], rows)
    if rows := [line for row, results in measured.items() if row.is_transfer for line in _transfer(row, results)]:
        yield table("Large transfers", ["Work", *TRANSFERRING, "Target"], rows)


def _transfer(row, results):
    ours = results[OURS]
    rival = results.get(row.clock_rival) or results[best_peer(results, "wall")]
    clock = f"no slower than {row.clock_rival}: {verdict(ours['wall'] <= rival['wall'])}"
    yield [f"{row.title}, seconds", *cells(results, TRANSFERRING, "wall"), clock]
    yield [f"{row.title}, peak RSS in MiB", *cells(results, TRANSFERRING, "peak"), rss_verdict(ours["peak"])]


def rss_verdict(peak):
    return f"under {figure(RSS_LIMIT_MIB)}: {verdict(peak < RSS_LIMIT_MIB)}"
