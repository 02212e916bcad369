"""A real PgBouncer in transaction mode."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import sqlalchemy as sa

from tests.support.ports import find_free_port
from tests.support.postgres import RUN_AS_OPTIONS
from tests.support.synchronization import wait_until


def find_pgbouncer():
    """Return the path of PgBouncer, which Debian installs outside a user's PATH, or None."""
    return shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")


@contextmanager
def run_pgbouncer(database_url, pool_size):
    """Yield a URL that reaches `database_url` through a pool of `pool_size` server connections."""
    url, port = sa.make_url(database_url), find_free_port()
    pooled_url = database_url.replace(f":{url.port}/", f":{port}/")

    def is_ready():
        with suppress(psycopg.OperationalError), psycopg.connect(pooled_url):
            return True

    with tempfile.TemporaryDirectory(prefix="gearplane-pgbouncer-") as directory:
        Path(directory).chmod(0o755)
        Path(directory, "users").write_text(f'"{url.username}" "{url.password}"\n')
        Path(directory, "config").write_text(
            f"[databases]\n{url.database} = host={url.host} port={url.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = users\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\n"
        )
        with subprocess.Popen([find_pgbouncer(), "-q", "config"], cwd=directory, **RUN_AS_OPTIONS) as process:
            try:
                wait_until(is_ready)
                yield pooled_url
            finally:
                process.kill()
