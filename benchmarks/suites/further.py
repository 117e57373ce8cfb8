"""Benchmarks that look for sharp slowdowns as load or size grows. Each function measures one table."""

from ..clients import MODULES, OURS
from ..rig import data
from ..rig.tables import cells, figure, table
from .footprint import footprint
from .headline import LARGE_MIB, ROUNDS

_NATIVE = [OURS, "opendal", "obstore"]
_FASTEST = [*_NATIVE, "miniopy-async"]


def _gets(title, servers, **options):
    results = servers.measure("get", _FASTEST, **options)
    rows = [
        [client, figure(got["cpu"] * 1e6), figure(got["rate"]), figure(got["p99"] * 1e3)]
        for client, got in results.items()
    ]
    return table(title, ["Client", "CPU per request, µs", "Requests per second", "p99, ms"], rows)


def tls(servers):
    return _gets("4 KiB GET: canned replies, over TLS", servers, server="nginx-tls")


def uvloop(servers):
    return _gets("4 KiB GET under uvloop: canned replies", servers, loop="uvloop")


def minio(servers):
    return _gets("4 KiB GET: MinIO", servers, server="minio")


def blocking(servers):
    clients = [*_NATIVE, "boto3"]
    rows = [
        [threads, *cells(servers.measure("blocking", clients, ROUNDS, tasks=threads), clients, "cpu", 1e6)]
        for threads in (1, 64)
    ]
    return table("4 KiB GET through the blocking clients: CPU per request, µs", ["Threads", *clients], rows)


def tasks(servers):
    rows = []
    for count in (1, 64, 1000, 10_000):
        # Thousands of tasks need longer to make several requests each.
        results = servers.measure("get", _NATIVE, tasks=count, **({"seconds": 2} if count > 1000 else {}))
        rows.append([f"{count:,}", *cells(results, _NATIVE, "cpu", 1e6), *cells(results, _NATIVE, "p99", 1e3)])
    headers = [f"{client}: {what}" for what in ("CPU, µs", "p99, ms") for client in _NATIVE]
    return table("4 KiB GET by number of tasks, on at most 100 connections", ["Tasks", *headers], rows)


def long_list(servers):
    rows = []
    for pages in (10, 100) if servers.quick else (100, data.PAGES):
        results = servers.measure("listing", _NATIVE, 1, pages=pages)
        rows.append([f"{pages * data.PAGE_KEYS:,}", *cells(results, _NATIVE, "cpu"), *cells(results, _NATIVE, "peak")])
    headers = [f"{client}: {what}" for what in ("CPU, s", "peak RSS, MiB") for client in _NATIVE]
    return table("Long listings", ["Keys", *headers], rows)


def stall(servers):
    with servers.large_object(LARGE_MIB):
        rows = [
            [job.title(), *cells(servers.measure(job, [OURS], mib=LARGE_MIB, stalls=1), [OURS], "stall", 1e3)]
            for job in ("upload", "download")
        ]
    title = f"Longest stall of the event loop in a {LARGE_MIB} MiB transfer, while MinIO competes for the cores"
    return table(title, ["Transfer", "Stall, ms"], rows)


def imports(servers):
    rows = []
    for client, (seconds, size, packages) in footprint(MODULES, servers.rounds_for(3)).items():
        rows.append([client, figure(seconds * 1e3), figure(size / data.MIB), packages])
    return table("Import time and install size", ["Client", "Import, ms", "With dependencies, MiB", "Packages"], rows)


def identities(servers):
    rows = []
    for users in (1000, 10_000) if servers.quick else (10_000, 100_000):
        got = servers.measure("identities", [OURS], 1, users=users)[OURS]
        costs = [figure(got[name] * 1e6) for name in ("hit_many", "hit_one", "view")]
        rows.append([f"{users:,}", figure(got["kib"]), *costs, got["sockets"], got["tasks"]])
    costs = ["Cache hit and GET, µs", "The same with 1 identity, µs", "`with_identity` alone, µs"]
    return table("Cached identities", ["Identities", "RSS each, KiB", *costs, "Sockets", "Tasks left"], rows)


def memory(servers):
    rows = []
    for mib, copies in ((100, 1), (12, 50)) if servers.quick else ((400, 1), (4096, 1), (32, 50)):
        with servers.large_object(mib, copies):
            peaks = [
                servers.measure(job, [OURS], 1, mib=mib, copies=copies)[OURS]["peak"] for job in ("upload", "download")
            ]
        rows.append([f"{copies} of {mib:,} MiB", *map(figure, peaks)])
    return table("Peak RSS of transfers, MiB", ["Files at once", "Upload", "Download"], rows)


SECTIONS = {
    section.__name__.replace("_", "-"): section
    for section in (tls, uvloop, minio, blocking, tasks, long_list, stall, imports, identities, memory)
}
