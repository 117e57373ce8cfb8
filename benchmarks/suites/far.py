"""Transfers to a store that is far away, overloaded or behind a slow link. Every client has its default settings."""

from dataclasses import dataclass

from ..clients import OURS
from ..rig import data
from ..rig.servers import ROUND_TRIP
from ..rig.tables import cells, figure, table, verdict
from .headline import best_peer, rss_verdict

MIB = 256
ROUNDS = 5
_FILE_CLIENTS = [OURS, "awscrt", "boto3", "s5cmd", "obstore"]


@dataclass(frozen=True)
class Row:
    title: str
    job: str
    target: float
    server: str = "far"


ROWS = [
    Row(f"Upload {MIB} MiB", "upload", 1),
    Row(f"Download {MIB} MiB", "download", 2),
    Row(f"Upload {data.FOLDER_FILES:,} files of 8 KiB", "upload_folder", 1),
    Row("Download them", "download_folder", 1),
    Row(f"Upload {MIB} MiB over TLS", "upload", 1, "far-tls"),
    Row(f"Download {MIB} MiB over TLS", "download", 2, "far-tls"),
]


def measure(servers):
    with servers.large_object(MIB), servers.small_files():
        return {row: servers.measure(row.job, _clients(row), ROUNDS, mib=MIB, server=row.server) for row in ROWS}


def _clients(row):
    if "folder" in row.job:
        return [OURS, "s5cmd"]
    # obstore downloads in one stream, which would take 32 s here.
    return _FILE_CLIENTS[:-1] if row.job == "download" else _FILE_CLIENTS


def speed(results, client=OURS):
    """Speed on the clock, relative to the fastest peer."""
    return results[best_peer(results, "wall")]["wall"] / results[client]["wall"]


def clock_table(measured):
    rows = [
        [
            row.title,
            *cells(results, _FILE_CLIENTS, "wall"),
            f"{speed(results):.2f}x {best_peer(results, 'wall')}",
            f"{row.target}x: {verdict(speed(results) >= row.target)}",
            f"{figure(results[OURS]['peak'])}, {rss_verdict(results[OURS]['peak'])}",
        ]
        for row, results in measured.items()
    ]
    title = f"{ROUND_TRIP * 1e3:.0f} ms from the store, at 8 MiB/s for each connection: seconds"
    return table(title, ["Work", *_FILE_CLIENTS, "Speed", "Target", "Our peak RSS, MiB"], rows)


def limits(servers):
    """What must hold while transfers widen."""

    def ours(job, server, mib, **options):
        return servers.measure(job, [OURS], 1, mib=mib, server=server, **options)[OURS]

    rows = []
    with servers.large_object(MIB), servers.small_files():
        for job in ("upload", "download"):
            trips = ours(job, "far", MIB, gets=1)["p99"] / ROUND_TRIP
            rows.append(
                [f"Small GETs beside a far {job}, p99", f"{trips:.1f} round trips", f"under 3: {verdict(trips < 3)}"]
            )
        for job in ("upload", "download", "upload_folder", "download_folder"):
            for server, where in (("strict", "near"), ("strict-far", "far")):
                share = ours(job, server, MIB)["retried"]
                what = f"`{job}`, {where}, to a store that refuses more than 8 requests at once"
                rows.append([what, f"{share:.1%} refused", f"under 10 %: {verdict(share < 0.1)}"])
    with servers.large_object(large := MIB * (2 if servers.quick else 10)):
        for job in ("upload", "download"):
            peak = ours(job, "far-tls", large)["peak"]
            rows.append([f"Far {job} of {large:,} MiB over TLS, peak RSS", f"{figure(peak)} MiB", rss_verdict(peak)])
    with servers.large_object(mib := 16 if servers.quick else 96):
        for job in ("upload", "download"):
            got = ours(job, "slow", mib)
            result = f"{figure(got['wall'])} s, {got['retried']:.0%} retried"
            rows.append(
                [f"{job.title()} {mib} MiB at 2 MiB/s in all", result, f"no timeout: {verdict(not got['retried'])}"]
            )
    return table("While transfers widen", ["Case", "Result", "Target"], rows)
