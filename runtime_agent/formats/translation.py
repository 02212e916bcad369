"""Carries a request to an endpoint that speaks another format, or that is not the route's home provider."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from runtime_agent.errors import AttemptFault, UnsupportedError
from runtime_agent.formats.base import (
    BodyOptions,
    ConversationFormat,
    ParsedReply,
    Request,
    RequestSettings,
    StreamParser,
    Usage,
)
from runtime_agent.formats.chat import CHAT
from runtime_agent.formats.chat import translator as chat_translator
from runtime_agent.formats.json_body import SHAPE_ERRORS, encode_request_body
from runtime_agent.formats.messages import MESSAGES
from runtime_agent.formats.messages import translator as messages_translator
from runtime_agent.formats.neutral import Reasoning, ReplyEvent, SignatureDelta, ToolCallStart, Translator
from runtime_agent.formats.responses import RESPONSES
from runtime_agent.formats.responses import translator as responses_translator
from runtime_agent.formats.signatures import get_own_signature, tag_signature, tag_signatures

FORMATS: dict[str, ConversationFormat] = {
    api_format.name: api_format for api_format in (CHAT, RESPONSES, MESSAGES)
}
TRANSLATORS: dict[str, Translator] = {
    "chat": chat_translator,
    "responses": responses_translator,
    "messages": messages_translator,
}


class TranslatingAdapter:
    """The `Adapter` of one request to a provider that speaks only another format.

    Raises `UnsupportedError` if that format cannot carry the request.
    """

    def __init__(self, request: Request, format_name: str, provider: str) -> None:
        self.wire_format = FORMATS[format_name]
        self.name, self.path, self.provider = format_name, self.wire_format.path, provider
        try:
            prompt = TRANSLATORS[request.format.name].read_prompt(request)
            for turn in prompt.turns:
                for part in turn.parts:
                    if type(part) is Reasoning:
                        part.signature = get_own_signature(part.signature, provider, is_home=False)
            body = TRANSLATORS[format_name].write_prompt(prompt)
        except (*SHAPE_ERRORS, ValueError):
            raise UnsupportedError("a field of an unexpected shape") from None
        self.wire_request = Request(
            self.wire_format, body, request.streamed, 1, request.input_tokens, includes_usage=True
        )

    def build_body(self, request: Request, settings: RequestSettings, options: BodyOptions) -> dict[str, Any]:
        """Return the translated body, with the deployment's settings."""
        wire_request = self.wire_request
        body = self.wire_format.build_body(wire_request, settings, options)
        if request.encoded_fields:  # a large request, whose translation also waits in encoded form
            wire_request.encoded_fields = wire_request.encoded_fields or {
                name: msgspec.Raw(encode_request_body(wire_request.body[name]))
                for name in self.wire_format.verbatim_fields
                if name in wire_request.body
            }
            wire_request.reuse_encoded_fields(body)
        return body

    def get_headers(self, request: Request) -> tuple[str, ...]:
        """Return the endpoint format's default headers. The caller's belong to another format."""
        return self.wire_format.get_headers(self.wire_request)

    def parse_error(self, status: int, headers: Mapping[str, str], content: bytes) -> AttemptFault:
        """Classify a response that is not 2xx."""
        return self.wire_format.parse_error(status, headers, content)

    def parse_reply(self, request: Request, content: bytes) -> ParsedReply:
        """Translate a complete reply, as a stream of one batch."""
        wire_reply = self.wire_format.parse_reply(self.wire_request, content)
        if wire_reply.error or wire_reply.fault == "empty":
            return wire_reply
        parser = self.create_stream_parser(request, as_json=False)
        parser.feed_reply(wire_reply.body)
        parser.flush()
        if parser.fault:
            raise parser.fault
        reply = parser.build_reply()
        reply.wire_id = wire_reply.body.get("id") or ""
        return reply

    def create_stream_parser(self, request: Request, as_json: bool) -> StreamParser:
        """Return a parser whose chunks are in the caller's format."""
        return _TranslatingParser(self, request, as_json)


class TaggingAdapter:
    """The `Adapter` of a request to a provider that speaks its format, but is not the home provider."""

    def __init__(self, request: Request, provider: str) -> None:
        self.wire_format = FORMATS[request.format.name]
        self.name, self.path = self.wire_format.name, self.wire_format.path
        self._provider = provider

    def build_body(self, request: Request, settings: RequestSettings, options: BodyOptions) -> dict[str, Any]:
        """Return the caller's body, with the deployment's settings."""
        return self.wire_format.build_body(request, settings, options)

    def get_headers(self, request: Request) -> tuple[str, ...]:
        """Return the caller's headers that its format passes on."""
        return self.wire_format.get_headers(request)

    def parse_error(self, status: int, headers: Mapping[str, str], content: bytes) -> AttemptFault:
        """Classify a response that is not 2xx."""
        return self.wire_format.parse_error(status, headers, content)

    def parse_reply(self, request: Request, content: bytes) -> ParsedReply:
        """Parse a complete reply, and tag its signatures."""
        reply = self.wire_format.parse_reply(request, content)
        tag_signatures(reply.body, self._provider)
        return reply

    def create_stream_parser(self, request: Request, as_json: bool) -> StreamParser:
        """Return a parser that tags the signatures in each chunk."""
        return _TaggingParser(
            self.wire_format.create_stream_parser(request, as_json=False), self._provider, as_json
        )


