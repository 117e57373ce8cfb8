"""How to run Ceph: one monitor, one OSD that keeps its data in memory, and radosgw. No manager, so no telemetry."""

import hashlib
import json
import os
import secrets
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, urlencode

from sts_sdk._core.signing import Signer
from sts_sdk.errors import Error

from .._faults.rules import InjectedError
from .._host import debian
from .._host.clock import real_time
from .._host.install import cache_folder, find_program
from .._host.net import HOST
from .._issuer.jwts import CLIENT_ID
from .._issuer.server import Issuer
from .store import ROLE, Contents, Launch, NodeClient, Step, Store, trust_policy

_PACKAGES = ("ceph-mon", "ceph-osd", "radosgw")
_COMPANIONS = ("ceph-mon", "ceph-osd", "radosgw-admin")
# Ceph looks for these under /usr.
_LIBRARIES = {"plugin": "ceph", "erasure_code": "ceph/erasure-code", "osd_class": "rados-classes"}
_INSTALL = (
    f"Install Ceph: `apt-get install --no-install-recommends {' '.join(_PACKAGES)}` on Debian and Ubuntu, "
    "or `dnf install ceph-mon ceph-osd ceph-radosgw` on Fedora. It runs only on Linux."
)


class Ceph(Store):
    """The node is radosgw. The monitor and the OSD start before it, and outlive its restarts."""

    name = "ceph"
    role_arn = f"arn:aws:iam:::role/{ROLE}"
    ports_per_node = 2
    live_path = health_path = "/swift/healthcheck"
    expired = InjectedError(403, "AccessDenied", "")
    headers: Mapping[str, str] = {"x-amz-request-id": "tx000000000000000000000-0000000000-0-default"}

    def program(self, binary: str | None) -> Path:
        """Find or unpack `radosgw`. The other programs are beside it, or on PATH."""
        if binary or all(map(shutil.which, ("radosgw", *_COMPANIONS))):
            return find_program("radosgw", binary=binary)
        try:
            return debian.unpack(*_PACKAGES) / "usr/bin/radosgw"
        except Error as error:
            raise Error(f"Ceph is not on PATH, and its packages could not be unpacked: {error}\n{_INSTALL}") from None

    def prepare(self, program: Path, folder: Path, ports: list[int], issuer_url: str) -> list[Launch]:
        monitor, osd, admin = (_companion(program, name) for name in _COMPANIONS)
        env = {"CEPH_CONF": str(folder / "ceph.conf")}
        options = _cluster_options(folder, ports[1]) | _gateway_options(ports[0])
        if program.is_relative_to(cache_folder()):
            root = program.parents[2]
            env |= debian.library_env(root)
            for name, path in _LIBRARIES.items():
                options |= {f"{name}_dir": found for found in root.glob(f"usr/lib/*/{path}")}
            env["LD_LIBRARY_PATH"] += "".join(f"{os.pathsep}{found}" for found in root.glob("usr/lib/*/ceph"))
        lines = [f'{name} = "{value}"\n' for name, value in options.items()]
        (folder / "ceph.conf").write_text("".join(["[global]\n", *lines]))
        (folder / "osd").mkdir()
        # A bucket belongs to the token's subject that made it. Only an admin can see everybody's.
        root_user = ["user", "create", "--uid=root", "--display-name=root", "--admin", "--max-buckets=0"]
        keys = ["--access-key", self.root.access_key, "--secret", self.root.secret_key]
        this_monitor = ["--id=a", f"--public-addr={options['mon_host']}"]
        steps = (
            Step(monitor, [*this_monitor, "--mkfs"]),
            Step(monitor, [*this_monitor, "-f"], ready_line="mons a in quorum"),
            Step(osd, ["--id=0", "--mkfs"]),
            Step(osd, ["--id=0", "-f"], ready_line="1 total, 1 up, 1 in"),
            Step(admin, [*root_user, "--caps=roles=*;oidc-provider=*;buckets=*", *keys]),
        )
        return [Launch(ports[0], ["-f"], env, steps=steps)]

    def provision(self, client: NodeClient, issuer: Issuer) -> None:
        """Register the issuer, and a role that trusts it."""
        lists = {"ClientIDList.member.1": CLIENT_ID, "ThumbprintList.member.1": issuer._signer.thumbprint}
        self._call_iam(client, "CreateOpenIDConnectProvider", Url=issuer.url, **lists)
        trust = json.dumps(trust_policy([f"arn:aws:iam:::oidc-provider/{issuer.url.partition('://')[2]}"]))
        self._call_iam(client, "CreateRole", RoleName=ROLE, AssumeRolePolicyDocument=trust, MaxSessionDuration="43200")
        policy = json.dumps(self.role_policy)
        self._call_iam(client, "PutRolePolicy", RoleName=ROLE, PolicyName=ROLE, PolicyDocument=policy)

    def _call_iam(self, client: NodeClient, action: str, **fields: str) -> None:
        """Send an action of the IAM API as root. It is no error if what it creates exists already."""
        body = urlencode({"Action": action, "Version": "2010-05-08", **fields}, quote_via=quote).encode()
        headers = {"host": client.address, "content-type": "application/x-www-form-urlencoded"}
        headers["x-amz-content-sha256"] = hashlib.sha256(body).hexdigest()
        Signer(self.root).sign_headers(real_time(), self.region, "sts", "POST", "/", "", headers)
        client.send("POST", f"{client.url}/", also=(409,), body=body, headers=headers)

    def contents(self, client: NodeClient) -> Contents:
        """Every user's buckets."""
        with client.s3() as root:
            return {("bucket", name): None for name in json.loads(root.bucket("admin").request("GET", "bucket").body)}

    def remove_bucket(self, client: NodeClient, name: str) -> None:
        """Purge it through the admin API, which ignores locks."""
        client.delete("admin", "bucket", also=(404,), query={"bucket": name, "purge-objects": "true"})


