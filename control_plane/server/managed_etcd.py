"""A single-node etcd that runs as a child process, on loopback, with authentication and compaction."""

import re
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from control_plane.server import etcd_access
from control_plane.server.data_dir import ServerState, create_listener
from control_plane.server.etcd_binary import EtcdUnavailableError, build_environment, find_etcd
from runtime_agent.common.background import BackgroundLoop, log
from runtime_agent.errors import GearplaneError
from runtime_agent.transport.etcd import EtcdClient, EtcdError, EtcdSettings

_AGENT_USER = "gearplane-agent"
_START_TIMEOUT_S = 30
_STOP_TIMEOUT_S = 3
# A Unix socket in etcd's private directory. A TCP peer port would accept unauthenticated requests.
_PEER_URL = "unix://peer:0"
_FATAL_LOG_PATTERN = re.compile(
    r'^panic: .*|^fatal error: .*|^flag provided.*|"level":"(?:fatal|panic)".*?(?="stacktrace"|$)',
    re.MULTILINE,
)


class ManagedEtcd:
    """Starts, supervises and stops the etcd child process."""

    def __init__(self, directory: Path, state: ServerState) -> None:
        assert state.etcd_port is not None
        self._directory = directory
        self._state = state
        self._port = state.etcd_port
        self._url = state.etcd_url
        self._data_directory = directory / "data"
        self._data_flag = f"--data-dir={self._data_directory}"
        self._log_file = directory / "etcd.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._supervisor = BackgroundLoop("etcd-supervisor", self._restart_if_exited)
        self.settings = EtcdSettings((self._url,), etcd_access.ROOT_USER, state.etcd_root_password)
        self.agent_settings = EtcdSettings((self._url,), _AGENT_USER, state.etcd_agent_password)

    def start(self) -> None:
        """Start etcd, wait until authentication is enabled, and restart it whenever it exits.

        Raises EtcdUnavailableError if no etcd can run, and GearplaneError if its port is taken.
        """
        self._terminate_orphans()
        self._spawn_or_rebuild()
        self._supervisor.start()

    def stop(self) -> None:
        """Stop the supervisor, then terminate etcd."""
        self._supervisor.stop()
        self._supervisor.join(_START_TIMEOUT_S)
        self._terminate_child()

    def _restart_if_exited(self) -> float:
        if self._process and self._process.poll() is not None:
            log.warning("etcd exited with status %d; starting it again", self._process.returncode)
            self._spawn_or_rebuild()
        return 0.5

    def _spawn_or_rebuild(self) -> None:
        """Start etcd, without its data if it cannot use it: the reconciler refills it from the database."""
        binary = find_etcd()
        try:
            self._spawn_process(binary)
        except EtcdUnavailableError as error:
            if self._supervisor.stopping or not self._data_directory.exists():
                raise
            old_data = self._directory / "unusable-data"
            shutil.rmtree(old_data, ignore_errors=True)
            self._data_directory.rename(old_data)
            try:
                self._spawn_process(binary)
            except BaseException:  # the data was not the cause
                shutil.rmtree(self._data_directory, ignore_errors=True)
                old_data.rename(self._data_directory)
                raise
            log.warning(
                "%s. Its data was moved to %s, and is rebuilt from the database; "
                "repeat any `gearplane etcd add-agent`",
                error,
                old_data,
            )

    def _spawn_process(self, binary: Path) -> None:
        try:
            create_listener("127.0.0.1", self._port).close()
        except OSError:
            raise GearplaneError(
                f"another program is using port {self._port}, where agents expect this server's etcd"
            ) from None
        command = [
            str(binary),
            self._data_flag,
            f"--listen-client-urls={self._url}",
            f"--advertise-client-urls={self._url}",
            f"--listen-peer-urls={_PEER_URL}",
            f"--initial-advertise-peer-urls={_PEER_URL}",
            f"--initial-cluster=default={_PEER_URL}",
            "--heartbeat-interval=10",
            "--election-timeout=100",
            "--auto-compaction-mode=revision",
            "--auto-compaction-retention=100",
            "--bcrypt-cost=4",  # the passwords are high-entropy, and every agent authenticates
            "--logger=zap",
            "--log-level=warn",
        ]
        self._directory.mkdir(mode=0o700, exist_ok=True)
        with self._log_file.open("wb") as output:
            self._process = subprocess.Popen(
                command,
                cwd=self._directory,
                env=build_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,  # Ctrl-C signals only the server, which then stops etcd gracefully
            )
        try:
            self._wait_until_secured(self._process)
        except BaseException:
            self._terminate_child()
            raise

    def _wait_until_secured(self, process: subprocess.Popen[bytes]) -> None:
        client = EtcdClient(self.settings)
        deadline = time.monotonic() + _START_TIMEOUT_S
        while True:
            try:
                self._enable_auth(client)
            except EtcdError as error:
                if "authentication failed" in str(error):
                    raise EtcdUnavailableError("etcd's password is not the one in server.json") from None
                if process.poll() is not None or time.monotonic() > deadline:
                    match = _FATAL_LOG_PATTERN.search(self._log_file.read_text(errors="replace"))
                    cause = _summarize_log_line(match[0]) if match else f"{error}; see {self._log_file}"
                    raise EtcdUnavailableError(f"etcd did not start ({cause})") from None
                time.sleep(0.03)
            else:
                client.close()
                return

    def _enable_auth(self, client: EtcdClient) -> None:
        etcd_access.add_user(client, etcd_access.ROOT_USER, self._state.etcd_root_password)
        etcd_access.add_user(client, _AGENT_USER, self._state.etcd_agent_password)
        etcd_access.set_permissions(client, _AGENT_USER, "READ")
        client.call_method("auth/enable", {})

    def _terminate_child(self) -> None:
        if self._process and self._process.poll() is None:
            _terminate_process(psutil.Process(self._process.pid))
            self._process.wait()

    def _terminate_orphans(self) -> None:
        """Terminate any etcd left running by a killed server, since it still holds the port and the data."""
        for process in psutil.process_iter(["cmdline"]):
            command = process.info["cmdline"] or []
            if self._data_flag in command and f"--listen-peer-urls={_PEER_URL}" in command:
                log.info("replacing the orphaned etcd (process %d) of the previous run", process.pid)
                _terminate_process(process)


def _summarize_log_line(line: str) -> str:
    return (": ".join(re.findall(r'"(?:msg|error)":"(.*?)"[,}]', line)) or line)[:300]


def _terminate_process(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        for send_signal in (process.terminate, process.kill):
            send_signal()
            deadline = time.monotonic() + _STOP_TIMEOUT_S
            # In a container with no init process, a terminated orphan remains a zombie indefinitely.
            while time.monotonic() < deadline:
                if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
                    return
                time.sleep(0.02)
