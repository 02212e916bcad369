"""Anthropic's Messages API."""

from collections.abc import Mapping
from typing import Any

from runtime_agent.formats.base import ParsedReply, Request
from runtime_agent.formats.messages import request as messages_request
from runtime_agent.formats.messages.reply import (
    build_error_body,
    build_template_reply,
    parse_message,
)
from runtime_agent.formats.messages.stream import MessagesStreamParser
from runtime_agent.formats.named_events import encode_named_events
from runtime_agent.formats.openai_body import decode_success_body
from runtime_agent.formats.parser import BaseConversationFormat


class MessagesFormat(BaseConversationFormat):
    """The `Format` of `/messages`."""

    name = "messages"
    path = "/messages"
    id_prefix = "msg_"
    keep_alive = b'event: ping\ndata: {"type": "ping"}\n\n'
    end_marker = b""
    verbatim_fields: tuple[str, ...] = ("system", "messages", "tools")
    forwarded_header_prefix: tuple[str, ...] = ("anthropic-",)
    build_body = staticmethod(messages_request.build_messages_body)
    get_headers = staticmethod(messages_request.get_headers)
    build_template_reply = staticmethod(build_template_reply)
    build_error_body = staticmethod(build_error_body)
    encode_events = staticmethod(encode_named_events)

    def parse_request(self, body: Mapping[str, Any], streamed: bool) -> Request:
        """Validate a caller's request. Raises `RequestRefused` if it is malformed."""
        return messages_request.parse_messages_request(self, body, streamed)

    def parse_body(self, request: Request, content: bytes) -> ParsedReply:
        """Parse a message."""
        return parse_message(request, decode_success_body(content))

    def build_error_event(self, status: int, body: dict[str, Any], event_count: int) -> dict[str, Any]:
        """Return an `error` event, which has the shape of an error body."""
        return build_error_body(status, body)

    def create_stream_parser(self, request: Request, as_json: bool) -> MessagesStreamParser:
        """Return a parser of message events."""
        return MessagesStreamParser(request, as_json)


MESSAGES = MessagesFormat()
