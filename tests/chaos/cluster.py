"""A production-like cluster: PostgreSQL, three etcd members, two replicas and the services.

Each replica and service has a network namespace of its own.
"""

import os
import signal
import subprocess
from contextlib import ExitStack, closing, contextmanager

import urllib3

from tests.chaos.history import HISTORY_FILE_NAME, History
from tests.chaos.infrastructure import DATABASE_ADDRESS, ETCD_ADDRESS, Disk, Network
from tests.chaos.sabotage import build_launch_command
from tests.support.etcd_cluster import EtcdCluster
from tests.support.postgres import PostgresServer
from tests.support.server import GEARPLANE_COMMAND, ServeProcess

NAMESPACES = ("default", "second")
SERVICE_COUNT, AGENTS_PER_SERVICE = 4, 6
_ETCD_SERVICE_COUNT = 2  # the other services have only GEARPLANE_URL and GEARPLANE_TOKEN


class ManagedProcess:
    def __init__(self, machine, command, env, log):
        self.address = machine.address
        self._command, self._env, self._log_path = [*machine.prefix, *command], os.environ | env, log
        self._process = None
        self._is_terminating = False

    def start(self):
        """Resume the process, or start it if it is not running. Returns whether it was started."""
        if self._is_terminating:
            self._process.wait(60)
            self._is_terminating = False
        if self._process and self._process.poll() is None:
            self._process.send_signal(signal.SIGCONT)
            return False
        self.kill()
        with self._log_path.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, env=self._env, stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        return True

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def suspend(self):
        self._process.send_signal(signal.SIGSTOP)

    def terminate(self):
        self._process.terminate()
        self._is_terminating = True


class Replica(ManagedProcess):
    def __init__(self, machine, directory, database_url, endpoints, defect_name):
        self.serve = ServeProcess(directory, "--etcd", endpoints, "--host", "0.0.0.0", database=database_url)
        self.url = self.serve.url.replace("127.0.0.1", machine.address)
        command = (
            build_launch_command("control_plane", defect_name) + self.serve.command[len(GEARPLANE_COMMAND) :]
        )
        super().__init__(machine, command, self.serve.database_env, directory / "serve.log")

    def poll_ready(self):
        """Return whether /readyz succeeds. First restarts the replica, which exits if it has no database."""
        self.start()
        try:
            return urllib3.request("GET", f"{self.url}/readyz", retries=False, timeout=10).status == 200
        except urllib3.exceptions.HTTPError:
            return False


class Service(ManagedProcess):
    def __init__(self, machine, history, number, replica, defect_name):
        self._history = history
        self.replica = replica
        self.uses_etcd = number < _ETCD_SERVICE_COUNT
        self.cache_disk = Disk(f"cache-{number}", size_mib=32)  # each agent's journal can exceed 1 MiB
        self.agents = {
            f"{'etcd' if self.uses_etcd else 'http'}-agent-{number}-{index}": NAMESPACES[index % 2]
            for index in range(AGENTS_PER_SERVICE)
        }
        env = replica.serve.read_env("agent")
        if not self.uses_etcd:
            env = {name: env[name] for name in ("GEARPLANE_URL", "GEARPLANE_TOKEN")}
        arguments = [history.path, self.cache_disk.path, *map("=".join, self.agents.items())]
        command = build_launch_command("tests.chaos.service", defect_name) + arguments
        super().__init__(machine, command, env, history.path.with_name(f"service-{number}.log"))

    def start(self):
        if super().start():
            for agent, namespace in self.agents.items():
                self._history.add_event("starting", agent=agent, pid=self._process.pid, namespace=namespace)


class Cluster:
    namespaces = NAMESPACES

    def __init__(self, directory, stack, defect_name):
        self._stack, self._defect_name = stack, defect_name
        self.history = stack.enter_context(closing(History(directory / HISTORY_FILE_NAME)))
        self.network = Network(stack)
        self.database_disk = Disk("database", size_mib=256)
        self.postgres = stack.enter_context(
            PostgresServer(host=DATABASE_ADDRESS, parent_directory=self.database_disk.path)
        )
        self.etcd = stack.enter_context(EtcdCluster(directory / "etcd", host=ETCD_ADDRESS))
        url = self.postgres.create_database()
        self.replicas = [
            self._start_process(Replica, directory / f"replica-{number}", url, self.etcd.endpoints)
            for number in range(2)
        ]
        self.services = []
        self.token = None
        self.old_values = {}

    def start_services(self):
        self.services = [
            self._start_process(Service, self.history, number, self.replicas[number % 2])
            for number in range(SERVICE_COUNT)
        ]

    def has_etcd_path(self, service):
        """Return whether no partition lies between any replica and `service` by way of etcd."""
        return service.uses_etcd and all(
            self.network.is_connected(process.address, ETCD_ADDRESS) for process in (service, *self.replicas)
        )

    def has_http_path(self, service):
        return self.network.is_connected(service.address, service.replica.address)

    def _start_process(self, process_class, *arguments):
        process = process_class(self.network.add_machine(), *arguments, self._defect_name)
        self._stack.callback(process.kill)
        process.start()
        return process


@contextmanager
def start_cluster(directory, defect_name=None):
    with ExitStack() as stack:
        yield Cluster(directory, stack, defect_name)
