"""What a provider receives, in its caller's format or in another."""

import itertools
import json
import subprocess
import sys

import pytest

from runtime_agent.testing import Fail, Say
from tests.runtime_agent.api_formats import FORMAT_NAMES, build_request, read_answer, validate_request
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config
from tests.runtime_agent.gateway.process import write_json

SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}
IMAGE_URL = "data:image/png;base64,AAAA"
IMAGE_SOURCE = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
# One conversation, as each API's reference would have it written.
CONVERSATIONS = {
    "chat": {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Count."},
                    {"type": "image_url", "image_url": {"url": IMAGE_URL}},
                ],
            },
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [
                    {"id": "c1", "type": "function", "function": {"name": "f", "arguments": '{"n":1}'}}
                ],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "Two."},
        ],
        "tools": [
            {
                "type": "function",
                "function": {"name": "f", "description": "Counts.", "parameters": SCHEMA, "strict": True},
            }
        ],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "output", "schema": SCHEMA, "strict": True},
        },
        "reasoning_effort": "high",
        "max_tokens": 500,
    },
    "responses": {
        "input": [
            {"role": "system", "content": [{"type": "input_text", "text": "Be brief."}]},
            {
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Count."},
                    {"type": "input_image", "image_url": IMAGE_URL, "detail": "auto"},
                ],
            },
            {"type": "function_call", "call_id": "c1", "name": "f", "arguments": '{"n":1}'},
            {"type": "function_call_output", "call_id": "c1", "output": "Two."},
        ],
        "tools": [
            {"type": "function", "name": "f", "description": "Counts.", "parameters": SCHEMA, "strict": True}
        ],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "text": {"format": {"type": "json_schema", "name": "output", "schema": SCHEMA, "strict": True}},
        "reasoning": {"effort": "high"},
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 500,
        "store": False,
    },
    "messages": {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {
                "role": "user",
                "content": [{"type": "text", "text": "Count."}, {"type": "image", "source": IMAGE_SOURCE}],
            },
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c1", "name": "f", "input": {"n": 1}}],
            },
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "c1",
                        "content": [{"type": "text", "text": "Two."}],
                        "is_error": False,
                    }
                ],
            },
        ],
        "tools": [{"name": "f", "description": "Counts.", "input_schema": SCHEMA, "strict": True}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
        "output_config": {"effort": "high", "format": {"type": "json_schema", "schema": SCHEMA}},
        "max_tokens": 500,
    },
}


@pytest.mark.parametrize(
    ("caller_format", "endpoint_format"), list(itertools.product(FORMAT_NAMES, repeat=2))
)
def test_conversation_is_written_as_the_endpoints_api_has_it(api, provider, caller_format, endpoint_format):
    api.load_config(first=endpoint_format)

    assert api.post_request(caller_format, CONVERSATIONS[caller_format]).status_code == 200

    validate_request(endpoint_format, body := provider.requests[0].body)
    assert body == CONVERSATIONS[endpoint_format] | {"model": "first"}


