import asyncio
import gc
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from werkzeug import Response

from runtime_agent import StreamBroken, Unavailable
from runtime_agent.testing import Raw, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, STREAMING_STYLES, build_chain_config
from tests.support.synchronization import wait_until
from tests.support.wsgi import serve_wsgi_app

FIELD_NAMES = ["index", "id", "function", "name", "arguments", "text", "code", "message", "prompt_tokens"]
TWO_MODEL_CONFIG = build_chain_config(first={"max_retries": 0}, second={})


def build_event_stream(*choices):
    return Raw("".join(f"data: {json.dumps({'choices': parts})}\n\n" for parts in choices))


def test_finish_reason_completes_stream_without_done_or_usage(agent_factory, provider, records):
    azure_choices = [
        [],
        [{"index": 0}],
        [{"delta": {"content": "你好"}}],
        [{"delta": {}, "finish_reason": "length"}],
    ]
    provider.script("first", build_event_stream(*azure_choices))
    with agent_factory(TWO_MODEL_CONFIG).stream(CHAT_REQUEST) as stream:
        assert list(stream.text()) == ["你好"]
    assert (stream.model, stream.cost, records[0].usage_estimated) == ("first", (8 + 3) / 1000, True)
    assert records[0].id == stream.id
    assert records[0].first_output_ms <= records[0].latency_ms


@pytest.mark.parametrize("caller", STREAMING_STYLES, indirect=True)
@pytest.mark.parametrize("json_options", [{"separators": (",", ":")}, {}, {"indent": 1}])
def test_chunks_are_preserved_regardless_of_json_formatting(caller, provider, json_options):
    content_with_sse_syntax = 'It said ,"usage":null\n\ndata: [DONE]'
    chunks = [
        {
            "choices": [{"delta": {"content": content_with_sse_syntax}, "logprobs": {"content": [-0.25]}}],
            "vendor": ["é"],
        },
        {"choices": [{"delta": [], "finish_reason": "stop"}]},
    ]
    usage = {"choices": {}, "usage": {"prompt_tokens": 700, "completion_tokens": 300}}
    texts = [
        json.dumps(chunk, **json_options) for chunk in [*(chunk | {"usage": None} for chunk in chunks), usage]
    ]
    provider.script(
        "first", Raw("".join("data: " + text.replace("\n", "\ndata: ") + "\n\n" for text in texts))
    )
    caller.load_config({"budget": {"per_day": 100}}, first={})
    received = caller.send_request().chunks
    for name in ("gearplane", "id"):  # the gateway's own
        received[0].pop(name, None)
    assert received == chunks
    assert caller.get_spend() == pytest.approx(1)


@pytest.mark.parametrize("is_relayed", [False, True])
def test_invalid_utf8_in_any_chunk_field_triggers_fallback(agent_factory, provider, is_relayed):
    chunk = b'{"choices":[{"delta":{"content":"a"},"finish_reason":"stop","logprobs":{"token":"\xe4"}}]}'
    with serve_wsgi_app(Response(b"data: %b\n\n" % chunk)) as url:
        providers = {"corrupt": {"base_url": url}, "cloud": provider.binding}
        agent = agent_factory(
            build_chain_config(first={"provider": "corrupt", "max_retries": 0}, second={}),
            providers=providers,
        )
        if is_relayed:
            request = CHAT_REQUEST | {"stream": True}
            headers = (
                agent.create_http_client().post("http://agent/v1/chat/completions", json=request).headers
            )
            result = headers["x-gearplane-model"], headers["x-gearplane-fallback-reason"]
        else:
            with agent.stream(CHAT_REQUEST) as stream:
                result = stream.model, stream.fallback_reason
    assert result == ("second", "unreadable")


def test_stream_fails_unless_every_choice_finishes(agent_factory, provider):
    first_choice, second_choice = ({"index": index, "delta": {"content": "a"}} for index in range(2))
    provider.script(
        "first",
        build_event_stream([first_choice], [second_choice], [first_choice | {"finish_reason": "stop"}]),
    )
    with pytest.raises(StreamBroken):
        list(agent_factory(TWO_MODEL_CONFIG).stream(CHAT_REQUEST | {"n": 2}))


def test_streamed_tool_calls_without_text_are_assembled(agent_factory, provider):
    provider.script("first", Say(tool_calls=[("find", {"what": "keys"}), ("wait", {})]))
    agent = agent_factory(TWO_MODEL_CONFIG)
    stream = agent.stream(CHAT_REQUEST)
    list(stream)
    streamed, whole = stream.reply.body["choices"], agent.complete(CHAT_REQUEST).body["choices"]
    call_ids = {call.pop("id") for (choice,) in (streamed, whole) for call in choice["message"]["tool_calls"]}
    assert (streamed, len(call_ids)) == (whole, 4)
    assert provider.calls == {"first": 2}


