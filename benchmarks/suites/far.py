"""Transfers to a store that is far away, overloaded or behind a slow link."""

from ..clients import OURS
from ..rig.servers import ROUND_TRIP
from ..rig.tables import figure, table
from .headline import FAR_MIB as MIB


def limits(servers):
    """What must hold while transfers widen."""

    def ours(job, server, mib, **options):
        return servers.measure(job, [OURS], 1, mib=mib, server=server, **options)[OURS]

    rows = []
    servers.store_small_files()
    with servers.large_object(MIB):
        for job in ("upload", "download"):
            trips = ours(job, "far", MIB, gets=1)["p99"] / ROUND_TRIP
            rows.append([f"Small GETs beside a far {job}, p99", f"{trips:.1f} round trips"])
        for job in ("upload", "download", "upload_folder", "download_folder"):
            for server, where in (("strict", "near"), ("strict-far", "far")):
                share = ours(job, server, MIB)["retried"]
                what = f"`{job}`, {where}, to a store that refuses more than 8 requests at once"
                rows.append([what, f"{share:.1%} refused"])
    with servers.large_object(large := MIB * (2 if servers.quick else 10)):
        for job in ("upload", "download"):
            peak = ours(job, "far-tls", large)["peak"]
            rows.append([f"Far {job} of {large:,} MiB over TLS, peak RSS", f"{figure(peak)} MiB"])
    with servers.large_object(mib := 16 if servers.quick else 96):
        for job in ("upload", "download"):
            got = ours(job, "slow", mib)
            result = f"{figure(got['wall'])} s, {got['retried']:.0%} retried"
            rows.append([f"{job.title()} {mib} MiB at 2 MiB/s in all", result])
    return table("While transfers widen", ["Case", "Result"], rows)
