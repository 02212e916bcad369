"""Properties of the stream parsers and the translators."""

import itertools
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from runtime_agent.errors import RequestRefused, UnsupportedError
from runtime_agent.formats.base import BodyOptions, RequestSettings
from runtime_agent.formats.translation import FORMATS, TranslatingAdapter
from runtime_agent.routing import extract_features
from runtime_agent.testing import Say, event_replies, replies
from tests.runtime_agent.api_formats import FORMAT_NAMES, Tokens, build_request, read_answer
from tests.runtime_agent.relay.test_requests import CONVERSATIONS

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
formats = st.sampled_from(FORMAT_NAMES)
texts = st.text(st.sampled_from('ab \n\r"\\é中😀:{') | st.characters(codec="utf-8"), max_size=20)
counts = st.integers(0, 5000)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-9, 9)
    | st.sampled_from(["", "text", "user", "function", "image"]),
    lambda children: (
        st.lists(children, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "id", "text"]), children, max_size=2)
    ),
    max_leaves=4,
)
SETTINGS = RequestSettings("model", {"reasoning_effort": "low"}, None, "Be careful.", True, "vendor")


@st.composite
def draw_behaviour(draw):
    cached, written = draw(counts), draw(counts)
    calls = st.tuples(st.sampled_from(["f", "g"]), st.dictionaries(texts, texts | counts, max_size=3))
    return Say(
        "A" + draw(texts),
        reasoning=draw(st.none() | texts.filter(bool)),
        tool_calls=draw(st.lists(calls, max_size=3)),
        input_tokens=1 + cached + written + draw(counts),
        cached_tokens=cached,
        cache_write_tokens=written,
        output_tokens=draw(counts),
    )


def parse_request(format_name):
    return FORMATS[format_name].parse_request(build_request(format_name, streamed=True), True)


def encode_stream(format_name, behaviour):
    request = parse_request(format_name)
    if format_name == "chat":
        events = replies.build_chunks(behaviour, request.body)
    else:
        events = event_replies.build_events(behaviour, request)
    api_format = FORMATS[format_name]
    return (
        api_format.encode_events([json.dumps(event, ensure_ascii=False).encode() for event in events])
        + api_format.end_marker
    )


def create_parser(caller_format, endpoint_format):
    request = parse_request(caller_format)
    adapter = (
        request.format
        if caller_format == endpoint_format
        else TranslatingAdapter(request, endpoint_format, "vendor")
    )
    return adapter.create_stream_parser(request, as_json=True)


def relay_stream(caller_format, endpoint_format, pieces):
    """Return the caller's stream, and the assembled body."""
    parser = create_parser(caller_format, endpoint_format)
    chunks = [chunk for piece in filter(None, pieces) for chunk in parser.feed(piece)] + parser.flush()
    assert (parser.fault, parser.is_complete) == (None, True)
    api_format = FORMATS[caller_format]
    return api_format.encode_events(chunks) + api_format.end_marker, json.dumps(parser.build_reply().body)


def get_expected_answer(behaviour):
    tokens = (
        behaviour.input_tokens,
        behaviour.cached_tokens,
        behaviour.cache_write_tokens,
        behaviour.output_tokens,
    )
    return behaviour.text, behaviour.tool_calls, Tokens(*tokens)


@seeded
@given(formats, formats, draw_behaviour(), st.sampled_from([b"\n", b"\r\n"]), st.data())
def test_stream_split_at_any_bytes_gives_the_same_reply(
    caller_format, endpoint_format, behaviour, newline, data
):
    content = encode_stream(endpoint_format, behaviour).replace(b"\n", newline)
    offsets = st.lists(st.integers(0, len(content)), max_size=8).map(sorted) | st.just(range(len(content)))
    pieces = [content[start:end] for start, end in itertools.pairwise([0, *data.draw(offsets), len(content)])]

    stream, body = relay_stream(caller_format, endpoint_format, pieces)

    assert read_answer(caller_format, stream.decode()) == get_expected_answer(behaviour)
    assert read_answer(caller_format, body) == get_expected_answer(behaviour)


@seeded
@given(formats, formats, draw_behaviour(), st.data())
def test_stream_that_ends_at_any_byte_is_incomplete_or_has_all_output(
    caller_format, endpoint_format, behaviour, data
):
    content, parser = encode_stream(endpoint_format, behaviour), create_parser(caller_format, endpoint_format)
    parser.feed(content[: data.draw(st.integers(1, len(content)))])
    parser.feed(b"")
    if parser.is_complete:
        parser.flush()
        assert (
            read_answer(caller_format, json.dumps(parser.build_reply().body))[:2]
            == get_expected_answer(behaviour)[:2]
        )


@seeded
@given(st.permutations(FORMAT_NAMES), draw_behaviour())
def test_round_trip_keeps_text_tool_calls_and_usage(format_names, behaviour):
    stream = encode_stream(format_names[0], behaviour)
    for endpoint_format, caller_format in itertools.pairwise([*format_names, format_names[0]]):
        stream, _ = relay_stream(caller_format, endpoint_format, [stream])
    assert read_answer(format_names[0], stream.decode()) == get_expected_answer(behaviour)


def list_locations(value):
    """Return each container in `value`, with each of its keys."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [location for key in keys for location in [(value, key), *list_locations(value[key])]]


@settings(seeded, max_examples=1500)
@given(formats, formats, json_values, st.data())
def test_any_changed_request_is_refused_skipped_or_encoded(caller_format, endpoint_format, value, data):
    body = json.loads(json.dumps(CONVERSATIONS[caller_format]))
    locations = list_locations(body)
    container, key = locations[data.draw(st.integers(0, len(locations) - 1))]
    container[key] = value
    try:
        request = FORMATS[caller_format].parse_request(body, False)
        extract_features({}, request.get_routing_view())
        adapter = (
            request.format
            if caller_format == endpoint_format
            else TranslatingAdapter(request, endpoint_format, "vendor")
        )
    except RequestRefused, UnsupportedError:
        return
    assert adapter.build_body(request, SETTINGS, BodyOptions(100, is_degraded=True))["model"] == "model"