class _WrappingParser(ABC):
    """Converts the chunks of the endpoint's own parser, whose state it reports."""

    def __init__(self, wire_parser: StreamParser) -> None:
        self._wire_parser = wire_parser
        self._conversion_fault: AttemptFault | None = None

    @property
    def has_output(self) -> bool:
        return self._wire_parser.has_output

    @property
    def has_end_marker(self) -> bool:
        return self._wire_parser.has_end_marker

    @property
    def has_every_choice(self) -> bool:
        return self._wire_parser.has_every_choice

    @property
    def is_complete(self) -> bool:
        return self._wire_parser.is_complete

    @property
    def event_count(self) -> int:
        return self._wire_parser.event_count

    @property
    def fault(self) -> AttemptFault | None:
        return self._conversion_fault or self._wire_parser.fault

    @property
    def provider_fault(self) -> AttemptFault | None:
        return self._conversion_fault or self._wire_parser.provider_fault

    def feed(self, data: bytes) -> list[Any]:
        return self._convert_chunks(self._wire_parser.feed(data))

    def feed_reply(self, body: dict[str, Any]) -> list[Any]:
        return self._convert_chunks(self._wire_parser.feed_reply(body))

    def feed_chunks(self, chunks: Iterable[dict[str, Any]]) -> list[Any]:
        return self._convert_chunks(self._wire_parser.feed_chunks(chunks))

    def get_response_id(self) -> Any:
        return self._wire_parser.get_response_id()

    def get_partial_usage(self) -> Usage | None:
        return self._wire_parser.get_partial_usage()

    @abstractmethod
    def _convert_chunks(self, chunks: list[dict[str, Any]]) -> list[Any]:
        """Return the endpoint's chunks as the caller's."""


class _TaggingParser(_WrappingParser):
    def __init__(self, wire_parser: StreamParser, provider: str, as_json: bool) -> None:
        super().__init__(wire_parser)
        self._provider = provider
        self._as_json = as_json

    def flush(self) -> list[Any]:
        return []

    def build_reply(self) -> ParsedReply:
        reply = self._wire_parser.build_reply()
        tag_signatures(reply.body, self._provider)
        return reply

    def _convert_chunks(self, chunks: list[dict[str, Any]]) -> list[Any]:
        tag_signatures(chunks, self._provider)
        return list(map(msgspec.json.encode, chunks)) if self._as_json else chunks


class _TranslatingParser(_WrappingParser):
    """Reads neutral events from the endpoint's chunks, and writes them to the caller's own parser."""

    def __init__(self, adapter: TranslatingAdapter, request: Request, as_json: bool) -> None:
        super().__init__(adapter.wire_format.create_stream_parser(adapter.wire_request, as_json=False))
        self._provider = adapter.provider
        self._wire_translator = TRANSLATORS[adapter.wire_format.name]
        self._reader = self._wire_translator.create_reader()
        self._writer = TRANSLATORS[request.format.name].create_writer(request)
        self._caller_parser = FORMATS[request.format.name].create_stream_parser(request, as_json)
        self._has_started = self._has_tool_call = False
        self._wire_reply: ParsedReply | None = None

    @property
    def has_output(self) -> bool:
        return self._caller_parser.has_output

    def flush(self) -> list[Any]:
        reply = self._wire_reply = self._wire_parser.build_reply()
        chunks = self._convert_chunks([], is_end=True)
        stop_reason = self._wire_translator.get_stop_reason(reply.body)
        if stop_reason == "stop" and self._has_tool_call:
            stop_reason = "tool_calls"
        return chunks + self._caller_parser.feed_chunks(self._writer.write_end(stop_reason, reply.usage))

    def build_reply(self) -> ParsedReply:
        reply = self._caller_parser.build_reply()
        wire_reply = self._wire_reply or self._wire_parser.build_reply()
        return msgspec.structs.replace(
            wire_reply, body=reply.body, text=reply.text, error=wire_reply.error or reply.error
        )

    def _convert_chunks(self, chunks: list[dict[str, Any]], is_end: bool = False) -> list[Any]:
        events: list[ReplyEvent] = []
        written_chunks: list[dict[str, Any]] = []
        try:
            # Reading comes first, because the start names the model, which a chunk must have stated.
            for chunk in chunks:
                events += self._reader.read_chunk(chunk)
            if is_end:
                events += self._reader.flush()
            if not self._has_started and (events or is_end):
                self._has_started = True
                written_chunks += self._writer.write_start(self._reader.model)
            for event in events:
                if type(event) is SignatureDelta:
                    event.signature = tag_signature(event.signature, self._provider)
                elif type(event) is ToolCallStart:
                    self._has_tool_call = True
                written_chunks += self._writer.write_event(event)
        except (*SHAPE_ERRORS, ValueError):
            self._conversion_fault = AttemptFault(
                "unreadable", "unreadable (a reply that cannot be translated)", 200
            )
        caller_chunks = self._caller_parser.feed_chunks(written_chunks)
        self._conversion_fault = self._conversion_fault or self._caller_parser.fault
        return caller_chunks
