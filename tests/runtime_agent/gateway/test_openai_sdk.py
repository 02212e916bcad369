"""The gateway, called through the official OpenAI SDK."""

import json

import openai
import pytest

from runtime_agent.protocol.reply_ids import decode_reply_id
from runtime_agent.routing.buckets import compute_bucket
from runtime_agent.testing import Fail, FakeProvider, Say
from tests.runtime_agent.gateway.process import GATEWAY_KEY, GatewayProcess

MESSAGES = [{"role": "user", "content": "Hello?"}]
MODEL_DEFAULTS = {
    "provider": "cloud",
    "max_retries": 0,
    "breaker": {"consecutive_failures": 99, "window_failures": 99},
}
CONFIG = {
    "models": {
        "large": MODEL_DEFAULTS | {"priority": 1, "cost_per_k": 0.01},
        "小模型": MODEL_DEFAULTS | {"priority": 2, "model": "small"},
        "busy": MODEL_DEFAULTS,
        "vectors": {"provider": "cloud", "kind": "embedding", "model": "vendor-vectors", "cost_per_k": 0.1},
        "other-vectors": {"provider": "cloud", "kind": "embedding"},
    },
    "routes": [
        {"name": "问答", "match": {"intent": "问答", "labels": {"plan": "a,b"}}, "target": "小模型"},
        {"name": "rush", "match": {"intent": "rush"}, "target": "busy"},
        {"name": "faq", "match": {"intent": "faq"}, "target": "large", "fallback": "小模型"},
        {"name": "act", "match": {"intent": "act"}, "gears": {"fast": "小模型", "slow": "large"}},
    ],
    "default": {"target": "large"},
    "escape_message": "Try again later.",
}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with FakeProvider() as provider:
        providers = {"cloud": provider.binding | {"api_key": "provider-key-1"}}
        directory = tmp_path_factory.mktemp("sdk")
        with GatewayProcess(directory, providers, CONFIG, "--max-body-mb=1") as gateway:
            yield provider, gateway
    assert "Traceback" not in gateway.log_path.read_text()


@pytest.fixture
def provider(servers):
    provider, _ = servers
    provider.reset()
    return provider


@pytest.fixture
def gateway(servers, provider):
    _, gateway = servers
    return gateway


@pytest.fixture
def client(gateway):
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=GATEWAY_KEY) as client:
        yield client


def test_completion_returns_reply_and_routing_headers(client, provider):
    provider.script("large", Say("Hi.", input_tokens=900, output_tokens=100))
    response = client.chat.completions.with_raw_response.create(model="faq", messages=MESSAGES, user="user-7")
    reply = response.parse()
    assert (reply.choices[0].message.content, reply.usage.total_tokens) == ("Hi.", 1000)
    gearplane_headers = {
        name.removeprefix("x-gearplane-"): response.headers[name]
        for name in response.headers
        if "gearplane" in name
    }
    assert (
        decode_reply_id(gearplane_headers.pop("request-id")).shard == compute_bucket("shard", "user-7") % 64
    )
    assert gearplane_headers == {
        "model": "large",
        "rule": "faq",
        "version": "1",
        "canary": "false",
        "degraded": "false",
        "cost": "0.01",
    }
    assert reply.gearplane["cost"] == 0.01
    assert provider.requests[0].headers["authorization"] == "Bearer provider-key-1"


def test_stream_reports_fallback_in_first_chunk_and_usage_on_request(client, provider):
    provider.script("large", Fail(500))
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, usage_chunk = client.chat.completions.create(model="faq", messages=MESSAGES, **options)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hello from small."
    assert (chunks[0].gearplane["model"], chunks[0].gearplane["degraded_from"]) == ("小模型", "large")
    assert usage_chunk.usage.completion_tokens == 5


def test_tool_calls_round_trip_with_and_without_streaming(client, provider):
    provider.script("large", Say(tool_calls=[("weather", {"city": "Oslo"}), ("time", {})]))
    tools = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
    non_streamed = client.chat.completions.create(model="auto", messages=MESSAGES, tools=tools)
    with client.chat.completions.stream(model="auto", messages=MESSAGES, tools=tools) as stream:
        streamed = stream.get_final_completion()
    for reply in (non_streamed, streamed):
        calls = [call.function for call in reply.choices[0].message.tool_calls]
        assert [(call.name, json.loads(call.arguments)) for call in calls] == [
            ("weather", {"city": "Oslo"}),
            ("time", {}),
        ]
    call_id = non_streamed.choices[0].message.tool_calls[0].id
    result = {"role": "tool", "tool_call_id": call_id, "content": "Rain."}
    client.chat.completions.create(
        model="auto", messages=[*MESSAGES, non_streamed.choices[0].message, result]
    )
    assert provider.requests[-1].body["messages"][1]["tool_calls"][0]["id"] == call_id


