"""Vendors' replies give the right output, tokens and fault, in every call style."""

import gzip
import json

import pytest
from werkzeug import Response

from benchmarks.recorded_traffic import check_exchanges, extract_output
from runtime_agent import Unavailable
from runtime_agent.testing import Raw, Say
from runtime_agent.transport import curl_handle
from tests.runtime_agent.call_styles import (
    CHAT_REQUEST,
    EMBEDDED_STYLES,
    STREAMING_STYLES,
    EmbeddedCaller,
    build_chain_config,
)
from tests.support.wsgi import serve_wsgi_app

NO_RETRIES = {"max_retries": 0}
PRICES = {"input_cost_per_k": 0.002, "cached_input_cost_per_k": 0.0002, "output_cost_per_k": 0.01}
BUDGET = {"budget": {"per_day": 1000}}
USAGE = {"choices": [], "usage": {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}}
STOP = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}


def build_chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def encode_events(*events):
    return "".join(
        event + "\n\n" if isinstance(event, str) else f"data: {json.dumps(event)}\n\n" for event in events
    )


def build_completion(usage, finish_reason="stop"):
    message = {"role": "assistant", "content": "Hi"}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}], "usage": usage}


def build_tool_call(call_id, arguments, **fields):
    return {"id": call_id, "type": "function", "function": {"name": "find", "arguments": arguments}, **fields}


@pytest.mark.parametrize("finish_reason", ["insufficient_system_resource", "network_error", "abort", "error"])
def test_failure_finish_reason_is_not_a_success(caller, provider, finish_reason):
    caller.load_config(first=NO_RETRIES, second={})
    provider.script("first", Say("Half a", finish_reason=finish_reason))
    result = caller.send_request()
    # A stream moves on only if the failure arrives together with its first output.
    assert result.model == "second" or (caller.streamed and result.status == "broken")


def test_error_event_after_the_finish_reason_is_not_a_success(caller, provider):
    caller.load_config(first=NO_RETRIES, second={})
    error = {"error": {"code": 400, "message": "Token limit reached"}}
    provider.script(
        "first", Raw(encode_events(build_chunk("length", content="Half a"), error, "data: [DONE]"))
    )
    assert caller.send_request().model == "second"


@pytest.mark.parametrize(
    ("tail", "is_complete"), [((USAGE, "data: [DONE]"), True), ((USAGE,), False), (("data: [DONE]",), False)]
)
def test_usage_and_end_marker_complete_a_stream_with_no_finish_reason(caller, provider, tail, is_complete):
    caller.load_config(only=NO_RETRIES)
    provider.script("only", Raw(encode_events(build_chunk(content="4"), *tail)))
    result = caller.send_request()
    assert (result.status == 200, result.text == "4" or not is_complete) == (is_complete, True)


@pytest.mark.parametrize(
    "ping",
    [
        "event: ping\ndata: ping",
        'event: ping\ndata: {"type": "ping"}',
        "data: ping",
        'data: {"type": "ping"}',
    ],
)
def test_ping_events_are_ignored(caller, provider, ping):
    caller.load_config(only=NO_RETRIES)
    provider.script(
        "only", Raw(encode_events(ping, build_chunk(content="a"), ping, build_chunk(content="b"), STOP))
    )
    result = caller.send_request()
    assert result.text == "ab"
    assert len(result.chunks) == (3 if caller.streamed else 0)


@pytest.mark.parametrize("caller", STREAMING_STYLES, indirect=True)
@pytest.mark.parametrize(("ids", "index"), [("AB", {"index": 0}), ("AB", {}), (("", ""), {"index": 0})])
def test_parallel_tool_calls_with_one_index_stay_apart(caller, provider, ids, index):
    arguments = ['{"sku":"A"}', '{"sku":"B"}']
    calls = [build_tool_call(call_id, text, **index) for call_id, text in zip(ids, arguments, strict=True)]
    caller.load_config(only={})
    provider.script("only", Raw(encode_events(*(build_chunk(tool_calls=[call]) for call in calls), STOP)))
    assert extract_output(caller.send_request().chunks).tool_calls == tuple(
        ("find", text) for text in arguments
    )


def test_stream_reply_has_everything_that_the_stream_carried(agent_factory, provider):
    def build_detail(**fields):
        return {"reasoning_details": [{"type": "reasoning.text", "index": 0, "format": "v1", **fields}]}

    def build_thinking(text):
        return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}

    citation, encrypted = (
        {"type": "url_citation", "url_citation": {"title": "T"}},
        {"type": "reasoning.encrypted", "data": "x"},
    )
    signature = {"extra_content": {"google": {"thought_signature": "sig"}}}
    events = [
        build_chunk(role="assistant", **build_thinking("Let ")) | {"id": "c1", "system_fingerprint": "fp"},
        build_chunk(**build_thinking("me")),
        build_chunk(channel="analysis", **build_detail(text="We ")),
        build_chunk(channel="analysis", **build_detail(text="need", signature="s")),
        build_chunk(reasoning_details=[encrypted], annotations=[citation]),
        build_chunk(annotations=[citation], vendor_note="new "),
        {
            "choices": [
                {
                    "delta": {"content": "Hi", "vendor_note": "field"},
                    "logprobs": {"content": [{"token": "Hi"}]},
                }
            ]
        },
        build_chunk(tool_calls=[build_tool_call("A", "{", index=0, **signature)]),
        build_chunk(tool_calls=[{"index": 0, "function": {"arguments": "}"}}]),
        {"choices": [{"delta": {}, "finish_reason": "tool_calls", "stop_reason": 7}], "citations": ["url"]},
        USAGE,
    ]
    provider.script("only", Raw(encode_events(*events)))
    with agent_factory(build_chain_config(only={})).stream(CHAT_REQUEST) as stream:
        assert list(stream.text()) == ["Hi"]
    message = {
        "role": "assistant",
        "content": [*build_thinking("Let me")["content"], {"type": "text", "text": "Hi"}],
        "channel": "analysis",
        "reasoning_details": [*build_detail(text="We need", signature="s")["reasoning_details"], encrypted],
        "annotations": [citation, citation],
        "vendor_note": "new field",
        "refusal": None,
        "tool_calls": [build_tool_call("A", "{}", **signature)],
    }
    choice = {
        "index": 0,
        "finish_reason": "tool_calls",
        "stop_reason": 7,
        "logprobs": {"content": [{"token": "Hi"}]},
    }
    envelope = {"id": "c1", "object": "chat.completion", "system_fingerprint": "fp", "citations": ["url"]}
    assert stream.reply.body == envelope | {
        "choices": [choice | {"message": message}],
        "usage": USAGE["usage"],
    }


