"""A real slapd on loopback, for MinIO's LDAP identity."""

import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sts_sdk.testing import Sandbox
from tests.support import programs

SUFFIX = "dc=example,dc=test"
ADMIN = f"cn=admin,{SUFFIX}"


@dataclass(frozen=True)
class Directory:
    server_env: dict[str, str] = field(repr=False)  # For Sandbox(server_env=...).
    passwords: dict[str, str] = field(repr=False)  # By user name.


def user_dn(name: str) -> str:
    return f"uid={name},{SUFFIX}"


@contextmanager
def ldap_server() -> Iterator[Directory]:
    slapd = programs.find("slapd")
    admin_password = secrets.token_hex(12)
    passwords = {name: secrets.token_hex(12) for name in ("alice", "bob")}
    with programs.daemon() as server:
        config, entries, data = (server.folder / name for name in ("slapd.conf", "entries.ldif", "data"))
        data.mkdir()
        config.write_text(
            f'include "{slapd.root / "etc/ldap/schema/core.schema"}"\n'
            f'include "{slapd.root / "etc/ldap/schema/cosine.schema"}"\n'
            "database ldif\n"  # Built in, so no module has to be found.
            f'directory "{data}"\nsuffix "{SUFFIX}"\nrootdn "{ADMIN}"\nrootpw {admin_password}\n'
        )
        entries.write_text(
            f"dn: {SUFFIX}\nobjectClass: domain\ndc: example\n\n"
            + "".join(
                f"dn: {user_dn(name)}\nobjectClass: account\nobjectClass: simpleSecurityObject\n"
                f"uid: {name}\nuserPassword: {password}\n\n"
                for name, password in passwords.items()
            )
        )
        load = [slapd.path, "-T", "add", "-f", config, "-l", entries]
        subprocess.run(load, env=slapd.env, check=True, timeout=30)
        address = f"127.0.0.1:{server.port}"
        server.start(slapd, "-f", config, "-h", f"ldap://{address}/", "-d", "none")  # -d: no forking.
        settings = {
            "SERVER_ADDR": address,
            "SERVER_INSECURE": "on",
            "LOOKUP_BIND_DN": ADMIN,
            "LOOKUP_BIND_PASSWORD": admin_password,
            "USER_DN_SEARCH_BASE_DN": SUFFIX,
            "USER_DN_SEARCH_FILTER": "(uid=%s)",
        }
        yield Directory({f"MINIO_IDENTITY_LDAP_{name}": value for name, value in settings.items()}, passwords)


def attach_policy(sandbox: Sandbox, user: str) -> None:
    """Give an LDAP user the policy readwrite. MinIO refuses the exchange of a user who has none."""
    with sandbox._store.admin(sandbox._cluster.live_node().client, "Attaching a policy") as admin:
        admin.attach_policy_ldap(["readwrite"], user=user_dn(user))
