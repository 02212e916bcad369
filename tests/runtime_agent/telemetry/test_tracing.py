"""Spans from a service's process and from the gateway, as an OTLP receiver gets them."""

import json
import os
import secrets
import subprocess
import sys
import uuid

import pytest

from runtime_agent import RequestRefused
from runtime_agent.testing import Fail, Say
from tests.runtime_agent.call_styles import build_chain_config
from tests.runtime_agent.gateway.process import GatewayProcess, write_json
from tests.support.otlp_receiver import OtlpReceiver
from tests.support.ports import find_free_port
from tests.support.synchronization import wait_until

SECRET_PROMPT = "the launch code is tangerine"
REQUEST = {"model": "faq", "max_tokens": 50, "messages": [{"role": "user", "content": SECRET_PROMPT}]}
CONFIG = build_chain_config(first={"model": "vendor-first", "max_retries": 0}, second={})

# The provider is set after the agent starts. A stream is read after its span has stopped being current.
SERVICE = """
import asyncio, json, sys
import openai
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from runtime_agent import Agent

agent = Agent.from_file(sys.argv[1], providers={"cloud": {"base_url": sys.argv[2]}})
request = json.loads(sys.argv[3])
agent.complete(request)
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("service")

async def call_concurrently():
    async def call_in_span(name):
        with tracer.start_as_current_span(name):
            await agent.acomplete(request)
    await asyncio.gather(call_in_span("acomplete 1"), call_in_span("acomplete 2"))

with tracer.start_as_current_span("complete"):
    agent.complete(request)
with tracer.start_as_current_span("stream"):
    stream = agent.stream(request)
list(stream)
asyncio.run(call_concurrently())
with tracer.start_as_current_span("sdk"):
    openai.OpenAI(api_key="-", http_client=agent.create_http_client()).chat.completions.create(**request)
with tracer.start_as_current_span("route") as span:
    assert agent.route(request).features.task_id == trace.format_trace_id(span.get_span_context().trace_id)
"""


@pytest.fixture
def receiver():
    with OtlpReceiver() as receiver:
        yield receiver


@pytest.fixture
def failing_first(provider):
    provider.script("vendor-first", Fail(401, f"cannot take {SECRET_PROMPT}", delay_s=0.01))
    provider.script("second", Say("a private reply", input_tokens=700, output_tokens=300, cached_tokens=100))
    return provider


def assert_call_under(receiver, trace_id, parent_id):
    (call,) = receiver.list_children(parent_id)
    *failures, answered = receiver.list_children(call.span_id)
    assert (call.name, call.trace_id, call.is_error) == ("chat faq", trace_id, False)
    assert (call.attributes["gearplane.rule"], call.attributes["gearplane.task_id"]) == ("cloud", trace_id)
    assert (answered.name, answered.trace_id, answered.is_error) == ("chat second", trace_id, False)
    assert answered.attributes["gen_ai.provider.name"] == "cloud"
    token_names = ("input_tokens", "output_tokens", "cache_read.input_tokens")
    assert [answered.attributes[f"gen_ai.usage.{name}"] for name in token_names] == [700, 300, 100]
    assert not any(name.startswith("gen_ai.usage") for name in call.attributes)
    assert call.start_ns <= answered.start_ns < answered.end_ns <= call.end_ns + 1000
    return call, failures, answered


def test_spans_of_a_service_are_under_the_span_in_which_each_call_began(receiver, failing_first, tmp_path):
    config_path = write_json(tmp_path / "routing.json", CONFIG)
    command = [sys.executable, "-c", SERVICE, config_path, failing_first.url, json.dumps(REQUEST)]
    env = os.environ | receiver.variables | {"GEARPLANE_CACHE_DIR": str(tmp_path)}
    subprocess.run(command, env=env, check=True)
    roots = {span.name: span for span in receiver.list_children("")}
    assert roots.keys() == {"complete", "stream", "acomplete 1", "acomplete 2", "sdk", "route"}
    assert receiver.list_children(roots.pop("route").span_id) == []
    for name, root in roots.items():
        _, _, answered = assert_call_under(receiver, root.trace_id, root.span_id)
        assert ("gen_ai.response.time_to_first_chunk" in answered.attributes) == (name == "stream")
    assert not any(b"tangerine" in payload or b"private reply" in payload for payload in receiver.payloads)


def test_gateway_joins_the_callers_trace_and_flushes_at_exit(receiver, failing_first, tmp_path):
    variables = receiver.variables | {"OTEL_BSP_SCHEDULE_DELAY": "600000", "OTEL_SERVICE_NAME": "edge"}
    traces = {}
    with GatewayProcess(tmp_path, {"cloud": failing_first.binding}, CONFIG, **variables) as gateway:
        for path, streamed, flags in (
            ("chat/completions", False, "01"),
            ("messages", True, "01"),
            ("chat/completions", True, "00"),
        ):
            trace_id, span_id = traces[path, flags] = secrets.token_hex(16), secrets.token_hex(8)
            headers = {"traceparent": f"00-{trace_id}-{span_id}-{flags}"}
            response = gateway.send_request(
                "POST", f"/v1/{path}", headers, json=REQUEST | {"stream": streamed}
            )
            assert response.status == 200
        failing_first.script("second", Fail(400))
        failed_id = gateway.post_chat(REQUEST, {"traceparent": "malformed"}).headers["x-request-id"]
    call, (failure,), answered = assert_call_under(receiver, *traces["chat/completions", "01"])
    assert call.resource["service.name"] == "edge"
    assert (failure.name, failure.is_error) == ("chat vendor-first", True)
    assert (failure.attributes["error.type"], failure.attributes["http.response.status_code"]) == (
        "auth",
        401,
    )
    assert failure.end_ns <= answered.start_ns + 1000
    assert_call_under(receiver, *traces["messages", "01"])
    assert receiver.list_spans(traces["chat/completions", "00"][0]) == []
    (failed,) = receiver.list_children("")
    assert (failed.is_error, failed.attributes["gen_ai.response.id"]) == (True, failed_id)
    assert not any(b"tangerine" in payload for payload in receiver.payloads)


def test_gateway_serves_and_exits_while_the_collector_is_down(provider, tmp_path):
    endpoint = f"http://127.0.0.1:{find_free_port()}"
    providers = {"cloud": provider.binding}
    with GatewayProcess(tmp_path, providers, CONFIG, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint) as gateway:
        assert {gateway.post_chat(REQUEST).status for _ in range(20)} == {200}
    assert gateway.process.returncode == 0


def test_gateway_names_an_otlp_protocol_that_it_lacks(receiver, provider, tmp_path):
    variables = receiver.variables | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    with GatewayProcess(tmp_path, {"cloud": provider.binding}, CONFIG, **variables) as gateway:
        wait_until(lambda: "must be http/protobuf, got 'grpc'" in gateway.log_path.read_text())


def test_task_id_is_bounded_text(agent_factory, records):
    agent, task_id = agent_factory(CONFIG), uuid.uuid4()
    agent.complete(REQUEST, task_id=task_id)
    agent.complete(REQUEST, task_id="")
    assert [record.decision.features.task_id for record in records] == [str(task_id), None]
    with pytest.raises(RequestRefused, match="task_id may have at most 128 characters, got 129"):
        agent.complete(REQUEST, task_id="x" * 129)
