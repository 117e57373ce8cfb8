"""The rows of the chart: one piece of work each, beside every peer that can do it."""

from dataclasses import dataclass

from ..clients import BARE, OURS, UNCHECKED
from ..rig import data
from ..rig.tables import figure, table

LARGE_MIB, FAR_MIB = 384, 256
ROUNDS = 9

_SMALL = (OURS, "opendal", "obstore", "miniopy-async", "aiobotocore")
_NEAR = (OURS, "opendal", "obstore", "miniopy-async", "boto3")
_FAR = (OURS, "awscrt", "opendal", "boto3", "s5cmd")  # obstore downloads in one stream, which would take 32 s
_FOLDER = f"{data.FOLDER_FILES:,} files of 8 KiB"


@dataclass(frozen=True)
class Row:
    work: str
    job: str
    server: str
    clients: tuple[str, ...] = _SMALL
    mib: int = 0
    stored_with: str = "crc32"

    @property
    def is_far(self):
        return self.server.startswith("far")

    @property
    def cost(self):
        """The figure by which clients are compared."""
        return "wall" if self.is_far else "cpu"

    @property
    def against(self):
        place = {"nginx": "canned replies", "minio": "MinIO", "far": "MinIO 50 ms away"}[self.server.split("-")[0]]
        return f"{place}, over TLS" if self.server.endswith("tls") else place

    @property
    def title(self):
        return f"{self.work}: {self.against}"


ROWS = {
    "tls-get": Row("4 KiB GET", "get", "minio-tls"),
    "get": Row("4 KiB GET", "get", "nginx"),
    "tls-put": Row("4 KiB PUT", "put", "minio-tls"),
    "put": Row("4 KiB PUT", "put", "nginx"),
    "identity": Row("New identity and its first GET", "identity", "nginx"),
    "list": Row("Listing page of 1,000 keys", "page", "nginx"),
    "presign": Row("Presigned GET link", "presign", "minio"),
    "tls-upload": Row(f"Upload {LARGE_MIB} MiB", "upload", "minio-tls", (*_NEAR, BARE), LARGE_MIB),
    "upload": Row(f"Upload {LARGE_MIB} MiB", "upload", "minio", _NEAR, LARGE_MIB),
    "tls-download": Row(f"Download {LARGE_MIB} MiB", "download", "minio-tls", (*_NEAR, BARE), LARGE_MIB),
    "download": Row(f"Download {LARGE_MIB} MiB", "download", "minio", _NEAR, LARGE_MIB),
    "md5-download": Row(
        f"Download {LARGE_MIB} MiB with only an MD5", "download", "minio-tls", (OURS, UNCHECKED), LARGE_MIB, "md5"
    ),
    "far-tls-upload": Row(f"Upload {FAR_MIB} MiB", "upload", "far-tls", (*_FAR, "obstore"), FAR_MIB),
    "far-upload": Row(f"Upload {FAR_MIB} MiB", "upload", "far", (*_FAR, "obstore"), FAR_MIB),
    "far-tls-download": Row(f"Download {FAR_MIB} MiB", "download", "far-tls", _FAR, FAR_MIB),
    "far-download": Row(f"Download {FAR_MIB} MiB", "download", "far", _FAR, FAR_MIB),
    "far-upload-folder": Row(f"Upload {_FOLDER}", "upload_folder", "far", (OURS, "s5cmd")),
    "far-download-folder": Row(f"Download {_FOLDER}", "download_folder", "far", (OURS, "s5cmd")),
}


def measure(servers, row):
    options = {"server": row.server}
    if row.mib:
        options["mib"] = row.mib
        servers.large_file(row.mib)
    if row.job == "download":
        options["stored-with"] = row.stored_with
        servers.store_large(row.mib, row.server.endswith("tls"), row.stored_with)
    if "folder" in row.job:
        servers.store_small_files()
    # For large files these two are what users compare with, even where OpenDAL, which hashes nothing, is far ahead.
    kept = ["awscrt" if row.is_far else "obstore"] if row.mib else []
    return servers.measure(row.job, row.clients, ROUNDS, ranked_by=row.cost, kept=kept, **options)


def rival(row, results):
    """The best peer, or in a row without peers the one other client."""
    others = [client for client in results if client not in (OURS, BARE)]
    return min(others, key=lambda client: results[client][row.cost])


def lead(row, results, other=None):
    """How many times as fast we are as `other`, or as the best peer."""
    return results[other or rival(row, results)][row.cost] / results[OURS][row.cost]


def full_table(row, results):
    if row.is_far:
        columns = {"wall": ("Seconds", 1), "peak": ("Peak RSS, MiB", 1)}
    elif row.mib:
        columns = {"cpu": ("CPU, ms per MiB", 1e3 / row.mib), "wall": ("Seconds", 1), "peak": ("Peak RSS, MiB", 1)}
    else:
        columns = {"cpu": ("CPU per call, µs", 1e6), "rate": ("Calls a second", 1), "p99": ("p99, ms", 1e3)}
    columns = {name: column for name, column in columns.items() if name in results[OURS]}
    lines = [
        [
            client,
            *[figure(got[name] * scale) if name in got else "" for name, (_, scale) in columns.items()],
            "" if client == OURS else f"{lead(row, results, client):.2f}",
            got["rounds"],
        ]
        for client, got in sorted(results.items(), key=lambda item: item[1][row.cost])
    ]
    return table(row.title, ["Client", *[title for title, _ in columns.values()], "Our ratio", "Rounds"], lines)
