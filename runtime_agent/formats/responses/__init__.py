"""OpenAI's Responses API."""

from collections.abc import Mapping
from typing import Any

from runtime_agent.formats.base import ParsedReply, Request
from runtime_agent.formats.named_events import encode_named_events
from runtime_agent.formats.openai_body import decode_success_body
from runtime_agent.formats.parser import BaseConversationFormat
from runtime_agent.formats.responses import request as responses_request
from runtime_agent.formats.responses.reply import build_template_reply, parse_response
from runtime_agent.formats.responses.stream import ResponsesStreamParser


class ResponsesFormat(BaseConversationFormat):
    """The `Format` of `/responses`."""

    name = "responses"
    path = "/responses"
    id_prefix = "resp_"
    keep_alive = b": keep-alive\n\n"
    end_marker = b""
    verbatim_fields: tuple[str, ...] = ()
    forwarded_header_prefix: tuple[str, ...] = ("openai-beta",)
    build_body = staticmethod(responses_request.build_responses_body)
    get_headers = staticmethod(responses_request.get_headers)
    build_template_reply = staticmethod(build_template_reply)
    encode_events = staticmethod(encode_named_events)

    def parse_request(self, body: Mapping[str, Any], streamed: bool) -> Request:
        """Validate a caller's request. Raises `RequestRefused` if it is malformed."""
        return responses_request.parse_responses_request(self, body, streamed)

    def parse_body(self, request: Request, content: bytes) -> ParsedReply:
        """Parse a response."""
        return parse_response(request, decode_success_body(content))

    def build_error_event(self, status: int, body: dict[str, Any], event_count: int) -> dict[str, Any]:
        """Return an `error` event. The API's is flat, and the SDK raises only on a nested `error`."""
        fields = {name: body["error"].get(name) for name in ("code", "message", "param")}
        return body | fields | {"type": "error", "sequence_number": event_count}

    def create_stream_parser(self, request: Request, as_json: bool) -> ResponsesStreamParser:
        """Return a parser of response events."""
        return ResponsesStreamParser(request, as_json)


RESPONSES = ResponsesFormat()
