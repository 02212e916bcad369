"""Paced streams, whose chunks the gateway writes as they arrive."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from runtime_agent.testing import FakeProvider, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config
from tests.runtime_agent.gateway.process import GatewayProcess
from tests.support.synchronization import wait_until

STREAM_REQUEST = CHAT_REQUEST | {"stream": True}
CONFIG = build_chain_config(first={"timeout_ms": 2000, "breaker": {"consecutive_failures": 100}})
WORDS = [str(number) for number in range(60)]


@pytest.fixture(scope="module")
def provider():
    with FakeProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def gateway(provider, tmp_path_factory):
    with GatewayProcess(tmp_path_factory.mktemp("gateway"), {"cloud": provider.binding}, CONFIG) as gateway:
        yield gateway


def parse_stream(content):
    """Return the words of a chat stream, and the data of its last event."""
    *events, last = (event.removeprefix(b"data: ") for event in content.strip().split(b"\n\n"))
    deltas = [choice["delta"] for event in events for choice in json.loads(event)["choices"]]
    return "".join(delta.get("content") or "" for delta in deltas).split(), last


def test_each_chunk_restarts_the_model_timeout(gateway, provider):
    provider.script("first", Say(" ".join(WORDS), gap_s=0.05))
    assert parse_stream(gateway.post_chat(STREAM_REQUEST).data) == (WORDS, b"[DONE]")


@pytest.mark.parametrize("cut", ["end", "error", "drop", "hang"])
def test_broken_stream_keeps_its_words_and_ends_with_an_error(gateway, provider, cut):
    provider.script("first", Say(" ".join(WORDS), gap_s=0.01, cut=cut, cut_after=10))
    words, last_event = parse_stream(gateway.post_chat(STREAM_REQUEST).data)
    assert words == WORDS[:10]
    assert "broke off" in json.loads(last_event)["error"]["message"]


def test_deadline_ends_a_stream_that_is_still_sending(gateway, provider):
    provider.script("first", Say("word " * 3000, gap_s=0.01))
    response = gateway.post_chat(STREAM_REQUEST, {"x-gearplane-deadline-ms": "1500"})
    words, last_event = parse_stream(response.data)
    assert 0 < len(words) < 3000
    assert "broke off" in json.loads(last_event)["error"]["message"]


def test_reader_that_falls_behind_gets_every_word_in_order(gateway, provider):
    words = [f"{number}{'x' * 10_000}" for number in range(3000)]
    provider.reset()
    provider.script("first", Say(" ".join(words), gap_s=0.0001, input_tokens=1, output_tokens=1))
    response = gateway.post_chat(STREAM_REQUEST, preload_content=False)
    (request,) = provider.requests

    def has_stalled():
        sent_count = request.chunks_sent
        time.sleep(0.3)
        return sent_count == request.chunks_sent

    wait_until(has_stalled)
    assert request.chunks_sent < len(words)
    assert parse_stream(response.read()) == (words, b"[DONE]")


def test_keep_alives_do_not_restart_the_model_timeout(tmp_path):
    class KeepAliveHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(200)
            self.end_headers()
            chunk = b'data: {"choices":[{"delta":{"content":"word "},"finish_reason":%b}]}\n\n'
            with suppress(ConnectionError):
                for event in [chunk % b"null"] * 3 + [b": ping\n\n"] * 600 + [chunk % b'"stop"']:
                    self.wfile.write(event)
                    time.sleep(0.02)

    with ThreadingHTTPServer(("127.0.0.1", 0), KeepAliveHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        providers = {"cloud": {"base_url": f"http://127.0.0.1:{server.server_port}/v1"}}
        with GatewayProcess(tmp_path, providers, CONFIG) as gateway:
            words, last_event = parse_stream(gateway.post_chat(STREAM_REQUEST).data)
        server.shutdown()
    assert words == ["word"] * 3
    assert "broke off" in json.loads(last_event)["error"]["message"]


def test_disconnect_during_a_stream_frees_its_request(gateway, provider):
    request_size = 2_000_000
    body = STREAM_REQUEST | {"messages": [{"role": "user", "content": "x" * request_size}]}

    def abandon_streams(stream_count):
        for _ in range(stream_count):
            provider.reset()
            provider.script("first", Say("word " * 3000, gap_s=0.0005, input_tokens=1, output_tokens=1))
            gateway.post_chat(body, preload_content=False).close()
            wait_until(lambda: provider.requests[0].hung_up)
        return sum(worker.memory_info().rss for worker in gateway.list_workers())

    initial_rss = abandon_streams(10)
    assert abandon_streams(60) - initial_rss < 15 * request_size
