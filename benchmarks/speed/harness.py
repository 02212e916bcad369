"""The shared benchmark environment: two CPU cores, child processes, the upstream and a control plane."""

import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psutil
import trustme

from benchmarks.speed import inputs
from control_plane.server.etcd_binary import find_etcd
from tests.support.ports import find_free_port
from tests.support.server import ApiTestClient, ServeProcess
from tests.support.synchronization import wait_until

PACKAGE_DIRECTORY = Path(__file__).parent
# The system under test runs on one core. The load generator, the upstream and this process share another.
LOAD_CORE, TARGET_CORE = sorted(os.sched_getaffinity(0))[-2:]
BOTH_CORES = {LOAD_CORE, TARGET_CORE}


class Harness(ExitStack):
    """The resources of one benchmark section. Exiting it stops every process that the section started."""

    def __init__(self, quick=False):
        super().__init__()
        self.directory, self.quick = Path(self.enter_context(tempfile.TemporaryDirectory())), quick
        self.rounds = 2 if quick else 5

    def write_file(self, name, content):
        path = self.directory / name
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def start_process(self, name, command, cores=(TARGET_CORE,), env=None, **pipes):
        with (self.directory / f"{name}.log").open("ab") as log, pin_to_cores(cores):
            streams = {"stdout": log, "stderr": log} | pipes
            process = psutil.Popen(list(map(str, command)), env=os.environ | (env or {}), **streams)
        self.callback(_kill_process_tree, process)
        return process

    def wait_until_listening(self, name, process, port):
        """Wait until `process` accepts connections on `port`, and return its URL."""

        def is_listening():
            assert process.poll() is None, (self.directory / f"{name}.log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(is_listening, 180)
        return f"http://127.0.0.1:{port}"

    @cached_property
    def upstream(self):
        return self._start_upstream()

    @cached_property
    def tls_upstream(self):
        """The URL of an upstream whose certificate is signed by `ca.pem` in `directory`."""
        authority, certificate_path = trustme.CA(), self.directory / "upstream.pem"
        authority.cert_pem.write_to_path(self.directory / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate_path)
        return self._start_upstream(f"--certificate={certificate_path}").replace("http:", "https:")

    def _start_upstream(self, *flags):
        port = find_free_port()
        command = [*build_module_command("upstream"), port, *flags]
        return self.wait_until_listening(
            "upstream", self.start_process("upstream", command, {LOAD_CORE}), port
        )

    @cached_property
    def server(self):
        return self.start_server("server")

    def start_server(self, name, *flags, cores=(LOAD_CORE,)):
        with pin_to_cores(cores):
            return self.enter_context(ServeProcess(self.directory / name, *flags, database="sqlite"))

    def create_namespace(self, name, config):
        self.server.api.post("/namespaces", name=name)
        api = ApiTestClient(self.server.url, self.server.api.token, name)
        api.publish(config)
        return api

    def build_agent_env(self, namespace="default", upstream=None, format_name="chat"):
        """Return the environment for an agent that watches etcd, collects metrics and reports them."""
        base_url = f"{upstream or self.upstream}/v1"
        providers = {"cloud": {"base_url": base_url, "api_key": inputs.API_KEY, "api": format_name}}
        return self.server.read_env("agent") | {
            "GEARPLANE_NAMESPACE": namespace,
            "GEARPLANE_CACHE_DIR": str(self.directory / "cache"),
            "GEARPLANE_PROVIDERS": str(self.write_file(f"providers-{namespace}.json", providers)),
        }

    def measure_interleaved(self, measurements, rounds=None):
        """Run each measurement once per round, so that machine drift affects all of them equally."""
        samples = defaultdict(list)
        for _ in range(rounds or self.rounds):
            for name, measure in measurements.items():
                samples[name].append(measure())
        return samples


def isolate_process():
    """Re-execute this program in a network namespace that has only loopback, unless that is done."""
    if "BENCHMARK_ISOLATED" not in os.environ:
        find_etcd()  # may download it
        # The installed peers have cached bytecode, so Gearplane must be able to cache its bytecode too.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        env = {
            name: value
            for name, value in os.environ.items()
            if not (name.startswith("GEARPLANE_") or name.upper().endswith("_PROXY"))
        }
        user_flags = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
        command = ["unshare", *user_flags, "--net", sys.executable, *sys.orig_argv[1:]]
        os.execvpe("unshare", command, env | {"BENCHMARK_ISOLATED": "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def build_module_command(name, python=sys.executable):
    return [python, "-m", f"benchmarks.speed.{name}"]


@contextmanager
def pin_to_cores(cores):
    """Set the CPU affinity inside the block. Child processes started there inherit it."""
    previous_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, previous_cores)


def get_cpu_s(process):
    """Return the CPU time of the process tree, including the threads that have exited."""
    # `~pid << 3 | 2` is what clock_getcpuclockid(3) returns. The clock is more precise than /proc's ticks.
    return sum(time.clock_gettime(~member.pid << 3 | 2) for member in list_process_tree(process))


def get_rss_bytes(process):
    return sum(member.memory_info().rss for member in list_process_tree(process))


def measure_wall_s(function):
    started_at = time.perf_counter()
    function()
    return time.perf_counter() - started_at


def measure_command(command, env=None, cores=(TARGET_CORE,), cwd=None):
    """Run `command`, and return its output, wall time in seconds and peak RSS in bytes."""
    with pin_to_cores(cores):
        started_at = time.perf_counter()
        # Use GNU time: the peak RSS of a direct child would include this process's RSS at the fork.
        result = subprocess.run(
            ["time", "-f", "%M", *map(str, command)],
            env=os.environ | (env or {}),
            capture_output=True,
            cwd=cwd,
        )
        elapsed_s = time.perf_counter() - started_at
    assert result.returncode == 0, (result.stdout + result.stderr).decode()
    return result.stdout, elapsed_s, int(result.stderr.split()[-1]) * 1024


def assert_reported(api):
    """Assert that reporting was enabled during the measurement."""
    wait_until(lambda: api.get("insights", period="1h", by="arm")["total"]["requests"])


def list_process_tree(process):
    return [process, *process.children(recursive=True)]


def _kill_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in list_process_tree(process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()
