"""What the Messages and Responses streams share: each event is named after its `type`."""

from abc import abstractmethod
from typing import Any

import msgspec

from runtime_agent.formats import quirks
from runtime_agent.formats.base import Request
from runtime_agent.formats.json_body import decode_object
from runtime_agent.formats.openai_errors import classify_error_body
from runtime_agent.formats.parser import BaseStreamParser

_KEEP_ALIVE_TYPES = frozenset(map(bytes.decode, quirks.KEEP_ALIVE_EVENTS))


class _EventType(msgspec.Struct, gc=False):
    type: str


_decode_event_type = msgspec.json.Decoder(_EventType).decode


class NamedEventParser(BaseStreamParser):
    """Decodes each event, and drops keep-alives. Events of unknown types pass through."""

    def __init__(self, request: Request, as_json: bool = False) -> None:
        super().__init__(request, as_json)
        self._is_thinking = False  # hidden reasoning sends only keep-alives, which then count as events

    @abstractmethod
    def _accumulate_event(self, event_type: str, event: dict[str, Any]) -> None:
        """Add one event to the reply."""

    def _accumulate_events(self, events: list[bytes], chunks: list[Any]) -> None:
        for data in events:
            if data[:1] != b"{" and (data.strip() in (b"", b"[DONE]") or data in quirks.KEEP_ALIVE_EVENTS):
                continue
            event = decode_object(data)
            if event.get("error") or (event_type := event["type"]) == "error":
                raise classify_error_body(event)
            if not event_type.isprintable():
                raise ValueError("an event's type must be one line of text")
            if event_type not in _KEEP_ALIVE_TYPES:
                self._accumulate_event(event_type, event)
                self.event_count += 1
                chunks.append(data if self._as_json else event)
            elif self._is_thinking:
                self.event_count += 1


def encode_named_events(chunks: list[bytes]) -> bytes:
    """Frame JSON events for a client. The Anthropic SDK skips an event that has no `event:` line."""
    return b"".join(
        [b"event: %b\ndata: %b\n\n" % (_decode_event_type(chunk).type.encode(), chunk) for chunk in chunks]
    )
