"""A real three-member etcd cluster. Tests can kill, suspend and restart members, or wipe and restore it."""

import shutil
import signal
import subprocess
from contextlib import suppress

import trustme

from control_plane.server.etcd_binary import find_etcd
from runtime_agent.transport.etcd import EtcdClient, EtcdError, EtcdSettings
from tests.support.ports import find_free_port
from tests.support.synchronization import suspend_process, wait_until


class EtcdClusterMember:
    def __init__(self, cluster, name, origin):
        self.name = name
        self.url = f"{origin}:{find_free_port()}"
        self.peer_url = f"http://127.0.0.1:{find_free_port()}"
        self.data_dir = cluster.directory / name
        self.suspended = False
        self._cluster = cluster
        self._process = None

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    @property
    def identity_flags(self):
        peers = ",".join(f"{member.name}={member.peer_url}" for member in self._cluster.members)
        return [
            f"--name={self.name}",
            f"--data-dir={self.data_dir}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            f"--initial-cluster={peers}",
        ]

    def start(self):
        """Start the process without waiting, because a member responds only once the cluster has a quorum."""
        if self.running:
            return
        command = [
            find_etcd(),
            *self.identity_flags,
            f"--listen-peer-urls={self.peer_url}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            "--heartbeat-interval=50",
            "--election-timeout=500",
            "--bcrypt-cost=4",
            *self._cluster.flags,
        ]
        with self.data_dir.with_suffix(".log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        self.suspended = False

    def suspend(self):
        suspend_process(self._process)
        self.suspended = True

    def resume(self):
        self._process.send_signal(signal.SIGCONT)
        self.suspended = False

    def call_method(self, method, body):
        """Call `method` on this member only."""
        client = EtcdClient(EtcdSettings.from_env(self.url, self._cluster.env))
        try:
            return client.call_method(method, body)
        finally:
            client.close()

    def is_ready(self):
        try:
            return bool(self.call_method("kv/range", {"key": "AA=="}))
        except EtcdError as error:
            return "needs credentials" in str(error)


class EtcdCluster:
    """A context manager. `endpoints` and `env` are the client's connection settings."""

    def __init__(self, directory, *flags, tls=False, host="127.0.0.1"):
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.flags = list(flags)
        self.env = {}
        origin = f"{'https' if tls else 'http'}://{host}"
        self.members = [EtcdClusterMember(self, name, origin) for name in ("one", "two", "three")]
        self.endpoints = ",".join(member.url for member in self.members)
        if tls:
            authority, key_and_cert_path = trustme.CA(), directory / "server.pem"
            authority.cert_pem.write_to_path(directory / "ca.pem")
            authority.issue_cert(host).private_key_and_cert_chain_pem.write_to_path(key_and_cert_path)
            self.flags += [f"--cert-file={key_and_cert_path}", f"--key-file={key_and_cert_path}"]
            self.env["GEARPLANE_ETCD_CA_FILE"] = str(directory / "ca.pem")
        self.client = EtcdClient(EtcdSettings.from_env(self.endpoints, self.env))

    def start(self):
        """Start or resume each member as necessary, and wait until all are ready."""
        for member in self.members:
            member.resume() if member.suspended else member.start()
        wait_until(lambda: all(member.is_ready() for member in self.members), 60)
        return self

    def stop(self):
        for member in self.members:
            member.kill()

    def set_credentials(self, user, password):
        """Authenticate as `user`. Call this after the test has enabled authentication."""
        self.env |= {"GEARPLANE_ETCD_USER": user, "GEARPLANE_ETCD_PASSWORD": password}
        self.client = EtcdClient(EtcdSettings.from_env(self.endpoints, self.env))

    def find_leader(self):
        def query_leader():
            for member in self._get_active_members():
                with suppress(EtcdError):
                    status = member.call_method("maintenance/status", {})
                    if status.get("leader") == status["header"]["member_id"]:
                        return member
            return None

        return wait_until(query_leader)

    def wipe_data(self):
        self._remove_data()
        self.start()

    def save_snapshot(self):
        self.run_etcdctl(
            "snapshot", "save", self.directory / "snapshot", endpoints=self._get_active_members()[0].url
        )

    def restore_snapshot(self):
        """Restore every member from the last snapshot."""
        self._remove_data()
        for member in self.members:
            self.run_etcdctl("snapshot", "restore", self.directory / "snapshot", *member.identity_flags)
        self.start()

    def run_etcdctl(self, *arguments, endpoints=None):
        command = [find_etcd().with_name("etcdctl"), f"--endpoints={endpoints or self.endpoints}"]
        for flag, variable in (("cacert", "CA_FILE"), ("user", "USER"), ("password", "PASSWORD")):
            if value := self.env.get(f"GEARPLANE_ETCD_{variable}"):
                command.append(f"--{flag}={value}")
        return subprocess.run([*command, *arguments], capture_output=True, check=True).stdout

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()

    def _get_active_members(self):
        return [member for member in self.members if member.running and not member.suspended]

    def _remove_data(self):
        self.stop()
        for member in self.members:
            shutil.rmtree(member.data_dir)
