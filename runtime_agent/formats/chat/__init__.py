"""OpenAI's chat completions API."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from runtime_agent.formats.base import ParsedReply, Request
from runtime_agent.formats.chat.reply import build_template_reply, parse_completion
from runtime_agent.formats.chat.request import build_chat_body, validate_chat_request
from runtime_agent.formats.chat.stream import ChatStreamParser
from runtime_agent.formats.openai_body import decode_success_body
from runtime_agent.formats.parser import BaseConversationFormat

_get_reasoning_details = attrgetter("reasoning_details")


class ChatFormat(BaseConversationFormat):
    """The `Format` of `/chat/completions`."""

    name = "chat"
    path = "/chat/completions"
    id_prefix = "chatcmpl-"
    keep_alive = b": keep-alive\n\n"
    end_marker = b"data: [DONE]\n\n"
    verbatim_fields: tuple[str, ...] = ("messages", "tools")
    forwarded_header_prefix: tuple[str, ...] = ()
    build_body = staticmethod(build_chat_body)
    build_template_reply = staticmethod(build_template_reply)

    def parse_request(self, body: Mapping[str, Any], streamed: bool) -> Request:
        """Validate a caller's request. Raises `RequestRefused` if it is malformed."""
        fields = validate_chat_request(body)
        includes_usage = bool(fields.stream_options and fields.stream_options.include_usage)
        output_limit = fields.max_completion_tokens or fields.max_tokens
        has_signatures = any(map(_get_reasoning_details, fields.messages))
        return Request(self, body, streamed, fields.n or 1, 0, includes_usage, output_limit, has_signatures)

    def get_headers(self, request: Request) -> tuple[str, ...]:
        """Return no headers: none of a chat caller's reach the provider."""
        return ()

    def parse_body(self, request: Request, content: bytes) -> ParsedReply:
        """Parse a chat completion."""
        return parse_completion(request, decode_success_body(content))

    def create_stream_parser(self, request: Request, as_json: bool) -> ChatStreamParser:
        """Return a parser of chat chunks."""
        return ChatStreamParser(request, as_json)

    def build_error_event(self, status: int, body: dict[str, Any], event_count: int) -> dict[str, Any]:
        """Return `body`, which is a chunk with an `error`."""
        return body

    def encode_events(self, chunks: list[bytes]) -> bytes:
        """Frame JSON chunks as server-sent events."""
        return b"data: %b\n\n" % b"\n\ndata: ".join(chunks) if chunks else b""


CHAT = ChatFormat()
