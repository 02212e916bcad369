"""A cluster's network and disks. They may only be created in a process that `ISOLATION_PREFIX` started."""

import errno
import os
import subprocess
from pathlib import Path

from tests.support.network import create_machine

DATABASE_ADDRESS, ETCD_ADDRESS = "10.98.0.1", "10.98.0.2"
# The PID namespace ends every process of the cluster when the runner exits or is killed.
ISOLATION_PREFIX = [
    *["unshare", "--net", "--mount", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"],
    *(["--map-current-user", "--keep-caps"] if os.geteuid() else []),
]
# PostgreSQL's account can traverse this directory, unlike a test's temporary directory.
_MOUNT_DIRECTORY = Path("/dev/shm")


def can_isolate():
    command = ["env", *ISOLATION_PREFIX, "ip", "link", "add", "eth0", "type", "veth", "peer", "eth1"]
    return subprocess.run(command, capture_output=True).returncode == 0


def prepare_namespaces():
    """Verify that this process is isolated from the host, and give it a private directory for mounts."""
    assert os.getpid() == 1, "the runner must be started with ISOLATION_PREFIX"
    _mount_tmpfs(_MOUNT_DIRECTORY, size_mib=256)


class Network:
    """Routes between machines. The runner, etcd and PostgreSQL are in the router's namespace."""

    def __init__(self, stack):
        self._stack = stack
        self._machine_count = 0
        self.partitions = set()
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        _run_ip(
            "link set lo up",
            f"address add {DATABASE_ADDRESS}/32 dev lo",
            f"address add {ETCD_ADDRESS}/32 dev lo",
            # Move the lookup of local addresses after the rules of `add_partition`.
            "rule add priority 100 lookup local",
            "rule delete priority 0",
        )

    def add_machine(self):
        self._machine_count += 1
        subnet, interface = f"10.98.{self._machine_count}", f"veth{self._machine_count}"
        machine = self._stack.enter_context(create_machine(f"{subnet}.2"))
        _run_ip(
            f"link add {interface} type veth peer eth0 netns {machine.pid}",
            f"address add {subnet}.1/24 dev {interface}",
            f"link set {interface} up",
        )
        machine.run_ip(f"address add {machine.address}/24 dev eth0")
        machine.run_ip("link set eth0 up")
        machine.run_ip("link set lo up")
        machine.run_ip(f"route add default via {subnet}.1")
        return machine

    def add_partition(self, address, peer_address):
        """Drop all packets between two addresses, in both directions, with no reset or ICMP error."""
        routes = {(address, peer_address), (peer_address, address)}
        _update_drop_rules("add", routes)
        self.partitions |= routes

    def heal_partitions(self):
        _update_drop_rules("delete", self.partitions)
        self.partitions = set()

    def is_connected(self, address, peer_address):
        return (address, peer_address) not in self.partitions


class Disk:
    """A small tmpfs."""

    def __init__(self, name, size_mib):
        self.path = _MOUNT_DIRECTORY / name
        self._filler_path = self.path / "filler"
        self.path.mkdir()
        _mount_tmpfs(self.path, size_mib)

    def fill_space(self):
        with self._filler_path.open("wb", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(2**20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free_space(self):
        self._filler_path.unlink()


def _mount_tmpfs(path, size_mib):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size_mib}m", "tmpfs", path], check=True)


def _update_drop_rules(action, routes):
    _run_ip(*(f"rule {action} priority 10 from {source} to {target} blackhole" for source, target in routes))


def _run_ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)
