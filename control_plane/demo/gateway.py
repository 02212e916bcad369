"""A real gateway, which two simulated teams call with their keys."""

import json
import os
import random
import secrets
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import click
import urllib3

from control_plane.demo.traffic import run_callers
from control_plane.keys import store, teams
from control_plane.keys.settings import KeySettings
from control_plane.server.data_dir import listen_on_free_port
from control_plane.server.lifecycle import RunningServer
from runtime_agent.protocol.release import DEFAULT_NAMESPACE

_KEYS = {
    "support-bot": KeySettings(team="support", labels={"app": "chat"}, budgets={"month": 500}),
    # Sends more than its limit allows, so that the console has refusals to show.
    "search-indexer": KeySettings(team="search", labels={"app": "indexer"}, rpm=30),
}
_REQUEST_INTERVAL_S = 0.5
_LOGGED_LINE_COUNT = 20


@contextmanager
def run_simulated_teams(
    server: RunningServer, agent_env: Mapping[str, str], providers: Mapping[str, object], author: str
) -> Iterator[None]:
    """Issue the keys as `author`, and send requests with each until the block exits."""
    with server.plane.delivery.begin_key_change(DEFAULT_NAMESPACE) as session:
        keys = [store.create_key(session, DEFAULT_NAMESPACE, *entry, author).key for entry in _KEYS.items()]
        teams.set_team_budgets(session, DEFAULT_NAMESPACE, "support", 0, {"month": 800}, author)
    with (
        _run_gateway(server.data_dir.path, agent_env, providers) as url,
        urllib3.PoolManager(maxsize=len(keys), retries=False, timeout=10) as http,
        run_callers(partial(_send_trace, http, url, key) for key in keys),
    ):
        yield


@contextmanager
def _run_gateway(
    directory: Path, agent_env: Mapping[str, str], providers: Mapping[str, object]
) -> Iterator[str]:
    providers_path = directory / "providers.json"
    providers_path.write_text(json.dumps(providers), encoding="utf-8")
    with listen_on_free_port("127.0.0.1") as listener:
        port = listener.getsockname()[1]
    options = [f"--port={port}", f"--providers={providers_path}", "--access-log=off", "--drain-s=1"]
    # The user's own variables could name another namespace or a collector.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("GEARPLANE_", "OTEL_"))}
    log_path, stopping = directory / "gateway.log", threading.Event()
    with (
        log_path.open("wb") as log,
        subprocess.Popen(
            [sys.executable, "-m", "control_plane", "gateway", *options],
            env={**env, **agent_env, "GEARPLANE_SERVICE": "simulated-gateway"},
            stdout=subprocess.DEVNULL,
            stderr=log,
        ) as process,
    ):
        threading.Thread(target=_report_failure, args=(process, log_path, stopping), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            stopping.set()
            process.terminate()


def _report_failure(process: subprocess.Popen[bytes], log_path: Path, stopping: threading.Event) -> None:
    """Wait for `process`, and print the end of its log if it fails before `stopping` is set."""
    # Ctrl-C also reaches the gateway, which can exit before the demo has begun to stop.
    if process.wait() not in (0, -signal.SIGINT) and not stopping.is_set():
        lines = log_path.read_text(encoding="utf-8", errors="replace").splitlines()[-_LOGGED_LINE_COUNT:]
        message = f"The demo's gateway exited with status {process.returncode}, so its keys get no traffic."
        click.echo("\n".join((message, *lines)), err=True)


def _send_trace(http: urllib3.PoolManager, url: str, key: str) -> float:
    """Send two requests in one trace, which the console shows as a task."""
    trace_id = secrets.token_hex(16)
    for intent in ("faq", "draft"):
        path = random.choice(("chat/completions", "messages"))
        body = {"model": intent, "max_tokens": 500, "messages": [{"role": "user", "content": "word " * 600}]}
        headers = {
            "authorization": f"Bearer {key}",
            "traceparent": f"00-{trace_id}-{secrets.token_hex(8)}-01",
        }
        with suppress(urllib3.exceptions.HTTPError):  # the gateway is starting or stopping
            http.request("POST", f"{url}/v1/{path}", json=body, headers=headers)
    return _REQUEST_INTERVAL_S
