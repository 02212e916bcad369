"""Runs each example with the command in its docstring."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import urllib3

from runtime_agent.testing import Fail, FakeProvider, Say
from tests.runtime_agent.gateway.process import write_json
from tests.support.ports import find_free_port
from tests.support.synchronization import wait_until

ROOT = Path(__file__).parents[2]
SERVER_ERROR = Fail(503, headers={"x-should-retry": "false"})


@pytest.fixture
def provider(tmp_path, monkeypatch):
    with FakeProvider() as provider:
        monkeypatch.setenv(
            "GEARPLANE_PROVIDERS", str(write_json(tmp_path / "providers.json", {"cloud": provider.binding}))
        )
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
        monkeypatch.setenv("HOME", str(tmp_path))
        yield provider


def run_module(*arguments):
    return subprocess.check_output([sys.executable, "-m", *map(os.fspath, arguments)], cwd=ROOT, text=True)


@contextmanager
def run_server(port, *arguments):
    def is_listening():
        assert process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([sys.executable, "-m", *arguments], cwd=ROOT) as process:
        try:
            wait_until(is_listening, timeout_s=60)
            yield
        finally:
            process.terminate()


def test_flask_service_serves_from_both_gunicorn_workers(provider):
    port, worker_pids = find_free_port(), set()

    def send_question():
        return urllib3.request(
            "POST", f"http://127.0.0.1:{port}/ask", fields={"question": "Hi"}, retries=False
        )

    def poll_both_workers():
        body = send_question().json()
        assert (body["answer"], body["degraded"]) == ("Hello from large.", False)
        worker_pids.add(body["worker"])
        return len(worker_pids) == 2

    with run_server(
        port, "gunicorn", "--preload", "--workers=2", f"--bind=127.0.0.1:{port}", "examples.flask_service:app"
    ):
        wait_until(poll_both_workers)
        provider.script("large", SERVER_ERROR)
        assert send_question().json()["degraded"]
        provider.script("small", SERVER_ERROR)
        response = send_question()
        assert (response.status, response.json()["error"][:28]) == (503, "The assistant is unavailable")


def test_asyncio_service_streams_and_reports_failures(provider):
    port = find_free_port()

    def send_question():
        with socket.create_connection(("127.0.0.1", port)) as client, client.makefile() as response:
            client.sendall(b"Hi\n")
            return response.read()

    provider.script("small", Say(), Say("One two", cut="drop", cut_after=1), SERVER_ERROR)
    provider.script("large", SERVER_ERROR)
    with run_server(port, "examples.asyncio_service", str(port)):
        assert send_question() == "Hello from small.\n"
        assert send_question() == "One\n[The answer was interrupted.]\n"
        assert send_question().startswith("We cannot answer right now.")


def test_tool_loop_retries_only_failed_step(provider):
    first_step = Say(tool_calls=[("find_order", {"customer": "C-7"})])
    provider.script("large", first_step, Say(tool_calls=[("track_parcel", {"wrong": 1})]), Say("On Friday."))
    provider.script("small", Say(tool_calls=[("track_parcel", {"parcel": "P-1042"})]))
    assert run_module("examples.tool_loop").splitlines() == [
        "step 1: large, after 1 attempt(s)",
        "  running find_order('C-7')",
        "step 2: small, after 2 attempt(s)",
        "  running track_parcel('P-1042')",
        "step 3: large, after 1 attempt(s)",
        "On Friday.",
    ]
    assert provider.calls == {"large": 3, "small": 1}


def test_knowledge_base_does_not_cache_degraded_answer(provider, tmp_path):
    provider.script("large", SERVER_ERROR, Say("The full answer."), SERVER_ERROR)
    answers = [run_module("examples.knowledge_base", tmp_path / "answers.db", "Why?") for _ in range(3)]
    assert answers == [
        "Hello from small.\n(Provisional: small answered instead of large.)\n",
        *["The full answer.\n"] * 2,
    ]
    assert provider.calls == {"large": 2, "small": 1}