def test_messages_request_keeps_signatures_markers_headers_and_unknown_fields(api, provider):
    api.load_config(first={"provider": "messages", "params": {"temperature": 0.2}})
    marked_text = [{"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    thinking = [
        {"type": "thinking", "thinking": "", "signature": "abc"},
        {"type": "redacted_thinking", "data": "x"},
    ]
    request = build_request("messages", system=marked_text, future_field={"a": [1]})
    request["messages"] += [{"role": "assistant", "content": thinking}, {"role": "user", "content": "More."}]
    headers = {"anthropic-version": "2026-10-21", "anthropic-beta": "one,two"}

    api.post_request("messages", request, headers | {"x-api-key": "the-callers", "cookie": "a=b"})
    api.post_request("messages", request)

    received, older_version = provider.requests
    assert received.body == request | {"model": "first"}
    assert received.headers.items() >= (headers | {"x-api-key": "key-of-messages"}).items()
    assert "cookie" not in received.headers
    assert (older_version.body["temperature"], older_version.headers["anthropic-version"]) == (
        0.2,
        "2023-06-01",
    )


@pytest.mark.parametrize(
    ("caller_format", "fields", "cause"),
    [
        ("chat", {"n": 2}, "'n'"),
        ("chat", {"logprobs": True}, "'logprobs'"),
        ("responses", {"tools": [{"type": "web_search"}]}, "'web_search'"),
        ("responses", {"previous_response_id": "resp_1"}, "state"),
        (
            "messages",
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            "'web_search_20250305'",
        ),
        ("messages", {"mcp_servers": [{"type": "url"}]}, "'mcp_servers'"),
    ],
)
def test_model_that_cannot_carry_a_request_is_skipped(api, provider, records, caller_format, fields, cause):
    other_format = "messages" if caller_format == "chat" else "chat"
    request = build_request(caller_format, **fields)
    api.load_config(first=other_format)
    refusal = api.post_request(caller_format, request)
    assert (refusal.status_code, provider.requests) == (400, [])
    assert cause in refusal.json()["error"]["message"]

    api.load_config(first=other_format, second=caller_format)
    api.post_request(caller_format, request)
    assert provider.calls == {"second": 1}
    assert [(skip.model, skip.reason) for skip in records[-1].skipped] == [("first", "unsupported")]


def append_tool_step(format_name, request, reply):
    """Add a reply and its tool's result to the conversation, as an SDK's user does."""
    if format_name == "chat":
        message = reply["choices"][0]["message"]
        request["messages"] += [
            message,
            {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Done."},
        ]
    elif format_name == "responses":
        result = {
            "type": "function_call_output",
            "call_id": reply["output"][-1]["call_id"],
            "output": "Done.",
        }
        request["input"] += [*reply["output"], result]
    else:
        result = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": "Done."}
        request["messages"] += [
            {"role": "assistant", "content": reply["content"]},
            {"role": "user", "content": [result]},
        ]


@pytest.mark.parametrize(
    ("caller_format", "first_format", "second_format"), list(itertools.product(FORMAT_NAMES, repeat=3))
)
def test_tool_loop_fails_over_and_back_with_each_signature_sent_to_its_maker(
    api, provider, caller_format, first_format, second_format
):
    step = Say(reasoning="A plan.", tool_calls=[("f", {"n": 1})])
    provider.script("first", step, Fail(503), step, Fail(503))
    provider.script("second", step, Say("Finished."))
    api.load_config(first=first_format, second=second_format + "2")
    request = build_request(caller_format, tools=CONVERSATIONS[caller_format]["tools"])

    for _ in range(3):
        append_tool_step(caller_format, request, api.post_request(caller_format, request).json())
    response = api.post_request(caller_format, request)

    assert read_answer(caller_format, response.text).text == "Finished."
    for received, other_model in zip(provider.requests[-2:], ["second", "first"], strict=True):
        text = json.dumps(received.body)
        assert text.count("Done.") == 3
        assert (f"signature-of-{received.model}" in text) == (received.api != "chat")
        assert f"signature-of-{other_model}" not in text
        assert "gpsig" not in text


@pytest.mark.parametrize(
    ("format_name", "suffix"), [("messages", "/count_tokens"), ("responses", "/input_tokens")]
)
def test_tokens_are_counted_by_the_model_or_else_estimated(api, provider, records, format_name, suffix):
    request = build_request(format_name, text="word " * 80)
    request.pop("max_tokens", None)
    provider.script("first", Say(input_tokens=77), Fail(404))
    results = []
    for endpoint_format in (format_name, format_name, "chat"):
        api.load_config(first=endpoint_format)
        response = api.post_request(format_name, request, suffix=suffix)
        results.append((response.json()["input_tokens"], response.headers["x-gearplane-estimated"]))

    assert results == [(77, "false"), (100, "true"), (100, "true")]
    assert [received.path for received in provider.requests] == [f"/v1/{format_name}{suffix}"] * 2
    assert provider.requests[0].body.keys() <= {"model", "messages", "input"}
    assert records == []


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_request_features_are_the_same_in_every_format(api, records, format_name):
    api.load_config(first="chat")
    user = {"metadata": {"user_id": "ann"}} if format_name == "messages" else {"user": "ann"}

    api.post_request(format_name, CONVERSATIONS[format_name] | user | {"model": "faq"})

    features = records[0].decision.features
    assert (features.intent, features.key, features.tools_count, features.est_output_tokens) == (
        "faq",
        "ann",
        1,
        500,
    )
    assert 1000 < features.est_input_tokens < 1120


def test_gemini_gets_a_placeholder_for_another_vendors_tool_call(agent_factory, provider):
    binding = {"base_url": f"{provider.url}/generativelanguage.googleapis.com/v1beta/openai"}
    agent = agent_factory(build_chain_config(first={}), providers={"cloud": binding})
    own_signature = {"google": {"thought_signature": "own"}}
    messages = json.loads(json.dumps(CONVERSATIONS["chat"]["messages"][2:] * 2))
    messages[0]["tool_calls"][0]["extra_content"] = own_signature

    agent.complete({"messages": messages})

    assert [
        message["tool_calls"][0]["extra_content"] for message in provider.requests[0].body["messages"][::2]
    ] == [
        own_signature,
        {"google": {"thought_signature": "skip_thought_signature_validator"}},
    ]


def test_chat_caller_loads_no_other_format(provider, tmp_path):
    script = f"""
import sys
from runtime_agent import Agent
with Agent.from_file(sys.argv[1], providers={{"cloud": {provider.binding}}}) as agent:
    agent.complete({CHAT_REQUEST})
    list(agent.stream({CHAT_REQUEST}))
print(*sys.modules)
"""
    path = write_json(tmp_path / "routing.json", build_chain_config(first={}))
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert "formats.chat" in modules
    assert not any(name in modules for name in ("formats.messages", "formats.responses", "relay", "httpx2"))
