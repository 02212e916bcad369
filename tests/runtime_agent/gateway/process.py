"""Runs `gearplane gateway` in a subprocess."""

import json
import os
import subprocess
import sys

import psutil
import urllib3

from tests.support.ports import find_free_port
from tests.support.synchronization import wait_until

GATEWAY_KEY = "gateway-key-1"


def write_json(path, data):
    """Write `data` as JSON, replacing `path` atomically. Returns `path`."""
    temporary_path = path.with_name(f"{path.name}.tmp")
    temporary_path.write_text(json.dumps(data))
    temporary_path.replace(path)
    return path


class GatewayProcess:
    def __init__(self, directory, providers, config=None, *flags, **variables):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.cache_directory = directory / "cache"
        self.config_path = directory / "routing.json"
        self.log_path = directory / "gateway.log"
        self.http = urllib3.PoolManager(maxsize=32, retries=False, timeout=60)
        self.command = [sys.executable, "-m", "control_plane", "gateway", f"--port={self.port}", *flags]
        self.command.append(f"--providers={write_json(directory / 'providers.json', providers)}")
        if config:
            self.command.append(f"--config={write_json(self.config_path, config)}")
        self.env = (
            os.environ
            | {"GEARPLANE_CACHE_DIR": str(self.cache_directory), "GEARPLANE_GATEWAY_KEYS": GATEWAY_KEY}
            | variables
        )

    def __enter__(self):
        with self.log_path.open("ab") as log_file:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=log_file, stderr=log_file)
        try:
            self.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.http.clear()
        self.process.terminate()
        self.process.wait(timeout=60)

    def send_request(self, method, path, headers=None, **options):
        headers = {"authorization": f"Bearer {GATEWAY_KEY}", **(headers or {})}
        return self.http.request(method, self.url + path, headers=headers, **options)

    def post_chat(self, body, headers=None, **options):
        return self.send_request("POST", "/v1/chat/completions", headers, json=body, **options)

    def list_model_ids(self):
        return [model["id"] for model in self.send_request("GET", "/v1/models").json()["data"]]

    def list_workers(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "--multiprocessing-fork" in child.cmdline()]

    def wait_until_ready(self):
        wait_until(self._check_startup, timeout_s=60)

    def _check_startup(self):
        assert self.process.poll() is None, self.log_path.read_text()
        return self.is_ready()

    def is_ready(self):
        try:
            return self.http.request("GET", f"{self.url}/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False
