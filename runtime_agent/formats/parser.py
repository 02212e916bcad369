"""The reply parsing that the conversation formats share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from runtime_agent.errors import AttemptFault
from runtime_agent.formats.base import ParsedReply, Request, Usage
from runtime_agent.formats.json_body import DECODE_ERRORS, SHAPE_ERRORS
from runtime_agent.formats.openai_errors import classify_response
from runtime_agent.formats.sse import EventDecoder, create_truncation_fault


class BaseStreamParser(ABC):
    """A `StreamParser`. A subclass accumulates events, and turns a complete reply into events."""

    def __init__(self, request: Request, as_json: bool = False) -> None:
        self._request = request
        self._as_json = as_json
        self._decoder = EventDecoder()
        self._non_event_bytes: bytearray | None = bytearray()  # None once there has been an event
        self.has_output = False
        self.has_end_marker = False
        self.event_count = 0
        self.fault: AttemptFault | None = None
        self.provider_fault: AttemptFault | None = None
        self._usage: Any = None  # as the provider sent it

    @property
    @abstractmethod
    def is_complete(self) -> bool:
        """Whether the reply is complete if the stream ends now."""

    @property
    def has_every_choice(self) -> bool:
        """Whether nothing but the usage can follow."""
        return self.has_end_marker and self.is_complete

    @abstractmethod
    def build_reply(self) -> ParsedReply:
        """Assemble the events received so far into a reply."""

    @abstractmethod
    def get_response_id(self) -> Any:
        """Return the `id` that the provider has given its reply so far, or None."""

    def feed(self, data: bytes) -> list[Any]:
        """Parse `data` and return the caller's chunks. Empty `data` marks the end of the stream."""
        events = self._decoder.feed(data or b"\n\n")
        if self._non_event_bytes is not None:
            if not events:
                self._non_event_bytes += data
                return [] if data else self._parse_unstreamed_reply(bytes(self._non_event_bytes))
            self._non_event_bytes = None
        return self._parse_events(events)

    def feed_reply(self, body: dict[str, Any]) -> list[Any]:
        """Return a complete reply as the caller's chunks."""
        return self.feed_chunks(self._split_reply(body))

    def feed_chunks(self, chunks: Iterable[dict[str, Any]]) -> list[Any]:
        """Parse decoded chunks, and return them as the caller's."""
        return self._parse_events(list(map(msgspec.json.encode, chunks)))

    def flush(self) -> list[Any]:
        """Return no chunks: this parser holds none back."""
        return []

    def parse_all(self, content: bytes) -> ParsedReply:
        """Parse a whole stream at once. The reply has an `error` if the stream failed or is incomplete."""
        self.feed(content + b"\n\n")
        fault = self.provider_fault if self.is_complete else self.fault or create_truncation_fault()
        if fault and not self.get_partial_usage():
            raise fault
        reply = self.build_reply()
        reply.error = fault or reply.error
        return reply

    def get_partial_usage(self) -> Usage | None:
        """Return the reported or estimated usage so far, or None if there was no output."""
        try:
            return self.build_reply().usage if self.has_output or self._usage else None
        except AttemptFault:
            return Usage(self._request.input_tokens, estimated=True)

    @abstractmethod
    def _accumulate_events(self, events: list[bytes], chunks: list[Any]) -> None:
        """Add `events` to the reply, and append the caller's chunks to `chunks`."""

    @abstractmethod
    def _split_reply(self, body: dict[str, Any]) -> Iterable[dict[str, Any]]:
        """Return the chunks in which a complete reply would have been streamed."""

    def _parse_events(self, events: list[bytes]) -> list[Any]:
        chunks: list[Any] = []
        try:
            self._accumulate_events(events, chunks)
        except AttemptFault as fault:
            self.fault = self.provider_fault = fault
        except (*DECODE_ERRORS, *SHAPE_ERRORS):
            self.fault = AttemptFault("unreadable", "unreadable (a malformed stream event)", 200)
        return chunks

    def _parse_unstreamed_reply(self, content: bytes) -> list[Any]:
        """Handle a server that ignored `stream`, or sent an error object instead of events."""
        try:
            return self.feed_reply(self._request.format.parse_body(self._request, content).body)
        except AttemptFault as fault:
            self.fault = fault
        except SHAPE_ERRORS:
            self.fault = AttemptFault("unreadable", "unreadable (a malformed reply)", 200)
        return []


class BaseConversationFormat(ABC):
    """What every `ConversationFormat` shares. A subclass has the body's parser and the stream's."""

    kind: Literal["chat", "embedding"] = "chat"
    parse_error = staticmethod(classify_response)

    @abstractmethod
    def parse_body(self, request: Request, content: bytes) -> ParsedReply:
        """Parse a reply that is one JSON object."""

    @abstractmethod
    def create_stream_parser(self, request: Request, as_json: bool) -> BaseStreamParser:
        """Return a parser of this format's events."""

    def parse_reply(self, request: Request, content: bytes) -> ParsedReply:
        """Parse a JSON reply, or the events of a provider that always streams."""
        if content[:1] != b"{" and content.lstrip().startswith((b"data:", b"event:", b":")):
            return self.create_stream_parser(request, as_json=False).parse_all(content)
        return self.parse_body(request, content)
