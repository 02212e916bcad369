"""A real PostgreSQL server that a test can stop, crash and suspend."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
import psutil
import psycopg

from tests.support.conda import install_conda_package
from tests.support.ports import find_free_port
from tests.support.synchronization import wait_until

DEFAULT_KIND = os.environ.get("TEST_DATABASE", "sqlite")
assert DEFAULT_KIND in ("sqlite", "postgres"), (
    f"TEST_DATABASE must be sqlite or postgres, got {DEFAULT_KIND!r}"
)

# PostgreSQL refuses to run as root.
_ACCOUNT = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
RUN_AS_OPTIONS = {"user": _ACCOUNT.pw_uid, "group": _ACCOUNT.pw_gid, "extra_groups": []} if _ACCOUNT else {}


def find_postgres():
    """Return PostgreSQL's bin directory: from PATH, from Debian's package, or installed from conda-forge."""
    if initdb_path := shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    ):
        return Path(initdb_path).resolve().parent
    # Other users cannot read root's home directory.
    directory = Path("/var/cache/gearplane") if _ACCOUNT else platformdirs.user_cache_path("gearplane")
    return install_conda_package("postgresql", directory)


class PostgresServer:
    """A context manager. Its files are outside `tmp_path`, which other users cannot read."""

    def __init__(self, *, fsync=False, standby_of=None, host="127.0.0.1", parent_directory=None):
        self.host = host
        self.port = find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="gearplane-postgres-", dir=parent_directory))
        self._bin_directory = find_postgres()
        self._settings = {
            "port": self.port,
            "listen_addresses": host,
            "unix_socket_directories": self.directory,
            "max_connections": 200,
            "shared_buffers": "32MB",
            "fsync": fsync,  # a process crash loses no data even without fsync
        }
        self._process = None
        if _ACCOUNT:
            os.chown(self.directory, _ACCOUNT.pw_uid, _ACCOUNT.pw_gid)
        if standby_of:
            self.password = standby_of.password
            self._run_program("pg_basebackup", "-Ddata", "-R", "-N", "-cfast", "-d", standby_of.admin_address)
        else:
            self.password = secrets.token_hex(8)
            auth_flags = ("-Uadmin", "--auth-local=trust", "--auth-host=scram-sha-256")
            self._run_program("initdb", "-Ddata", "--encoding=UTF8", "--no-locale", "--no-sync", *auth_flags)
            with (self.directory / "data" / "pg_hba.conf").open("a") as rules:
                rules.write("host all all all scram-sha-256\n")

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    @property
    def admin_address(self):
        return f"host={self.directory} port={self.port} user=admin"

    def start(self):
        command = [
            self._bin_directory / "postgres",
            "-Ddata",
            *(f"--{name}={value}" for name, value in self._settings.items()),
        ]
        with (self.directory / "log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self.directory, stderr=log, **RUN_AS_OPTIONS)
        wait_until(self._is_ready, 60)
        return self

    def create_database(self, options=""):
        """Create an empty database owned by a non-superuser role, and return its URL."""
        name = f"test_{secrets.token_hex(4)}"
        self.execute_sql(f"CREATE ROLE {name} LOGIN PASSWORD '{self.password}'")
        self.execute_sql(f"CREATE DATABASE {name} OWNER {name} {options}")
        return f"postgresql://{name}:{self.password}@{self.host}:{self.port}/{name}"

    def execute_sql(self, statement, database="postgres"):
        """Execute `statement` as the superuser, and return its rows, if any."""
        with psycopg.connect(self.admin_address, dbname=database, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def stop(self):
        self._shut_down(signal.SIGINT)

    def kill(self):
        """Terminate all processes without a checkpoint, so that the next start replays the WAL."""
        self._shut_down(signal.SIGQUIT)

    def suspend(self):
        self._signal_processes(signal.SIGSTOP)

    def resume(self):
        self._signal_processes(signal.SIGCONT)

    def close(self):
        self.kill()
        shutil.rmtree(self.directory)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()

    def _shut_down(self, signal_number):
        if self.running:
            self.resume()
            self._process.send_signal(signal_number)
            self._process.wait(60)

    def _signal_processes(self, signal_number):
        self._process.send_signal(signal_number)
        for child in psutil.Process(self._process.pid).children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(signal_number)

    def _run_program(self, program, *arguments):
        command = [self._bin_directory / program, *arguments]
        result = subprocess.run(command, cwd=self.directory, capture_output=True, text=True, **RUN_AS_OPTIONS)
        assert result.returncode == 0, result.stderr

    def _is_ready(self):
        assert self._process.poll() is None, (self.directory / "log").read_text()
        with suppress(psycopg.OperationalError):
            return self.execute_sql("SELECT 1")


@cache
def get_shared_server():
    """Return this process's server, starting it on first use. Destructive tests must start their own."""
    return PostgresServer().start()


def close_shared_server():
    if get_shared_server.cache_info().currsize:
        get_shared_server().close()
        get_shared_server.cache_clear()