def test_errors_map_to_sdk_exceptions_and_are_not_retried(client, provider):
    create = client.chat.completions.create
    provider.script(
        "large", Fail(500), Fail(400, "Bad tool.", code="invalid_tool"), Say(cut="end", cut_after=1)
    )
    provider.script("busy", Fail(429, headers={"retry-after": "30"}))
    with pytest.raises(openai.InternalServerError, match="Try again later") as caught:
        create(model="auto", messages=MESSAGES)
    assert (caught.value.status_code, caught.value.response.headers["retry-after"]) == (503, "1")
    with pytest.raises(openai.BadRequestError) as caught:
        create(model="auto", messages=MESSAGES)
    assert caught.value.code == "invalid_tool"
    with pytest.raises(openai.APIError, match="broke off"):
        list(create(model="auto", messages=MESSAGES, stream=True))
    with pytest.raises(openai.RateLimitError) as caught:
        create(model="rush", messages=MESSAGES)
    assert caught.value.response.headers["retry-after"] == "30"
    with pytest.raises(openai.BadRequestError, match="callers do not pick chat models"):
        create(model="large", messages=MESSAGES)
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").chat.completions.create(model="auto", messages=MESSAGES)
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("large")
    assert provider.calls == {"large": 3, "busy": 1}


def test_model_list_contains_auto_intents_and_embedding_models(client):
    model_ids = {model.id for model in client.models.list()}
    assert model_ids == {"auto", "act", "faq", "rush", "问答", "vectors", "other-vectors"}
    assert client.models.retrieve("问答").id == "问答"


def test_embeddings_are_retried_and_never_fall_back(client, provider):
    provider.script(
        "vendor-vectors", Fail(503, headers={"retry-after-ms": "1"}), Say(input_tokens=500), Fail(401)
    )
    reply = client.embeddings.create(model="vectors", input=["one", "two"], dimensions=4)
    assert [len(item.embedding) for item in reply.data] == [4, 4]
    assert (reply.gearplane["model"], reply.gearplane["cost"]) == ("vectors", 0.05)
    with pytest.raises(openai.InternalServerError):
        client.embeddings.create(model="vectors", input="one")
    for name in ("large", "auto"):
        with pytest.raises(openai.BadRequestError, match="not an embedding model"):
            client.embeddings.create(model=name, input="one")
    assert provider.calls == {"vendor-vectors": 3}


def test_header_values_may_be_percent_encoded(gateway):
    headers = {"x-gearplane-intent": "%E9%97%AE%E7%AD%94", "x-gearplane-labels": "region=eu, plan=a%2Cb,"}
    response = gateway.post_chat({"model": "large", "messages": MESSAGES}, headers)
    assert response.headers["x-gearplane-rule"] == "%E9%97%AE%E7%AD%94"
    assert response.json()["gearplane"]["cost"] is None
    assert "x-gearplane-cost" not in response.headers


@pytest.mark.parametrize(
    ("header", "value", "cause"),
    [
        ("irreversable", "true", 'did you mean "x-gearplane-irreversible"'),
        ("irreversible", "maybe", "true or false"),
        ("irreversible", "TRUE", "needs gear="),
        ("labels", "plan", "plan=pro"),
        ("deadline-ms", "soon", "a number"),
        ("deadline-ms", "nan", "deadline_ms must be"),
        ("latency-budget-ms", "-1", "latency_budget_ms"),
        ("gear", "third", "gear"),
        ("key", "%ff", "UTF-8"),
        ("key", "用户".encode(), "percent-encode"),
    ],
)
def test_invalid_header_returns_400_with_cause(gateway, provider, header, value, cause):
    response = gateway.post_chat({"model": "act", "messages": MESSAGES}, {f"x-gearplane-{header}": value})
    assert response.status == 400
    assert cause in response.json()["error"]["message"]
    assert not provider.calls


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b'{"a": "\xff"}', b'{"a":' + b"[" * 100_000], ids=range(5)
)
def test_non_object_body_returns_400(gateway, body):
    response = gateway.send_request("POST", "/v1/chat/completions", body=body)
    assert (response.status, response.json()["error"]["type"]) == (400, "invalid_request_error")


def test_oversized_body_returns_413_with_or_without_content_length(gateway, provider):
    body_within_limit = json.dumps({"messages": [{"role": "user", "content": "x" * 1_000_000}]}).encode()
    assert (
        gateway.send_request(
            "POST", "/v1/chat/completions", body=iter([body_within_limit[:9], body_within_limit[9:]])
        ).status
        == 200
    )
    assert gateway.send_request("POST", "/v1/chat/completions", body=iter([b" " * (2**20 + 1)])).status == 413
    oversized_headers = {"content-length": str(2**30)}
    assert gateway.send_request("POST", "/v1/chat/completions", oversized_headers, body=b"{").status == 413
    assert provider.calls == {"large": 1}


def test_only_health_checks_are_unauthenticated(gateway):
    for path in ("/healthz", "/readyz", "/v1/models", "/v1/models/auto", "/v1/chat/completions", "/other"):
        assert gateway.http.request("GET", gateway.url + path).status == (200 if path.endswith("z") else 401)
    assert gateway.send_request("GET", "/v1/chat/completions").status == 405
    assert gateway.send_request("GET", "/other").status == 404
