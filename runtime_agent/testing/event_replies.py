"""Builds the Responses and Messages replies for a `Say` behaviour."""

import json
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from runtime_agent.formats import neutral
from runtime_agent.formats.base import Request, Usage
from runtime_agent.formats.responses.request import TRANSLATED_ID_MARK
from runtime_agent.formats.tokens import estimate_input_tokens
from runtime_agent.formats.translation import FORMATS, TRANSLATORS
from runtime_agent.testing import replies
from runtime_agent.testing.behaviours import Say

_STOP_REASONS: dict[str, neutral.StopReason] = {
    "length": "length",
    "tool_calls": "tool_calls",
    "content_filter": "content_filter",
}


def parse_request(format_name: str, body: dict[str, Any]) -> Request:
    """Parse a request, and estimate its input. Raises `RequestRefused` if it is malformed."""
    request = FORMATS[format_name].parse_request(body, bool(body.get("stream")))
    request.input_tokens = estimate_input_tokens(request.get_routing_view())
    return request


def build_events(behaviour: Say, request: Request) -> list[dict[str, Any]]:
    """Return the events of a streamed reply, stopping early if `behaviour.cut` is set."""
    writer, body = TRANSLATORS[request.format.name].create_writer(request), dict(request.body)
    events = [json.dumps(event) for event in writer.write_start(body["model"])]
    for reply_event in _iter_reply_events(behaviour, body):
        events += map(json.dumps, writer.write_event(reply_event))
    if not behaviour.cut:
        usage = replies.compute_usage(behaviour, body, request.input_tokens) if behaviour.usage else Usage()
        stop_reason = _STOP_REASONS.get(replies.get_finish_reason(behaviour), "stop")
        events += map(json.dumps, writer.write_end(stop_reason, usage))
    # These replies are a provider's own, and stored by default.
    decoded = [json.loads(event.replace(TRANSLATED_ID_MARK, "_")) for event in events]
    for response in filter(None, (event.get("response") for event in decoded)):
        response["store"] = body.get("store") is not False
    return decoded


def assemble_reply(events: list[dict[str, Any]], request: Request) -> dict[str, Any]:
    """Return the body of a reply that is not streamed."""
    parser = request.format.create_stream_parser(request, as_json=False)
    parser.feed_chunks(events)
    return parser.build_reply().body


def _iter_reply_events(behaviour: Say, body: dict[str, Any]) -> Iterator[neutral.ReplyEvent]:
    if behaviour.reasoning is not None:
        yield neutral.ReasoningDelta(behaviour.reasoning)
        yield neutral.SignatureDelta(f"signature-of-{body['model']}")
    yield from map(neutral.TextDelta, replies.list_words(behaviour, body))
    for name, arguments in () if behaviour.cut else behaviour.tool_calls:
        yield neutral.ToolCallStart(f"call_{uuid4().hex}", name)
        text = json.dumps(arguments)
        yield from map(neutral.ArgumentsDelta, filter(None, (text[:4], text[4:])))