def test_timeout_applies_between_chunks_and_excludes_consumer_time(agent_factory, provider, clock):
    provider.script("first", Say("a b c d", gap_s=0.01))
    stream = agent_factory(build_chain_config(first={"timeout_ms": 20_000})).stream(CHAT_REQUEST)
    assert "".join(clock.advance(30) or delta for delta in stream.text()) == "a b c d"


def test_deadline_interrupts_running_stream(agent_factory, provider, clock, records):
    provider.script("first", Say("a b c", cut="hang", cut_after=2))
    stream = agent_factory(TWO_MODEL_CONFIG).stream(CHAT_REQUEST, deadline_ms=60_000)
    clock.advance(61)
    with pytest.raises(StreamBroken):
        list(stream)
    assert (records[0].outcome, records[0].model, records[0].attempts[0].fault) == (
        "failed",
        "first",
        "deadline",
    )


def test_close_after_finish_reason_records_success_with_reported_usage(agent_factory, provider, records):
    provider.script("first", Say(output_tokens=700, gap_s=0.02))
    with agent_factory(TWO_MODEL_CONFIG).stream(CHAT_REQUEST) as stream:
        next(chunk for chunk in stream if chunk["choices"][0]["finish_reason"])
    assert (records[0].ok, records[0].output_tokens) == (True, 700)


def test_unreferenced_stream_is_cancelled(agent_factory, provider, records):
    provider.script("first", Say("a b", cut="hang", cut_after=1))
    agent = agent_factory(TWO_MODEL_CONFIG)

    async def read_first_chunk():
        async for _ in agent.astream(CHAT_REQUEST):
            break
        gc.collect()
        await asyncio.to_thread(wait_until, lambda: len(records) == 2)

    for _ in agent.stream(CHAT_REQUEST):
        break
    asyncio.run(read_first_chunk())
    assert [record.outcome for record in records] == ["cancelled"] * 2
    wait_until(lambda: all(request.hung_up for request in provider.requests))


def test_stream_buffered_for_validate_gets_half_of_deadline(agent_factory, provider):
    provider.script("first", Say("a b", cut="hang", cut_after=1))
    stream = agent_factory(TWO_MODEL_CONFIG).stream(CHAT_REQUEST, deadline_ms=2000, validate=bool)
    assert (stream.fallback_reason, "".join(stream.text())) == ("deadline", "Hello from second.")


@pytest.mark.parametrize("word_count", [0, 1])
def test_stream_can_be_closed_by_another_task(agent_factory, provider, records, word_count):
    provider.script("first", Say("a b", cut="hang", cut_after=word_count))
    stream, deltas = agent_factory(TWO_MODEL_CONFIG).astream(CHAT_REQUEST), []

    async def read_stream():
        async for delta in stream.text():
            deltas.append(delta)

    async def close_while_reading():
        reader_task = asyncio.create_task(read_stream())
        await asyncio.to_thread(wait_until, lambda: provider.requests and len(deltas) == word_count)
        await stream.aclose()
        await reader_task

    asyncio.run(close_while_reading())
    assert [record.outcome for record in records] == ["cancelled"]
    assert provider.calls == {"first": 1}


ARBITRARY_VALUES = st.recursive(
    st.sampled_from([None, True, -1, 2.5, 10**30, "", "x", "stop", "error"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELD_NAMES), inner, max_size=3)
    ),
    max_leaves=6,
)
ARBITRARY_MESSAGES = st.dictionaries(
    st.sampled_from(["content", "tool_calls", "function_call", "refusal"]), ARBITRARY_VALUES
)
ARBITRARY_CHOICES = st.fixed_dictionaries(
    {},
    optional={
        "index": ARBITRARY_VALUES,
        "finish_reason": ARBITRARY_VALUES,
        "delta": ARBITRARY_MESSAGES,
        "message": ARBITRARY_MESSAGES,
    },
)
ARBITRARY_BODIES = st.fixed_dictionaries(
    {"choices": st.lists(ARBITRARY_CHOICES, max_size=2) | ARBITRARY_VALUES},
    optional={"usage": ARBITRARY_VALUES, "error": ARBITRARY_VALUES},
)


def test_arbitrary_reply_raises_only_unavailable(agent_factory):
    model_settings = {"max_retries": 0, "breaker": {"consecutive_failures": 9999, "window_failures": 9999}}
    replies = []
    agent = agent_factory(
        build_chain_config(only=model_settings), providers={"cloud": lambda request: replies[-1]}
    )

    @settings(max_examples=150)
    @given(st.lists(ARBITRARY_BODIES, max_size=3) | ARBITRARY_BODIES)
    def check_reply(reply):
        replies.append(reply)
        with suppress(Unavailable):
            assert isinstance(agent.complete(CHAT_REQUEST).text, str)
        with suppress(Unavailable):
            assert all(isinstance(delta, str) for delta in agent.stream(CHAT_REQUEST).text())

    check_reply()