def test_thinking_in_a_content_list_is_output(agent_factory):
    thinking = build_chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}])
    yielded = []

    def stream_chunks(request):
        for chunk in (thinking, build_chunk("stop", content="Hi")):
            yielded.append(chunk)
            yield chunk

    with agent_factory(build_chain_config(only={}), providers={"cloud": stream_chunks}).stream(CHAT_REQUEST):
        assert yielded == [thinking]


def test_null_text_in_a_content_part_is_passed_on(caller, provider):
    caller.load_config(only={})
    part = {"type": "image_url", "text": None, "image_url": {"url": "data:,"}}
    assert caller.send_request({"messages": [{"role": "user", "content": [part]}]}).status == 200
    assert provider.requests[0].body["messages"][0]["content"] == [part]


@pytest.mark.parametrize("style", EMBEDDED_STYLES)
def test_unrequested_gzip_is_read_within_the_size_limit(agent_factory, style, monkeypatch):
    monkeypatch.setattr(curl_handle, "MAX_REPLY_BYTES", 100_000)
    for padding, status in ((0, 200), (5_000_000, 503)):
        content = gzip.compress(json.dumps(build_completion(None)).encode() + b" " * padding)
        with serve_wsgi_app(Response(content, headers={"content-encoding": "gzip"})) as url:
            caller = EmbeddedCaller(
                style, lambda data: agent_factory(data, providers={"cloud": {"base_url": url}}), None
            )
            caller.load_config(only=NO_RETRIES)
            assert caller.send_request().status == status


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 1010}, 0.0093),
        (
            {
                "prompt_tokens": 100,
                "completion_tokens": 910,
                "total_tokens": 1010,
                "completion_tokens_details": {"reasoning_tokens": 900},
            },
            0.0093,
        ),
        ({"prompt_tokens": 10_000, "completion_tokens": 10, "cached_tokens": 9000}, 0.0039),
        ({"prompt_tokens": 10_000, "completion_tokens": 10, "num_cached_tokens": 9000}, 0.0039),
        (
            {
                "prompt_tokens": 1000,
                "completion_tokens": 10,
                "total_tokens": 10_010,
                "cache_read_input_tokens": 9000,
            },
            0.0039,
        ),
        (
            {
                "prompt_tokens": 10_000,
                "completion_tokens": 10,
                "prompt_tokens_details": {"cache_write_tokens": 8000},
            },
            0.0241,
        ),
        ({"prompt_tokens": 300_000, "completion_tokens": 1000, "cached_tokens": 100_000}, 0.42 * 2 + 0.015),
        ({"prompt_tokens": 8, "completion_tokens": 4_000_000_000}, 0.000026),
    ],
    ids=[
        "thinking-in-total",
        "thinking-in-completion",
        "cached",
        "num-cached",
        "cache-beside",
        "cache-write",
        "long-prompt",
        "implausible",
    ],
)
def test_usage_is_priced(caller, provider, usage, cost):
    long_prompt = {"above_tokens": 200_000, "input_factor": 2, "output_factor": 1.5}
    caller.load_config(BUDGET, only=PRICES | {"cache_write_cost_per_k": 0.0025, "long_prompt": long_prompt})
    provider.script("only", Raw(build_completion(usage)))
    assert caller.send_request().text == "Hi"
    assert caller.get_spend() == pytest.approx(cost)


def test_timed_out_attempts_are_charged_for_their_input(agent_factory, provider, records):
    provider.script("only", Say(delay_s=60))
    agent = agent_factory(build_chain_config(only=PRICES | {"timeout_ms": 50, "max_retries": 1}))
    with pytest.raises(Unavailable):
        agent.complete(CHAT_REQUEST, est_input_tokens=100_000)
    assert [attempt.cost for attempt in records[0].attempts] == [0.2, 0.2]


def test_recorded_traffic_check_accepts_right_results_and_reports_a_wrong_one(tmp_path):
    def build_row(body, status=200):
        return {"request": CHAT_REQUEST, "status": status, "headers": {}, "body": body}

    rows = [
        build_row(
            json.dumps(
                build_completion({"prompt_tokens": 35, "completion_tokens": 6, "total_tokens": 109}, "")
            )
        ),
        build_row(
            " " + encode_events(build_chunk(role="assistant"), build_chunk("stop", content="Hi"), USAGE)
        ),
        build_row(json.dumps({"error": {"message": "No such model."}}), 404),
        # The check expects an answer here, but the reply is cut short.
        build_row(encode_events(build_chunk(content="Half"))),
    ]
    problems = [row for row, _, problem in check_exchanges(rows, tmp_path) if problem]
    assert problems == [rows[-1]] * 6
