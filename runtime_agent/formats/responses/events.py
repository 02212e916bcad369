"""Builds the stream events of a response and its items."""

from collections.abc import Iterator
from itertools import count
from typing import Any

# For each type of item whose text is streamed: the list of its parts, and the stems of their event types.
_STREAMED_PARTS = {
    "message": ("content", "content_index", "content_part", "output_text"),
    "reasoning": ("summary", "summary_index", "reasoning_summary_part", "reasoning_summary_text"),
}


class EventBuilder:
    """Numbers the events of one response."""

    def __init__(self) -> None:
        self._sequence_numbers = count()

    def start_response(self, response: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the events that begin `response`."""
        started: dict[str, Any] = response | {
            "status": "in_progress",
            "output": [],
            "usage": None,
            "incomplete_details": None,
        }
        yield self._build_event("created", response=started)
        yield self._build_event("in_progress", response=started)

    def end_response(self, response: dict[str, Any]) -> dict[str, Any]:
        """Return the event that ends `response`."""
        status = response.get("status")
        return self._build_event(
            status if status in ("incomplete", "failed") else "completed", response=response
        )

    def start_item(self, index: int, item: dict[str, Any]) -> dict[str, Any]:
        """Return the event that adds `item`, with nothing in it yet."""
        empty_fields: dict[str, Any] = {"status": "in_progress"} if "status" in item else {}
        if item["type"] in _STREAMED_PARTS:
            empty_fields[_STREAMED_PARTS[item["type"]][0]] = []
        elif item["type"] == "function_call":
            empty_fields["arguments"] = ""
        return self._build_event("output_item.added", output_index=index, item=item | empty_fields)

    def start_part(self, index: int, item: dict[str, Any], part_index: int) -> dict[str, Any]:
        """Return the event that adds a part of a message or of reasoning."""
        field, _, part_stem, _ = _STREAMED_PARTS[item["type"]]
        part = item[field][part_index]
        return self._build_part_event(
            f"{part_stem}.added",
            index,
            item,
            part_index,
            part=part | {"text": ""} if "text" in part else part,
        )

    def extend_part(self, index: int, item: dict[str, Any], part_index: int, text: str) -> dict[str, Any]:
        """Return the event that adds `text` to a part."""
        return self._build_part_event(
            f"{_STREAMED_PARTS[item['type']][3]}.delta", index, item, part_index, delta=text
        )

    def end_part(self, index: int, item: dict[str, Any], part_index: int) -> Iterator[dict[str, Any]]:
        """Yield the events that end a part."""
        field, _, part_stem, text_stem = _STREAMED_PARTS[item["type"]]
        part = item[field][part_index]
        if "text" in part:
            yield self._build_part_event(f"{text_stem}.done", index, item, part_index, text=part["text"])
        yield self._build_part_event(f"{part_stem}.done", index, item, part_index, part=part)

    def extend_arguments(self, index: int, item: dict[str, Any], text: str) -> dict[str, Any]:
        """Return the event that adds `text` to a function call's arguments."""
        return self._build_event(
            "function_call_arguments.delta", item_id=item.get("id"), output_index=index, delta=text
        )

    def end_item(self, index: int, item: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the events that end `item`."""
        if item["type"] == "function_call":
            fields = {"item_id": item.get("id"), "name": item["name"], "arguments": item["arguments"]}
            yield self._build_event("function_call_arguments.done", output_index=index, **fields)
        yield self._build_event("output_item.done", output_index=index, item=item)

    def split_response(self, response: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the events in which a complete response would have been streamed."""
        yield from self.start_response(response)
        for index, item in enumerate(response["output"]):
            yield self.start_item(index, item)
            if item["type"] == "function_call":
                yield self.extend_arguments(index, item, item["arguments"])
            elif item["type"] in _STREAMED_PARTS:
                for part_index, part in enumerate(item.get(_STREAMED_PARTS[item["type"]][0]) or ()):
                    yield self.start_part(index, item, part_index)
                    if "text" in part:
                        yield self.extend_part(index, item, part_index, part["text"])
                    yield from self.end_part(index, item, part_index)
            yield from self.end_item(index, item)
        yield self.end_response(response)

    def _build_part_event(
        self, name: str, index: int, item: dict[str, Any], part_index: int, **fields: Any
    ) -> dict[str, Any]:
        fields[_STREAMED_PARTS[item["type"]][1]] = part_index
        if name.startswith("output_text"):
            fields["logprobs"] = []
        return self._build_event(name, item_id=item.get("id"), output_index=index, **fields)

    def _build_event(self, name: str, /, **fields: Any) -> dict[str, Any]:
        return {"type": f"response.{name}", "sequence_number": next(self._sequence_numbers), **fields}
