"""Every caller's format against every endpoint's format, plain and streamed."""

import json

import pytest

from runtime_agent.protocol.reply_ids import decode_reply_id, extract_reply_id
from runtime_agent.testing import Fail, Raw, Say
from tests.runtime_agent.api_formats import (
    FORMAT_NAMES,
    Tokens,
    build_request,
    parse_events,
    read_answer,
    validate_reply,
    validate_request,
)
from tests.runtime_agent.call_styles import ESCAPE_MESSAGE

pytestmark = [
    pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"]),
    pytest.mark.parametrize("caller_format", FORMAT_NAMES),
]
for_each_endpoint = pytest.mark.parametrize("endpoint_format", FORMAT_NAMES)
PRICES = {
    "input_cost_per_k": 1,
    "cached_input_cost_per_k": 0.1,
    "cache_write_cost_per_k": 2,
    "output_cost_per_k": 5,
}


def get_envelopes(response):
    """Return the objects that carry the reply's id."""
    events = parse_events(response.text) or [response.json()]
    return [
        body
        for event in events
        if "model" in (body := event.get("response") or event.get("message") or event)
    ]


@for_each_endpoint
def test_text_reasoning_parallel_calls_and_usage_arrive(
    api, provider, records, caller_format, endpoint_format, streamed
):
    calls = [("find", {"city": "北京"}), ("wait", {})]
    usage = {"input_tokens": 1000, "cached_tokens": 300, "cache_write_tokens": 200, "output_tokens": 100}
    provider.script("first", Say("Let me look.", reasoning="A plan.", tool_calls=calls, gap_s=0.001, **usage))
    api.load_config({"budget": {"per_day": 1000}}, first={"provider": endpoint_format} | PRICES)

    response = api.post_request(caller_format, build_request(caller_format, streamed))

    validate_request(endpoint_format, provider.requests[0].body)
    validate_reply(caller_format, response.text)
    assert provider.requests[0].api == endpoint_format
    assert read_answer(caller_format, response.text) == ("Let me look.", calls, Tokens(1000, 300, 200, 100))
    assert "A plan." in response.text
    spend = api.agent.ledger.get_account("cloud").get_spend(canary=False)
    assert [records[0].cost, spend] == pytest.approx([0.5 + 0.03 + 0.4 + 0.5] * 2)


@for_each_endpoint
@pytest.mark.parametrize("reason", ["stop", "length", "content_filter"])
def test_stop_reason_arrives(api, provider, records, caller_format, endpoint_format, streamed, reason):
    provider.script("first", Say("Once upon", finish_reason=reason))
    api.load_config(first=endpoint_format)
    expected = {
        "chat": {name: f'"finish_reason":"{name}"' for name in ("stop", "length", "content_filter")},
        "responses": {
            "stop": '"incomplete_details":null',
            "length": '"reason":"max_output_tokens"',
            "content_filter": '"reason":"content_filter"',
        },
        "messages": {"stop": '"end_turn"', "length": '"max_tokens"', "content_filter": '"refusal"'},
    }[caller_format]

    response = api.post_request(caller_format, build_request(caller_format, streamed))

    ending = json.dumps(parse_events(response.text)[-2:] or response.json(), separators=(",", ":"))
    assert [name for name, text in expected.items() if text in ending] == [reason]
    assert bool(records[0].truncated) == (reason == "length")


@for_each_endpoint
@pytest.mark.parametrize("failure", [Fail(529), Say(cut="error"), Say(cut="drop"), Say("")], ids=repr)
def test_failure_before_output_falls_back_and_marks_the_id(
    api, provider, caller_format, endpoint_format, streamed, failure
):
    provider.script("first", failure)
    api.load_config(first=endpoint_format, second=caller_format + "2")

    response = api.post_request(caller_format, build_request(caller_format, streamed))

    assert read_answer(caller_format, response.text).text == "Hello from second."
    ((public_id, model),) = {(body["id"], body["model"]) for body in get_envelopes(response)}
    assert model == "second"
    assert "degraded_" in public_id
    assert extract_reply_id(public_id) == response.headers["x-request-id"]
    assert decode_reply_id(response.headers["x-request-id"]).model == "second"
    api.agent.feedback(public_id, good=False)


