"""Runs `gearplane serve` as a subprocess, with API and CLI clients for it."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import urllib3
from click.testing import CliRunner

from control_plane.cli import main
from runtime_agent import Agent
from tests.support import postgres
from tests.support.ports import find_free_port
from tests.support.synchronization import suspend_process, wait_until

GEARPLANE_COMMAND = [sys.executable, "-m", "control_plane"]


class ApiTestClient:
    """An API client. A path without a leading slash is relative to the namespace."""

    def __init__(self, url, token, namespace="default"):
        self.url, self.token, self.namespace = url, token, namespace

    def send_request(self, method, path, **request):
        path = path if path.startswith("/") else f"/namespaces/{self.namespace}/{path}".rstrip("/")
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        headers |= request.pop("headers", {})
        return urllib3.request(
            method, f"{self.url}/api/v1{path}", headers=headers, retries=False, timeout=60, **request
        )

    def get(self, path="", **query):
        return _parse_success(self.send_request("GET", path, fields=query))

    def post(self, path, /, **body):
        return _parse_success(self.send_request("POST", path, json=body))

    def post_expecting_error(self, path, /, **body):
        response = self.send_request("POST", path, json=body)
        assert 400 <= response.status < 500, response.data
        return response.json()["error"]

    def publish(self, config, reason="a test", **options):
        return self.post("publish", config=config, reason=reason, **options)

    def post_release_action(self, action, **body):
        """Ramp, promote or roll back the live release."""
        return self.post(action, expect=self.get()["release"]["sequence"], **body)

    def create_client(self, role, name="someone", namespace="*"):
        secret = self.post("/tokens", name=name, role=role, namespace=namespace)["secret"]
        return ApiTestClient(self.url, secret, self.namespace)

    def run_cli(self, *arguments, stdin=None):
        env = {
            "GEARPLANE_URL": self.url,
            "GEARPLANE_TOKEN": self.token,
            "GEARPLANE_NAMESPACE": self.namespace,
        }
        return CliRunner().invoke(
            main, list(map(str, arguments)), input=stdin, env=env, catch_exceptions=False
        )


def _parse_success(response):
    assert response.status < 300, response.data
    return response.json()


class ServeProcess:
    def __init__(self, directory, *flags, env=None, database=postgres.DEFAULT_KIND):
        """`database` is "sqlite", "postgres" for a new database, or a URL that replicas can share."""
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.data_dir = directory / "data"
        self.url = f"http://127.0.0.1:{find_free_port()}"
        self.command = [
            *GEARPLANE_COMMAND,
            "serve",
            "--data-dir",
            self.data_dir,
            "--port",
            self.url.split(":")[2],
            *flags,
        ]
        if url_match := re.search(r"--database-url[ =](\S+)", " ".join(map(str, flags))):
            database = url_match[1]
        elif database == "postgres":
            database = postgres.get_shared_server().create_database()
        self.database_url = f"sqlite:///{self.data_dir}/gearplane.db" if database == "sqlite" else database
        # The environment for other commands that open this server's database.
        self.database_env = {} if database == "sqlite" else {"GEARPLANE_DATABASE_URL": database}
        self._env = os.environ | self.database_env | (env or {})
        self._log_path = directory / "serve.log"
        self._children = []

    def start(self):
        return self.launch().wait_until_ready()

    def launch(self):
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=self._env)
        return self

    def wait_until_ready(self):
        wait_until(lambda: "Variables for agents" in self.output or self.process.poll() is not None, 90)
        assert self.process.poll() is None, self.output
        self.api = ApiTestClient(self.url, self.read_env("admin")["GEARPLANE_TOKEN"])
        return self

    @property
    def output(self):
        return self._log_path.read_text()

    @property
    def setup_link(self):
        return re.search(r"http\S+/setup/\w+", self.output)[0]

    def read_env(self, role):
        return dict(line.split("=", 1) for line in (self.data_dir / f"{role}.env").read_text().splitlines())

    def create_agent(self, namespace="default", service="tests", **options):
        env = {"GEARPLANE_CACHE_DIR": str(self.directory / "cache"), "GEARPLANE_SERVICE": service}
        return Agent.from_env(self.read_env("agent") | env, namespace=namespace, **options)

    def list_children(self):
        processes = psutil.Process(self.process.pid).children()
        self._children += processes
        return processes

    def kill(self):
        self.list_children()
        self.process.kill()
        self.process.wait()

    def suspend(self):
        suspend_process(self.process)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.kill()
        for child in self._children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
