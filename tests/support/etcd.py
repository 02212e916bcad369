"""A real single-node etcd that a test can stop, suspend, wipe and restore."""

import shutil
import signal
import subprocess

from control_plane.server.etcd_binary import find_etcd
from runtime_agent.transport.etcd import (
    EtcdClient,
    EtcdError,
    EtcdSettings,
    build_prefix_range,
    encode_base64,
)
from tests.support.ports import find_free_port
from tests.support.synchronization import suspend_process, wait_until


class EtcdServer:
    def __init__(self, directory, *flags, **tls_files):
        """`tls_files` are client-side `EtcdSettings` fields. Pass the server's TLS options in `flags`."""
        self.directory = directory
        self.url = f"{'https' if tls_files else 'http'}://127.0.0.1:{find_free_port()}"
        self.client = EtcdClient(EtcdSettings((self.url,), **tls_files))
        self._etcdctl_auth_flags = []
        self._flags = flags
        self._process = None
        peer_url = f"http://127.0.0.1:{find_free_port()}"
        self._peer_url = peer_url
        self._member_flags = [
            f"--data-dir={directory / 'data'}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        ]
        directory.mkdir(exist_ok=True)

    def start(self):
        command = [
            find_etcd(),
            *self._member_flags,
            f"--listen-peer-urls={self._peer_url}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            "--heartbeat-interval=10",
            "--election-timeout=100",
            "--bcrypt-cost=4",
            *self._flags,
        ]
        with (self.directory / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(self.is_ready)
        return self

    def stop(self):
        self._process.kill()
        self._process.wait()

    def suspend(self):
        suspend_process(self._process)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def wipe_data(self):
        self.stop()
        shutil.rmtree(self.directory / "data")
        self.start()

    def put(self, key, value):
        self.client.call_method("kv/put", {"key": encode_base64(key), "value": encode_base64(value)})

    def delete(self, key):
        self.client.call_method("kv/deleterange", {"key": encode_base64(key)})

    def compact(self):
        self.client.call_method(
            "kv/compaction", {"revision": self.client.get_entry("any").revision, "physical": True}
        )

    def enable_auth(self):
        """Enable authentication, and return the environment variables of a read-only user."""
        for user in ("root", "reader"):
            self.client.call_method("auth/user/add", {"name": user, "password": f"{user}-secret"})
            self.client.call_method("auth/role/add", {"name": user})
            self.client.call_method("auth/user/grant", {"user": user, "role": user})
        read_permission = {"permType": "READ", **build_prefix_range("/gearplane/")}
        self.client.call_method("auth/role/grant", {"name": "reader", "perm": read_permission})
        self.client.call_method("auth/enable", {})
        self.client = EtcdClient(EtcdSettings((self.url,), "root", "root-secret"))
        self._etcdctl_auth_flags = ["--user=root:root-secret"]
        return {"GEARPLANE_ETCD_USER": "reader", "GEARPLANE_ETCD_PASSWORD": "reader-secret"}

    def save_snapshot(self):
        self.run_etcdctl("snapshot", "save", self.directory / "snapshot")

    def restore_snapshot(self):
        self.stop()
        shutil.rmtree(self.directory / "data")
        self.run_etcdctl("snapshot", "restore", self.directory / "snapshot", *self._member_flags)
        self.start()

    def run_etcdctl(self, *arguments, stdin=None):
        command = [find_etcd().with_name("etcdctl"), f"--endpoints={self.url}", *self._etcdctl_auth_flags]
        return subprocess.run([*command, *arguments], input=stdin, capture_output=True, check=True).stdout

    def is_ready(self):
        try:
            return self.client.get_entry("ready")
        except EtcdError as error:
            return "needs credentials" in str(error)
