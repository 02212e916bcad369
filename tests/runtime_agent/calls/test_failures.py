"""Fault handling, tested in every call style."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from runtime_agent.testing import Drop, Fail, Hang, Raw, Say
from tests.runtime_agent.call_styles import (
    ALL_STYLES,
    CHAT_REQUEST,
    EMBEDDED_STYLES,
    ESCAPE_MESSAGE,
    STREAMING_STYLES,
)
from tests.support.synchronization import wait_until

RETRY_IMMEDIATELY = {"retry-after-ms": "1"}


class FaultCase(NamedTuple):
    behaviour: object
    kind: str
    attempt_count: int  # attempts on the first model, which has one retry
    opens_breaker: bool = False
    starts_cooldown: bool = False
    forwarded_status: int | None = None  # the status returned to the caller, if there is no fallback


FAULT_CASES = {
    "connection": FaultCase(Drop(), "connection", 2, opens_breaker=True),
    "408": FaultCase(Fail(408, headers=RETRY_IMMEDIATELY), "server", 2, opens_breaker=True),
    "409": FaultCase(Fail(409, headers=RETRY_IMMEDIATELY), "server", 2, opens_breaker=True),
    "503": FaultCase(Fail(503), "server", 2, opens_breaker=True),
    "503-should-retry-false": FaultCase(
        Fail(503, headers={"x-should-retry": "false"}), "server", 1, opens_breaker=True
    ),
    "200-html": FaultCase(Raw("<html>Gateway</html>"), "unreadable", 2, opens_breaker=True),
    "200-error": FaultCase(
        Raw({"error": {"message": "upstream failed", "code": 502}}), "server", 2, opens_breaker=True
    ),
    "timeout": FaultCase(Hang(), "timeout", 1, opens_breaker=True),
    "short-throttle": FaultCase(Fail(429, headers=RETRY_IMMEDIATELY), "throttled", 2),
    "long-throttle": FaultCase(
        Fail(429, headers={"retry-after": "100"}), "throttled", 1, starts_cooldown=True
    ),
    "quota": FaultCase(Fail(429, type="insufficient_quota"), "quota", 1, opens_breaker=True),
    "billing": FaultCase(Fail(402), "quota", 1, opens_breaker=True),
    "invalid-key": FaultCase(Fail(401), "auth", 1, opens_breaker=True),
    "unknown-model": FaultCase(Fail(404, code="model_not_found"), "not_found", 1, opens_breaker=True),
    "overflow": FaultCase(Fail(400, code="context_length_exceeded"), "context_overflow", 1),
    "empty": FaultCase(Say(""), "empty", 1),
    "content-filter": FaultCase(
        Fail(400, "Not allowed.", code="content_filter"), "content_filter", 1, forwarded_status=400
    ),
    "invalid-request": FaultCase(Fail(422, "Not allowed."), "bad_request", 1),
    "unknown-4xx": FaultCase(Fail(418, "Something new."), "bad_request", 1),
    "decommissioned": FaultCase(Fail(400, code="model_decommissioned"), "not_found", 1, opens_breaker=True),
    "usage-limit": FaultCase(
        Fail(400, "You have reached your specified API usage limits."), "quota", 1, opens_breaker=True
    ),
    "410": FaultCase(Fail(410), "not_found", 1, opens_breaker=True),
    "498": FaultCase(Fail(498, headers=RETRY_IMMEDIATELY), "server", 2, opens_breaker=True),
    "prompt-too-long": FaultCase(Fail(400, "Prompt too long", code="1261"), "context_overflow", 1),
    "no-image-endpoint": FaultCase(
        Fail(404, "No endpoints found that support image input"), "bad_request", 1
    ),
    "413-over-allowance": FaultCase(
        Fail(413, "Request too large for model", code="rate_limit_exceeded"), "bad_request", 1
    ),
    "429-over-allowance": FaultCase(
        Fail(429, "Request too large: Limit 30000, Requested 50000"), "bad_request", 1
    ),
    "tool-use-failed": FaultCase(Fail(400, code="tool_use_failed"), "invalid", 1),
    "tool-use-failed-in-stream": FaultCase(
        Raw('event: error\ndata: {"error": {"code": "tool_use_failed", "status_code": 400}}\n\n'),
        "invalid",
        1,
    ),
    "wait-in-body": FaultCase(
        Raw([{"error": {"code": 429, "details": [{"retryDelay": "52s"}]}}], 429),
        "throttled",
        1,
        starts_cooldown=True,
    ),
}


@pytest.mark.parametrize("case", FAULT_CASES.values(), ids=FAULT_CASES)
def test_fault_determines_retry_fallback_and_breaker_state(caller, provider, case):
    timeout_ms = 400 if case.kind == "timeout" else 60_000
    first = {"max_retries": 1, "timeout_ms": timeout_ms, "breaker": {"consecutive_failures": 1}}
    caller.load_config(first=first, second={})
    provider.script("first", case.behaviour)

    result = caller.send_request()
    if case.forwarded_status:
        assert (result.status, result.model, result.message) == (
            case.forwarded_status,
            "first",
            "Not allowed.",
        )
        assert provider.calls == {"first": 1}
    else:
        assert (result.text, result.model) == ("Hello from second.", "second")
        assert (result.degraded_from, result.reason) == ("first", case.kind)
        assert [request.model for request in provider.requests] == ["first"] * case.attempt_count + ["second"]
        attempt_numbers = [int(request.headers["x-gearplane-attempt"]) for request in provider.requests]
        assert attempt_numbers == list(range(1, case.attempt_count + 2))

    time.sleep(0.002)  # longer than a stated wait of 1 ms
    provider.script("first", Say())
    assert caller.send_request().reason == (
        "breaker_open" if case.opens_breaker else "throttled" if case.starts_cooldown else None
    )


def test_content_filtered_reply_is_returned_unchanged(caller, provider):
    caller.load_config(first={}, second={})
    provider.script("first", Say("", finish_reason="content_filter"))
    result = caller.send_request()
    assert (result.status, result.model, result.text) == (200, "first", "")
    assert provider.calls == {"first": 1}


@pytest.mark.parametrize("caller", EMBEDDED_STYLES, indirect=True)
def test_reply_rejected_by_validate_triggers_fallback(caller, provider, records):
    caller.load_config(first={"breaker": {"consecutive_failures": 1}}, second={})
    result = caller.send_request(validate=lambda reply: "second" in reply.text)
    assert (result.text, result.reason) == ("Hello from second.", "invalid")
    assert provider.calls == {"first": 1, "second": 1}
    assert records[0].cost == pytest.approx(2 * (8 + 5) / 1000)  # both replies are billed
    assert caller.send_request().model == "first"


def test_last_model_is_retried_after_timeout_and_throttle(caller, provider):
    caller.load_config(only={"timeout_ms": 600, "max_retries": 5})
    provider.script("only", Hang(), Fail(429, headers={"retry-after": "0.05"}), Say())
    assert caller.send_request().text == "Hello from only."
    assert provider.calls["only"] >= 3


def test_failing_target_receives_at_most_five_attempts(caller, provider):
    caller.load_config(first={}, second={})
    provider.script("first", Fail(503, headers=RETRY_IMMEDIATELY))
    assert {caller.send_request().model for _ in range(50)} == {"second"}
    assert provider.calls == {"first": 5, "second": 50}


def test_long_retry_after_on_only_model_is_returned_immediately(caller, provider):
    caller.load_config(only={})
    provider.script("only", Fail(429, headers={"retry-after": "3600"}))
    result = caller.send_request()
    assert (result.status, result.retry_after, result.message) == (429, 3600, ESCAPE_MESSAGE)
    assert provider.calls == {"only": 1}
    results = [caller.send_request() for _ in range(20)]
    assert 200 < results[-1].retry_after <= 300
    assert provider.calls == {"only": 5}


OVERFLOW_RESPONSES = [
    Fail(400, "too long", code="context_length_exceeded"),
    Fail(400, "the request exceeds what is free", code=400, type="exceed_context_size_error"),
    Raw(
        {"object": "error", "message": "This model's maximum context length is 4096 tokens.", "code": 400},
        400,
    ),
    Raw('data: {"error": {"message": "The input is longer than the model\'s context length."}}\n\n'),
    Raw(
        {"type": "error", "error": {"type": "invalid_request_error", "message": "prompt is too long: 9 > 8"}},
        400,
    ),
    Raw(
        [{"error": {"code": 400, "message": "The count exceeds the maximum number of tokens allowed."}}], 400
    ),
    Fail(400, "<400> Range of input length should be [1, 4096]", code="invalid_parameter_error"),
]


def test_context_overflow_in_any_vendor_format_falls_back_to_larger_window(caller, provider):
    first = {"context_window": 4096, "breaker": {"consecutive_failures": 1}}
    caller.load_config(first=first, same={"context_window": 4096}, larger={"context_window": 8192})
    responses = [
        response for response in OVERFLOW_RESPONSES if caller.streamed or "data:" not in str(response)
    ]
    provider.script("first", *responses)
    for _ in responses:
        result = caller.send_request()
        assert (result.model, result.reason) == ("larger", "context_overflow")
    assert provider.calls == {"first": len(responses), "larger": len(responses)}

    provider.script("larger", Fail(400, "too long", code="context_length_exceeded"))
    assert (caller.send_request().status, caller.send_request().message) == (400, "too long")


def test_fallback_responds_within_deadline(caller, provider):
    caller.load_config(first={"breaker": {"consecutive_failures": 1}}, second={})
    provider.script("first", Hang(), Say())
    result = caller.send_request(deadline_ms=2000)
    assert (result.model, result.reason) == ("second", "deadline")
    wait_until(lambda: provider.requests[0].hung_up)
    assert caller.send_request().model == "first"


def test_deadline_cancels_last_model(caller, provider):
    caller.load_config(only={"breaker": {"consecutive_failures": 1}})
    provider.script("only", Hang(), Say())
    assert caller.send_request(deadline_ms=400).status == 503
    wait_until(lambda: provider.requests[0].hung_up)
    assert caller.send_request().status == 200


MALFORMED_REQUESTS = [
    {},
    {"messages": []},
    {"messages": "hello"},
    {"messages": ["hello"]},
    {"messages": [{"content": "hello"}]},
    {"messages": [{"role": "user"}]},
    {"messages": [{"role": "user", "content": 7}]},
    {"messages": [{"role": "user", "content": [{"type": "text", "text": 7}]}]},
    CHAT_REQUEST | {"temperature": "hot"},
    CHAT_REQUEST | {"max_tokens": -1},
    CHAT_REQUEST | {"tools": {"type": "function"}},
]


def test_malformed_request_is_not_sent_to_provider(caller, provider):
    caller.load_config(first={})
    assert [caller.send_request(request).status for request in MALFORMED_REQUESTS] == [400] * len(
        MALFORMED_REQUESTS
    )
    assert "$.temperature" in caller.send_request(CHAT_REQUEST | {"temperature": "hot"}).message
    assert not provider.calls


def test_provider_receives_request_without_routing_metadata(caller, provider):
    caller.load_config(first={"model": "vendor-name"})
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
    request = {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "这是什么？"}, image], "name": "al"}
        ],
        "tools": [{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "x", "schema": {}, "strict": True},
        },
        "unknown_field": {"deep": [1, 2.5, None, 2**63]},
    }
    caller.send_request(
        request, intent="faq", key="user-7", labels={"plan": "pro"}, gear="fast", deadline_ms=50_000
    )
    (received,) = provider.requests
    stream_fields = {"stream": True, "stream_options": {"include_usage": True}} if caller.streamed else {}
    assert received.body == request | {"model": "vendor-name"} | stream_fields
    standard_headers = {"host", "accept", "user-agent", "content-type", "content-length"}
    assert received.headers.keys() == standard_headers | {"x-gearplane-attempt"}


@pytest.mark.parametrize("cut", ["error", "drop", "end", "hang"])
@pytest.mark.parametrize("caller", STREAMING_STYLES, indirect=True)
def test_stream_falls_back_before_first_output_and_fails_after_it(caller, provider, cut):
    caller.load_config(first={"max_retries": 0, "timeout_ms": 700 if cut == "hang" else 60_000}, second={})
    provider.script("first", Say(cut=cut), Say("One two three", cut=cut, cut_after=2))
    result = caller.send_request()
    assert (result.text, result.model) == ("Hello from second.", "second")
    assert [chunk["model"] for chunk in result.chunks if "role" in chunk["choices"][0]["delta"]] == ["second"]

    result = caller.send_request()
    assert (result.status, result.text) == ("broken", "One two")
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in result.chunks)
    assert provider.calls == {"first": 2, "second": 1}


@pytest.mark.parametrize(
    ("caller", "after_output"),
    [(style, False) for style in ALL_STYLES] + [(style, True) for style in STREAMING_STYLES],
    indirect=["caller"],
)
def test_client_disconnect_closes_upstream_and_records_spend(caller, provider, after_output):
    caller.load_config(
        {"budget": {"per_day": 100}}, first={"breaker": {"consecutive_failures": 1}}, second={}
    )
    provider.script(
        "first", Say("Eighteen-letter-word more", cut="hang", cut_after=1) if after_output else Hang()
    )
    caller.cancel_call(after_output)
    wait_until(lambda: provider.requests[0].hung_up)
    assert wait_until(caller.get_spend) == pytest.approx((8 + 5 * after_output) / 1000)
    assert provider.calls == {"first": 1}
    provider.script("first", Say())
    assert caller.send_request().model == "first"


def test_cost_is_identical_in_all_call_styles(caller, provider):
    prices = {"input_cost_per_k": 2, "cached_input_cost_per_k": 0.5, "output_cost_per_k": 10}
    caller.load_config({"budget": {"per_day": 100}}, first=prices)
    provider.script("first", Say(input_tokens=1000, cached_tokens=400, output_tokens=50))
    assert not any("usage" in chunk or not chunk["choices"] for chunk in caller.send_request().chunks)
    assert caller.get_spend() == pytest.approx(0.6 * 2 + 0.4 * 0.5 + 0.05 * 10)


def test_concurrent_calls_do_not_exceed_budget(caller, provider):
    caller.load_config({"budget": {"per_day": 1.5, "downshift_at": 1}}, paid={}, free={"cost_per_k": 0})
    provider.script("paid", Say(output_tokens=1000, delay_s=0.2))
    with ThreadPoolExecutor(20) as pool:
        results = list(pool.map(lambda _: caller.send_request(), range(20)))
    assert provider.calls == {"paid": 1, "free": 19}
    assert {result.reason for result in results} == {None, "budget"}


def test_fallback_is_subject_to_budget(caller, provider):
    caller.load_config({"budget": {"per_day": 2}}, free={"cost_per_k": 0, "max_retries": 0}, paid={})
    provider.script("free", Fail(503))
    provider.script("paid", Say(output_tokens=2000))
    assert [caller.send_request().status for _ in range(2)] == [200, 503]
    assert provider.calls == {"free": 2, "paid": 1}


def test_template_is_served_when_chain_is_exhausted(caller, provider):
    caller.load_config({"template": "We are busy."}, only={"max_retries": 0})
    provider.script("only", Fail(503))
    result = caller.send_request()
    assert (result.text, result.model, result.degraded_from) == ("We are busy.", "template", "only")
    for constraint in ({"tool_choice": "required"}, {"response_format": {"type": "json_object"}}):
        assert caller.send_request(CHAT_REQUEST | constraint).message == ESCAPE_MESSAGE
    assert caller.send_request(irreversible=True).status == 503
