"""The gateway under broken files, dead processes, signals, silence and large bodies."""

import gzip
import http.client
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from runtime_agent.testing import Fail, FakeProvider, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config
from tests.runtime_agent.gateway.process import GatewayProcess, write_json
from tests.support.synchronization import wait_until

CHAT_PATH = "/v1/chat/completions"


@pytest.fixture
def provider():
    with FakeProvider() as provider:
        yield provider


@pytest.fixture
def gateway(provider, tmp_path):
    """A gateway that has not been started."""
    return GatewayProcess(
        tmp_path, {"cloud": provider.binding}, build_chain_config(first={}), "--max-body-mb=3"
    )


@pytest.mark.parametrize("providers_content", ["{", '{"other": {"base_url": "http://127.0.0.1:1"}}'])
def test_new_worker_serves_last_valid_files(gateway, tmp_path, providers_content):
    (log_directory := tmp_path / "logs").mkdir()
    gateway.env |= {"GEARPLANE_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path)}
    gateway.env["GEARPLANE_DECISION_LOG"] = str(log_directory / "decisions.jsonl")
    with gateway:
        write_json(gateway.config_path, build_chain_config(second={}))
        wait_until(lambda: gateway.post_chat(CHAT_REQUEST).headers["x-gearplane-model"] == "second")
        (tmp_path / "providers.json").write_text(providers_content)
        wait_until(lambda: "providers.json" in gateway.log_path.read_text())
        gateway.config_path.write_text("models: [")
        log_directory.rename(tmp_path / "old-logs")
        (worker,) = gateway.list_workers()
        worker.kill()
        wait_until(lambda: not worker.is_running())
        gateway.wait_until_ready()
        headers = gateway.post_chat(CHAT_REQUEST).headers
        assert (headers["x-gearplane-model"], headers["x-gearplane-version"]) == ("second", "2")


def test_worker_releases_port_and_drains_when_parent_is_killed(gateway, provider):
    release_response = threading.Event()
    provider.default = lambda request: release_response.wait(60) and Say()
    with ThreadPoolExecutor(1) as pool, gateway:
        response = pool.submit(gateway.post_chat, CHAT_REQUEST)
        wait_until(lambda: provider.requests)
        (worker,) = gateway.list_workers()
        gateway.process.kill()
        gateway.process.wait()
        wait_until(lambda: not gateway.is_ready())
        with gateway:
            release_response.set()
            assert response.result().status == 200
            wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_reload_signals_are_ignored_and_sigquit_stops_cleanly(gateway):
    with gateway:
        workers = gateway.list_workers()
        for reload_signal in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            for process in (gateway.process, *workers):
                process.send_signal(reload_signal)
            assert gateway.post_chat(CHAT_REQUEST).status == 200
        assert gateway.list_workers() == workers
        gateway.process.send_signal(signal.SIGQUIT)
        assert gateway.process.wait(60) == 0


def test_metrics_survive_damaged_files(gateway, tmp_path):
    gateway.env["TMPDIR"] = str(tmp_path)
    with gateway:
        gateway.post_chat(CHAT_REQUEST)
        (directory,) = tmp_path.glob("gearplane-gateway-*")
        (directory / "other.totals").write_bytes(b"\xc1")
        assert b'model="first"' in gateway.send_request("GET", "/metrics").data


def test_silent_streams_get_comments_and_idle_connection_stays_open(gateway, provider):
    first_comments = threading.Barrier(5)  # three clients, and two requests at the provider

    def respond(request):
        text = request.body["messages"][0]["content"]
        if text == "pauses":
            return Say("a b", cut="hang", cut_after=1)
        first_comments.wait(60)
        return Say("late") if text == "starts late" else Fail(400, "no such tool")

    def open_stream(text):
        body = {"messages": [{"role": "user", "content": text}], "stream": True}
        return gateway.post_chat(body, preload_content=False)

    def read_until_comment(text):
        response = open_stream(text)
        assert b": keep-alive\n\n" in iter(lambda: response.read1(2**16), b"")
        first_comments.wait(60)
        if text == "pauses":
            response.close()
            return response.headers, b""
        return response.headers, response.read()

    provider.default = respond
    with gateway, closing(http.client.HTTPConnection("127.0.0.1", gateway.port)) as idle_connection:
        idle_connection.request("GET", "/healthz")
        idle_connection.getresponse().read()
        idle_until = time.monotonic() + 32  # longer than Granian's default timeout
        with ThreadPoolExecutor(3) as pool:
            results = pool.map(read_until_comment, ["starts late", "fails late", "pauses"])
            (late_headers, late_body), (_, failed_body), (paused_headers, _) = results
        assert (late_headers["x-gearplane-version"], late_headers.get("x-gearplane-model")) == ("1", None)
        first_chunk = json.loads(late_body.split(b"\n")[0].removeprefix(b"data: "))
        assert first_chunk["gearplane"]["model"] == paused_headers["x-gearplane-model"] == "first"
        assert late_body.endswith(b"data: [DONE]\n\n")
        assert json.loads(failed_body.removeprefix(b"data: "))["error"]["message"] == "no such tool"
        time.sleep(max(0, idle_until - time.monotonic()))
        idle_connection.request("GET", "/healthz")
        assert idle_connection.getresponse().status == 200


def test_compressed_body_is_read_within_size_limit(gateway):
    content = json.dumps(CHAT_REQUEST).encode()
    with gateway:
        for encoding, body, expected_status, expected_text in [
            ("GZIP", gzip.compress(content), 200, b"Hello"),
            ("identity", content, 200, b"Hello"),
            ("gzip", gzip.compress(content + b" " * 2**22), 413, b"3,145,728 bytes"),
            ("gzip", gzip.compress(content)[:-9], 400, b"not valid gzip"),
            ("gzip", content, 400, b"not valid gzip"),
            ("br", content, 415, b"br"),
        ]:
            response = gateway.send_request("POST", CHAT_PATH, {"content-encoding": encoding}, body=body)
            assert response.status == expected_status
            assert expected_text in response.data


def test_memory_returns_after_burst_of_images(gateway, provider):
    request_count = 100
    all_received = threading.Barrier(request_count)
    provider.default = lambda request: (all_received.wait(60), Say())[1]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2_000_000}}
    body = json.dumps({"messages": [{"role": "user", "content": [image]}]}).encode()
    with gateway, ThreadPoolExecutor(request_count) as pool:
        (worker,) = gateway.list_workers()
        initial_rss = worker.memory_info().rss
        responses = pool.map(
            lambda _: gateway.send_request("POST", CHAT_PATH, body=body), range(request_count)
        )
        assert {response.status for response in responses} == {200}
        wait_until(lambda: worker.memory_info().rss - initial_rss < 60e6)
