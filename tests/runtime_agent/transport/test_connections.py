import asyncio
import json
import socket
import subprocess
import sys
import threading
import tracemalloc
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from runtime_agent import Unavailable
from runtime_agent.calls import executor
from runtime_agent.testing import Say
from runtime_agent.transport import curl_handle
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config
from tests.runtime_agent.gateway.process import write_json
from tests.support.synchronization import wait_until


@pytest.fixture
def unresponsive_url():
    """The URL of a listener with a full backlog, so that connection attempts time out."""
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1))
        for _ in range(4):
            pending_client = stack.enter_context(socket.socket())
            pending_client.setblocking(False)
            pending_client.connect_ex(listener.getsockname())
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


def test_connect_timeout_applies_to_each_concurrent_async_call(agent_factory, unresponsive_url, monkeypatch):
    monkeypatch.setattr(curl_handle, "CONNECT_TIMEOUT_MS", 400)
    model = {"provider": "cloud", "priority": 1, "max_retries": 0, "timeout_ms": 20_000}
    agent = agent_factory({"models": {"only": model}}, providers={"cloud": {"base_url": unresponsive_url}})

    async def call_and_get_fault(delay_s):
        await asyncio.sleep(delay_s)
        with pytest.raises(Unavailable) as caught:
            await agent.acomplete(CHAT_REQUEST)
        return caught.value.attempts[0].fault

    async def run_concurrently():
        return await asyncio.gather(call_and_get_fault(0), call_and_get_fault(0.3))

    assert asyncio.run(run_concurrently()) == ["connection", "connection"]


@pytest.mark.parametrize("method", ["complete", "stream"])
def test_url_rejected_by_libcurl_triggers_fallback(agent_factory, provider, method):
    data = build_chain_config(first={"provider": "mistyped", "max_retries": 0}, second={})
    agent = agent_factory(
        data, providers={"mistyped": {"base_url": "http://127.0.0.1^/v1"}, "cloud": provider.binding}
    )
    reply = getattr(agent, method)(CHAT_REQUEST)
    assert (reply.model, reply.fallback_reason) == ("second", "connection")


class ClosingHandler(BaseHTTPRequestHandler):
    """Answers on keep-alive connections. With `server.is_closing`, it reads each request and closes."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        if self.server.is_closing:
            self.server.unanswered_count += 1
            self.close_connection = True
            return
        self.server.barrier.wait(30)
        body = b'{"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}'
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))


def test_each_resend_on_a_stale_connection_is_a_recorded_attempt(agent_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), ClosingHandler, bind_and_activate=False) as server:
        server.is_closing, server.unanswered_count, server.barrier = False, 0, threading.Barrier(30)
        server.request_queue_size = 64
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        providers = {"cloud": {"base_url": f"http://127.0.0.1:{server.server_port}"}}
        agent = agent_factory(build_chain_config(only={"max_retries": 1}), providers=providers)

        async def call_on_warm_connections():
            await asyncio.gather(*(agent.acomplete(CHAT_REQUEST) for _ in range(30)))
            server.is_closing = True
            with pytest.raises(Unavailable) as caught:
                await agent.acomplete(CHAT_REQUEST, irreversible=True)
            return caught.value.attempts

        attempts = asyncio.run(call_on_warm_connections())
        agent.close()
        server.shutdown()
    assert len(attempts) == server.unanswered_count == 3  # one attempt, one resend and one retry


FILE_LIMIT_SOURCE = """
import asyncio, collections, json, os, resource, sys
from runtime_agent import Agent, Unavailable

resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
changes, results = [], collections.Counter()
providers = {"cloud": {"base_url": sys.argv[2]}}
agent = Agent.from_file(sys.argv[1], providers=providers, on_breaker=changes.append)
request = {"messages": [{"role": "user", "content": "Hello"}]}

def record_error(error):
    results["named" if "128 open files" in str(error) and not error.attempts else str(error)] += 1

async def open_stream():
    try:
        return await agent.astream(request)
    except Unavailable as error:
        record_error(error)

async def main():
    streams = list(filter(None, await asyncio.gather(*(open_stream() for _ in range(160)))))
    try:
        agent.complete(request)
    except Unavailable as error:
        record_error(error)
    for stream in streams:
        results["".join([text async for text in stream.text()])] += 1
    open_file_count = len(os.listdir("/proc/self/fd"))
    print(json.dumps([results, len(changes), open_file_count, agent.complete(request).model]))

asyncio.run(main())
"""


def test_file_shortage_is_named_and_blames_no_provider(provider, tmp_path):
    provider.script("only", Say("a b", gap_s=0.5))
    path = write_json(tmp_path / "routing.json", build_chain_config(only={}))
    output = subprocess.check_output([sys.executable, "-c", FILE_LIMIT_SOURCE, path, provider.url])
    results, breaker_change_count, open_file_count, model = json.loads(output)
    assert results.keys() == {"named", "a b"}
    assert sum(results.values()) == 161
    assert (breaker_change_count, model) == (0, "only")
    assert open_file_count < 32


def test_idle_connections_expire(agent_factory, provider, monkeypatch):
    monkeypatch.setattr(executor, "IDLE_TIMEOUT_S", 0.05)
    agent = agent_factory(build_chain_config(only={}))

    def count_open_connections():
        ports = {request.connection for request in provider.requests}
        return sum(connection.laddr.port in ports for connection in psutil.Process().net_connections())

    async def call_and_idle():
        await agent.acomplete(CHAT_REQUEST)
        await asyncio.to_thread(wait_until, lambda: count_open_connections() == 0)
        return await agent.acomplete(CHAT_REQUEST)

    agent.complete(CHAT_REQUEST)
    assert asyncio.run(call_and_idle()).model == "only"


def test_pooled_handles_do_not_keep_request_bodies(agent_factory, provider):
    agent = agent_factory(build_chain_config(only={}))
    request = {"messages": [{"role": "user", "content": "x" * 2_000_000}]}

    async def measure_retained_bytes():
        await asyncio.gather(*(agent.acomplete(request) for _ in range(10)))
        provider.reset()
        snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/json_body.py")])
        return sum(trace.size for trace in snapshot.traces)

    tracemalloc.start()
    try:
        assert asyncio.run(measure_retained_bytes()) < 100_000
    finally:
        tracemalloc.stop()
