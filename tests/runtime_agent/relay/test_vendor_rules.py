"""What real vendors reject, and rejections that are the request's own fault."""

import json
import time

import pytest
from werkzeug import Response

from runtime_agent.testing import Fail, Raw, Say
from tests.runtime_agent.api_formats import build_request, read_answer
from tests.runtime_agent.call_styles import build_chain_config
from tests.support.wsgi import serve_wsgi_app


def encode_events(*events):
    return Raw("".join(f"data: {json.dumps(event)}\n\n" for event in events))


@pytest.mark.parametrize(
    ("format_name", "failure", "status"),
    [
        ("responses", Fail(404, "Item with id 'msg_1' not found.", type="invalid_request_error"), 404),
        ("messages", Fail(404, "File not found: file_1"), 404),
        (
            "responses",
            encode_events(
                {
                    "type": "response.failed",
                    "response": {"error": {"code": "invalid_image_url", "message": "No."}},
                }
            ),
            400,
        ),
    ],
)
def test_bad_reference_is_the_callers_error_and_opens_no_breaker(api, provider, format_name, failure, status):
    provider.script("first", *[failure] * 10, Say())
    api.load_config(first=format_name)
    statuses = [
        api.post_request(format_name, build_request(format_name, True)).status_code for _ in range(11)
    ]
    assert statuses == [status] * 10 + [200]


@pytest.mark.parametrize(
    ("format_name", "history", "message"),
    [
        (
            "messages",
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": "foreign"}]},
            "messages.1.content.0: Invalid `signature` in `thinking` block",
        ),
        (
            "responses",
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "foreign"},
            "invalid_encrypted_content",
        ),
        (
            "chat",
            {"role": "assistant", "content": "Hi", "reasoning_content": "foreign"},
            "reasoning_content: Extra inputs are not permitted",
        ),
    ],
)
def test_rejected_reasoning_is_removed_and_the_request_resent(api, provider, format_name, history, message):
    provider.script(
        "first", lambda received: Fail(400, message) if "foreign" in str(received.body) else Say()
    )
    api.load_config(first=format_name)
    request = build_request(format_name)
    request["input" if format_name == "responses" else "messages"] += [
        history,
        {"role": "user", "content": "And?"},
    ]
    assert (api.post_request(format_name, request).status_code, provider.calls) == (200, {"first": 2})


def test_translation_to_messages_omits_what_anthropic_rejects(api, provider):
    api.load_config(first="messages")
    schema = {"type": "object", "properties": {"minimum": {"type": "integer", "minimum": 1}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema, "strict": True}}]
    request = build_request("chat", tools=tools, temperature=0.7, top_p=0.9)
    request["messages"] += [{"role": "assistant", "content": "\n\n"}, {"role": "user", "content": "And?"}]

    api.post_request("chat", request)

    body = provider.requests[0].body
    assert (body["temperature"], "top_p" in body, len(body["messages"])) == (0.7, False, 1)
    assert body["tools"][0]["input_schema"]["properties"] == {
        "minimum": {"type": "integer", "description": "(minimum: 1)"}
    }


def test_long_user_ids_stay_distinct_within_openais_limit(api, provider):
    api.load_config(first="chat")
    for suffix in "ab":
        api.post_request("messages", build_request("messages", metadata={"user_id": "u" * 150 + suffix}))
    assert list(map(len, {received.body["user"] for received in provider.requests})) == [64, 64]


@pytest.mark.parametrize(
    ("limit", "expected"), [(1500, {"type": "enabled", "budget_tokens": 1024}), (900, {"type": "disabled"})]
)
def test_thinking_budget_stays_valid_under_a_lowered_limit(api, provider, limit, expected):
    api.load_config(first={"provider": "messages", "max_output_tokens": limit})
    api.post_request(
        "messages", build_request("messages", thinking={"type": "enabled", "budget_tokens": 1900})
    )
    assert provider.requests[0].body["thinking"] == expected


def test_cache_warming_is_never_a_generation(api, provider):
    api.load_config({"budget": {"per_request": 2}}, first="chat", second="messages")
    api.post_request("messages", build_request("messages", max_tokens=0))
    assert [(received.model, received.body["max_tokens"]) for received in provider.requests] == [
        ("second", 0)
    ]


def test_compaction_gets_no_sampling_fields_and_no_template(api, provider):
    provider.script("first", Fail(503))
    api.load_config({"template": "Sorry."}, first={"provider": "responses", "params": {"temperature": 0}})
    assert api.post_request("responses", {"input": "Hi"}, suffix="/compact").status_code == 503
    assert provider.requests[0].body == {"model": "first", "input": "Hi"}


def test_token_count_passes_on_the_providers_refusal(api, provider):
    provider.script("first", Fail(400, "Unknown tool."))
    api.load_config(first="messages")
    response = api.post_request("messages", build_request("messages"), suffix="/count_tokens")
    assert (response.status_code, response.json()["error"]["message"]) == (400, "Unknown tool.")


def test_failure_during_hidden_thinking_falls_back_for_a_translated_caller(api, provider):
    start = {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}}
    provider.script("first", encode_events({"type": "message_start", "message": {"content": []}}, start))
    api.load_config(first="messages", second="chat")
    response = api.post_request("chat", build_request("chat", streamed=True))
    assert read_answer("chat", response.text).text == "Hello from second."


def test_pings_extend_the_timeout_during_hidden_thinking(agent_factory, clock):
    block = {"type": "thinking", "thinking": ""}

    def iter_events():
        yield {"type": "message_start", "message": {"content": []}}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        for _ in range(20):
            time.sleep(0.01)  # so that each ping is a read of its own
            clock.advance(30)
            yield {"type": "ping"}
        yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
        yield {"type": "message_stop"}

    with serve_wsgi_app(Response(f"data: {json.dumps(event)}\n\n" for event in iter_events())) as url:
        config = build_chain_config(first={"timeout_ms": 500_000})
        agent = agent_factory(config, providers={"cloud": {"base_url": url, "api": "messages"}})
        headers, request = {"x-gearplane-deadline-ms": "1000000"}, build_request("messages", streamed=True)
        response = agent.create_http_client().post("http://agent/v1/messages", json=request, headers=headers)
    assert "message_stop" in response.text
