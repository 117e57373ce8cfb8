"""conda-forge's DuckDB with its httpfs extension. That needs newer C libraries, so it runs in conda-forge's Python."""

import pickle
import platform
import subprocess

from sts_sdk.testing._host import install
from tests.support import programs

VERSION = "1.5.1"
_SERVE = """
import glob, pickle, sys, duckdb
[httpfs] = glob.glob(f"{sys.prefix}/duckdb/extensions/*/*/httpfs.duckdb_extension")
db = duckdb.connect(config={"allow_unsigned_extensions": True, "autoinstall_known_extensions": False})
db.execute(f"LOAD '{httpfs}'")
while sys.stdin.buffer.peek(1):
    pickle.dump(db.execute(*pickle.load(sys.stdin.buffer)).fetchall(), sys.stdout.buffer)
    sys.stdout.buffer.flush()
"""


def _python():
    prefix = install.cache_folder() / f"duckdb-{VERSION}-{platform.machine()}"
    python, marker = prefix / "bin/python", prefix / ".complete"
    if not marker.exists():
        install.require_downloads_allowed("DuckDB")
        reason = install._fetch(f"python-duckdb =={VERSION};duckdb-extension-httpfs =={VERSION}", None, python, marker)
        if not marker.exists():
            programs.give_up(f"DuckDB could not be fetched: {reason}")
    return python


class Connection(subprocess.Popen):
    """Passes statements to a real connection. One that fails ends the process, which says why on stderr."""

    def __init__(self):
        super().__init__([_python(), "-I", "-c", _SERVE], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def execute(self, *statement):
        pickle.dump(statement, self.stdin)
        self.stdin.flush()
        self._rows = pickle.load(self.stdout)
        return self

    sql = execute

    def fetchall(self):
        return self._rows
