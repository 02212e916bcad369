"""Network namespaces that stand in for separate machines."""

import subprocess
from contextlib import ExitStack, contextmanager
from typing import NamedTuple


class Machine(NamedTuple):
    """`prefix` runs a command in the machine's namespace, which has no route to the host's network."""

    address: str
    pid: int

    @property
    def prefix(self):
        return ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def run_ip(self, arguments):
        subprocess.run([*self.prefix, "ip", *arguments.split()], check=True)


@contextmanager
def create_machine(address):
    """Yield a machine that has no interface yet."""
    # The namespace lasts until this process's standard input is closed.
    command = ["unshare", "-n", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield Machine(address, holder.pid)


@contextmanager
def create_machine_pair():
    """Yield two machines that a veth pair connects. Each has the interface eth0."""
    with ExitStack() as stack:
        machines = [stack.enter_context(create_machine(address)) for address in ("10.99.0.1", "10.99.0.2")]
        machines[0].run_ip(f"link add eth0 type veth peer eth0 netns {machines[1].pid}")
        for machine in machines:
            machine.run_ip(f"address add {machine.address}/24 dev eth0")
            machine.run_ip("link set eth0 up")
            machine.run_ip("link set lo up")
        yield machines
