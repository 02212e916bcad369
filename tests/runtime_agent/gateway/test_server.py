"""The gateway process: startup, workers, backpressure and graceful shutdown."""

import json
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from runtime_agent.testing import FakeProvider, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config, open_request
from tests.runtime_agent.gateway.process import GatewayProcess
from tests.support import releases
from tests.support.synchronization import wait_until


@pytest.fixture
def provider():
    with FakeProvider() as provider:
        yield provider


def get_started_worker_pids(gateway):
    return set(re.findall(r"\[(\d+)\] serving release", gateway.log_path.read_text()))


def test_completed_slow_requests_do_not_leak_memory(provider, tmp_path):
    provider.script("slow", Say(delay_s=0.15))
    padding = {"x-padding": "x" * 200_000}  # 300 leaked requests would add 60 MB

    with GatewayProcess(tmp_path, {"cloud": provider.binding}, build_chain_config(slow={})) as gateway:

        def measure_rss_after(request_count):
            with ThreadPoolExecutor(16) as pool:
                assert set(
                    pool.map(lambda _: gateway.post_chat(CHAT_REQUEST, padding).status, range(request_count))
                ) == {200}
            workers = psutil.Process(gateway.process.pid).children(recursive=True)
            return sum(worker.memory_info().rss for worker in workers)

        before = measure_rss_after(64)
        assert measure_rss_after(300) - before < 30e6


def test_daily_spend_is_shared_by_workers_and_survives_restart(provider, tmp_path):
    data = build_chain_config(
        route={"budget": {"per_day": 3.5, "downshift_at": 1}}, paid={}, free={"cost_per_k": 0}
    )
    provider.script("paid", Say(output_tokens=1000, delay_s=0.1))
    gateway = GatewayProcess(tmp_path, {"cloud": provider.binding}, data, "--workers=2")

    def send_on_new_connections():
        with ThreadPoolExecutor(24) as pool:
            assert set(
                pool.map(
                    lambda _: (
                        gateway.post_chat(CHAT_REQUEST | {"max_tokens": 1000}, {"connection": "close"}).status
                    ),
                    range(48),
                )
            ) == {200}

    with gateway:
        wait_until(lambda: len(get_started_worker_pids(gateway)) == 2)
        send_on_new_connections()
    with gateway:
        send_on_new_connections()
    assert provider.calls == {"paid": 3, "free": 93}


def test_sigterm_drains_in_flight_requests(provider, tmp_path):
    release_responses = threading.Event()
    provider.default = lambda request: release_responses.wait(60) and Say("a b c d e", gap_s=0.05)
    gateway = GatewayProcess(tmp_path, {"cloud": provider.binding}, build_chain_config(first={}))
    with gateway, ThreadPoolExecutor(2) as pool:
        non_streamed, streamed = (
            pool.submit(gateway.post_chat, CHAT_REQUEST | {"stream": stream}) for stream in (False, True)
        )
        wait_until(lambda: provider.calls["first"] == 2)
        gateway.process.terminate()
        wait_until(lambda: not gateway.is_ready())
        release_responses.set()
        assert non_streamed.result().json()["choices"][0]["message"]["content"] == "a b c d e"
        assert streamed.result().data.endswith(b"data: [DONE]\n\n")
        assert gateway.process.wait(60) == 0


def test_stalled_client_applies_backpressure_and_is_disconnected_at_deadline(provider, tmp_path):
    word_count = 6000
    provider.script("first", Say(("x" * 10_000 + " ") * word_count, input_tokens=1, output_tokens=1))
    with GatewayProcess(tmp_path, {"cloud": provider.binding}, build_chain_config(first={})) as gateway:
        with open_request(gateway, CHAT_REQUEST | {"stream": True}, connection="close") as client:
            (request,) = wait_until(lambda: provider.requests)

            def has_stalled():
                before = request.chunks_sent
                time.sleep(0.3)
                return 0 < before == request.chunks_sent

            wait_until(has_stalled)
            assert request.chunks_sent < word_count / 2
            received = b"".join(iter(lambda: client.recv(2**20), b""))
            assert received.count(b"x") > word_count * 10_000
            assert b"[DONE]" in received[-30:]

        with open_request(gateway, CHAT_REQUEST | {"stream": True}, **{"x-gearplane-deadline-ms": 1500}):
            wait_until(lambda: provider.calls["first"] == 2 and provider.requests[1].hung_up)


def test_each_worker_watches_etcd_and_sends_reports(provider, etcd, tmp_path):
    reports = []

    class ReportHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if "/reports" in self.path:
                reports.append(json.loads(body))
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(b"{}")

    def get_instances(predicate):
        return {report["instance"] for report in reports if predicate(report)}

    etcd.run_etcdctl("put", releases.RELEASE_KEY, stdin=releases.encode_release(1))
    with ThreadingHTTPServer(("127.0.0.1", 0), ReportHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        variables = {
            "GEARPLANE_ETCD": etcd.url,
            "GEARPLANE_URL": f"http://127.0.0.1:{server.server_port}",
            "GEARPLANE_TOKEN": "token",
            "GEARPLANE_GATEWAY_KEYS": "",
        }
        with GatewayProcess(
            tmp_path, {"cloud": provider.binding}, None, "--workers=2", **variables
        ) as gateway:
            etcd.run_etcdctl("put", releases.RELEASE_KEY, stdin=releases.encode_release(2))
            wait_until(lambda: len(get_instances(lambda report: report["status"]["version"] == 2)) == 2)
            assert gateway.post_chat(CHAT_REQUEST).status == 401
            generated_key_headers = {
                "authorization": "Bearer " + re.search(r"Key: +(\S+)", gateway.log_path.read_text())[1]
            }
            assert (
                gateway.post_chat(CHAT_REQUEST, generated_key_headers).headers["x-gearplane-model"]
                == "first-2"
            )
        server.shutdown()
    assert len(get_instances(lambda report: report.get("leaving"))) == len(get_instances(bool)) == 2
    assert {(report["service"], *report["status"]["providers"]) for report in reports} == {
        ("gateway", "cloud")
    }


@pytest.mark.parametrize("cause", ["cannot listen on", "base_url must be", "--config FILE"])
def test_startup_failure_reports_cause_without_traceback(provider, tmp_path, cause):
    binding = {"base_url": "localhost:1"} if "base_url" in cause else provider.binding
    data = None if "--config" in cause else build_chain_config(first={})
    gateway = GatewayProcess(tmp_path, {"cloud": binding}, data, f"--port={provider.port}")
    result = subprocess.run(gateway.command, env=gateway.env, capture_output=True, text=True, timeout=60)
    assert result.returncode
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