def _companion(gateway: Path, name: str) -> Path:
    if found := shutil.which(name, path=gateway.parent) or shutil.which(name):
        return Path(found).absolute()
    raise Error(f"{name} is neither beside {gateway} nor on PATH. {_INSTALL}")


def _cluster_options(folder: Path, monitor_port: int) -> dict[str, object]:
    return {
        "fsid": uuid.uuid4(),
        "mon_host": f"v2:{HOST}:{monitor_port}",
        **dict.fromkeys(("public_addr", "cluster_addr"), HOST),
        "ms_bind_msgr1": "false",
        "ms_mon_client_mode": "crc",
        **{f"auth_{party}_required": "none" for party in ("cluster", "service", "client")},
        # Every file stays in the folder, and logs go to the node's output.
        **dict.fromkeys(("run_dir", "crash_dir", "rgw_data"), folder),
        "mon_data": folder / "mon",
        "osd_data": folder / "osd",
        **dict.fromkeys(("admin_socket", "log_file", "keyring"), ""),
        "mon_cluster_log_to_file": "false",
        "log_to_stderr": "true",
        "clog_to_monitors": "false",
        **{f"debug_{part}": "0/0" for part in ("rocksdb", "mon", "osd", "ms")},
        "mon_data_avail_crit": 0,  # A nearly full disk would stop the monitor.
        "osd_objectstore": "memstore",
        "memstore_device_bytes": 8 << 30,
        "osd_crush_chooseleaf_type": 0,
        "osd_pool_default_size": 1,
        "osd_pool_default_pg_num": 1,
        "osd_pool_default_pg_autoscale_mode": "off",
        # Each new pool waits for the monitor's next proposal, by default for a second.
        "paxos_propose_interval": 0.02,
        "paxos_min_wait": 0.01,
    }


def _gateway_options(port: int) -> dict[str, object]:
    return {
        "rgw_frontends": f"beast endpoint={HOST}:{port} tcp_nodelay=1",
        "rgw_thread_pool_size": 32,
        "rgw_s3_auth_use_sts": "true",
        "rgw_sts_key": secrets.token_hex(8),
        "rgw_cache_enabled": "false",  # After a restart, it would wait 30 s to hear from the old process.
        "rgw_user_max_buckets": 0,
        # Deleted data is freed within seconds, not hours, because it takes up memory.
        "rgw_gc_max_objs": 1,
        "rgw_gc_obj_min_wait": 5,
        "rgw_gc_processor_period": 2,
    }
