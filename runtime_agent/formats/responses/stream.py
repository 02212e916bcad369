"""Parses Responses events as they arrive. The last one holds the whole response."""

from collections.abc import Iterator
from typing import Any

from runtime_agent.formats.base import ParsedReply, Request
from runtime_agent.formats.named_events import NamedEventParser
from runtime_agent.formats.openai_errors import classify_error_body
from runtime_agent.formats.responses.events import EventBuilder
from runtime_agent.formats.responses.reply import parse_response


class ResponsesStreamParser(NamedEventParser):
    """The `StreamParser` of Responses events."""

    def __init__(self, request: Request, as_json: bool = False) -> None:
        super().__init__(request, as_json)
        self._response: dict[str, Any] = {}
        self._done_items: list[dict[str, Any]] = []
        self._streamed_text = bytearray()

    @property
    def is_complete(self) -> bool:
        """Whether the final event has arrived."""
        return self.has_end_marker

    def get_response_id(self) -> Any:
        """Return the `id` of the response."""
        return self._response.get("id")

    def build_reply(self) -> ParsedReply:
        """Return the final response, or else the items that are done so far."""
        body = self._response | {"output": self._response.get("output") or self._done_items}
        return parse_response(self._request, body, self._streamed_text.decode())

    def _accumulate_event(self, event_type: str, event: dict[str, Any]) -> None:
        if type(text := event.get("delta")) is str:
            self._streamed_text += text.encode()
            self.has_output = self.has_output or bool(text.strip())
        elif response := event.get("response"):
            self._response, self._usage = response, response.get("usage")
            if event_type == "response.failed":
                raise classify_error_body({"error": response.get("error") or "the response failed"})
            self.has_end_marker = event_type in ("response.completed", "response.incomplete")
        elif event_type == "response.output_item.added":
            self.has_output |= event["item"]["type"] != "message"
            self._is_thinking = event["item"]["type"] == "reasoning"
        elif event_type == "response.output_item.done":
            self._is_thinking = False
            self._done_items.append(event["item"])

    def _split_reply(self, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        return EventBuilder().split_response(body)
