"""The data directory: its lock, its persistent ports and passwords, and its two env files."""

import random
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec
import sqlalchemy as sa
from filelock import FileLock, Timeout

from control_plane.access.secrets import generate_secret
from runtime_agent.common.files import write_private_file
from runtime_agent.errors import GearplaneError

SQLITE_FILE_NAME = "gearplane.db"

# Below the kernel's ephemeral port range, so that the port is still free at the next start.
_NON_EPHEMERAL_PORTS = range(20_000, 32_000)


class ServerState(msgspec.Struct):
    """The contents of server.json: values that must survive restarts for the env files to stay valid."""

    format: int = 1
    port: int | None = None
    etcd_port: int | None = None
    etcd_root_password: str = msgspec.field(default_factory=generate_secret)
    etcd_agent_password: str = msgspec.field(default_factory=generate_secret)
    # Read by the commands that run on the server's host.
    url: str | None = None
    own_database: bool = False
    runs_without_etcd: bool = False

    @property
    def etcd_url(self) -> str:
        """The client URL of the managed etcd."""
        return f"http://127.0.0.1:{self.etcd_port}"


class DataDir:
    """The directory in which one server stores its local state."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._state_file = self.path / "server.json"

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Create the directory if needed, and hold its exclusive lock until the block exits.

        Raises GearplaneError if the lock is held. The operating system releases it when the process
        terminates.
        """
        lock = FileLock(self.path / "serve.lock", timeout=0)
        try:
            if not self.path.exists():
                self.path.mkdir(mode=0o700, parents=True)
                (self.path / ".gitignore").write_text("*\n")
            lock.acquire()
        except Timeout:
            raise GearplaneError(f"another Gearplane server is using {self.path}") from None
        except OSError as error:
            raise GearplaneError(f"cannot use {self.path} as the data directory: {error.strerror}") from None
        try:
            yield
        finally:
            lock.release()

    def get_sqlite_url(self) -> sa.URL:
        """Return the SQLite URL. Raises GearplaneError if the server runs with --database-url."""
        if self.load_state().own_database:  # any SQLite file in the directory is stale
            raise GearplaneError(
                f"the server of {self.path} runs with --database-url; give this command the same one"
            )
        return sa.URL.create("sqlite", database=str(self.path / SQLITE_FILE_NAME))

    def load_state(self) -> ServerState:
        """Read server.json, or return a new state with random passwords if it does not exist."""
        if not self._state_file.exists():
            return ServerState()
        try:
            return msgspec.json.decode(self._state_file.read_bytes(), type=ServerState)
        except msgspec.DecodeError as error:
            raise GearplaneError(
                f"{self._state_file} is corrupt ({error}); restore it from a backup"
            ) from None

    def save_state(self, state: ServerState) -> None:
        """Write server.json, readable only by its owner."""
        _write_file(self._state_file, msgspec.json.encode(state))

    def read_env(self, name: str) -> dict[str, str]:
        """Return the variables in the env file `name`, or an empty dict if it does not exist."""
        file = self.path / name
        lines = file.read_text(encoding="utf-8-sig").splitlines() if file.exists() else []
        return dict(line.split("=", 1) for line in lines if "=" in line)

    def write_env(self, name: str, variables: Mapping[str, str]) -> None:
        """Write the env file `name`, readable only by its owner."""
        _write_file(
            self.path / name, "".join(f"{key}={value}\n" for key, value in variables.items()).encode()
        )


def _write_file(path: Path, content: bytes) -> None:
    try:
        write_private_file(path, content)
    except OSError as error:
        raise GearplaneError(f"cannot write {path}: {error.strerror}") from None


def create_listener(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=2048)


def listen_on_free_port(host: str, *preferred: int) -> socket.socket:
    """Listen on the first free port of `preferred`, or else on a random non-ephemeral port."""
    *candidates, last = (*preferred, *random.sample(_NON_EPHEMERAL_PORTS, 20))
    for port in candidates:
        try:
            return create_listener(host, port)
        except OSError:
            continue
    return create_listener(host, last)