def test_template_is_named_as_the_model(api, provider, caller_format, streamed):
    provider.script("first", Fail(503))
    api.load_config({"template": "Call us."}, first=caller_format)

    response = api.post_request(caller_format, build_request(caller_format, streamed))

    validate_reply(caller_format, response.text)
    assert read_answer(caller_format, response.text).text == "Call us."
    assert {(body["model"], "degraded_" in body["id"]) for body in get_envelopes(response)} == {
        ("template", True)
    }


@for_each_endpoint
@pytest.mark.parametrize(("status", "expected_status"), [(400, 400), (429, 429), (500, 503)])
def test_error_takes_the_callers_shape(
    api, provider, caller_format, endpoint_format, streamed, status, expected_status
):
    provider.script("first", Fail(status, "The vendor's words."))
    api.load_config(first=endpoint_format)

    response = api.post_request(caller_format, build_request(caller_format, streamed))

    body = response.json()
    assert response.status_code == expected_status
    assert body["error"]["message"] == ("The vendor's words." if status == 400 else ESCAPE_MESSAGE)
    if caller_format == "messages":
        error_type = {400: "invalid_request_error", 429: "rate_limit_error", 500: "overloaded_error"}[status]
        assert (body["type"], body["error"]["type"]) == ("error", error_type)


@for_each_endpoint
@pytest.mark.parametrize("cut", ["end", "error", "drop"])
def test_reply_that_breaks_off_is_never_a_success(
    api, provider, records, caller_format, endpoint_format, streamed, cut
):
    provider.script("first", Say("One two three four", cut=cut, cut_after=2))
    api.load_config(first=endpoint_format)

    response = api.post_request(caller_format, build_request(caller_format, streamed))

    assert "error" in (parse_events(response.text) or [response.json()])[-1]
    assert not any(end in response.text for end in ("[DONE]", "message_stop", "response.completed"))
    assert records[0].outcome == "failed"


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [], "input": 7},
        {"messages": [{"role": "user"}], "input": [{"role": "user"}]},
        {"messages": [{"role": "user", "content": [{}]}], "input": [{"role": "user", "content": [{}]}]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": 7}]}], "input": [[]]},
        {"tools": "all"},
        {"temperature": "hot"},
        {"max_tokens": -1, "max_output_tokens": -1},
    ],
    ids=json.dumps,
)
def test_malformed_request_is_a_400_and_reaches_no_provider(api, provider, caller_format, streamed, fields):
    api.load_config(first=caller_format)

    response = api.post_request(caller_format, build_request(caller_format, streamed, **fields))

    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")
    assert ("type" in response.json()) == (caller_format == "messages")
    assert provider.requests == []


def test_responses_stream_with_no_output_indexes_is_translated(api, provider, caller_format, streamed):
    message = {"type": "message", "content": [{"type": "output_text", "text": "Wait."}]}
    calls = [
        {"type": "function_call", "call_id": name, "name": name, "arguments": '{"n":1}'} for name in "fg"
    ]
    events = [
        {"type": "output_item.added", "item": message | {"content": []}},
        {"type": "output_text.delta", "delta": "Wait."},
        *(
            event
            for call in calls
            for event in (
                {"type": "output_item.added", "item": call | {"arguments": ""}},
                {
                    "type": "function_call_arguments.delta",
                    "delta": call["arguments"],
                    "item_id": call["call_id"],
                },
            )
        ),
        *({"type": "output_item.done", "item": item} for item in (message, *calls)),
        {"type": "completed", "response": {"output": [message, *calls]}},
    ]
    lines = (json.dumps(event | {"type": f"response.{event['type']}"}) for event in events)
    provider.script("first", Raw("".join(f"data: {line}\n\n" for line in lines)))
    api.load_config(first="responses")

    response = api.post_request(caller_format, build_request(caller_format, streamed))

    assert read_answer(caller_format, response.text)[:2] == ("Wait.", [("f", {"n": 1}), ("g", {"n": 1})])
