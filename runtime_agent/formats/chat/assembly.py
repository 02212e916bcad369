"""Assembles the deltas of a streamed choice into a message, in linear time."""

from typing import Any

from runtime_agent.formats import quirks
from runtime_agent.formats.chat.reply import create_call_id

_OUTPUT_FIELDS = frozenset((*quirks.REASONING_FIELDS, *quirks.ANSWER_FIELDS, *quirks.SNAPSHOT_LIST_FIELDS))


class ChoiceAssembler:
    """Accumulates one choice. Text is stored as bytes: a list of short strings takes ten times the memory."""

    def __init__(self) -> None:
        self.content = bytearray()
        self.finish_reason: str | None = None
        self.has_repaired_tool_call = False  # set by `add_delta`, and cleared by its caller
        self._message_fields: dict[str, Any] = {}
        self._choice_fields: dict[str, Any] = {}
        self._non_text_parts: list[Any] = []
        self._tool_calls: list[dict[str, Any]] = []
        self._positions: dict[Any, int] = {}  # in `_tool_calls`, by the provider's index

    def add_delta(self, delta: dict[str, Any]) -> bool:
        """Add every field of `delta`, and return whether it held output.

        Each tool call's `index` in `delta` is set to its position in the message, and a missing id is added.
        """
        has_output = False
        for name, value in delta.items():
            if not value:
                continue
            if name == "content":
                has_output |= self._add_content(value)
                continue
            has_output |= name in _OUTPUT_FIELDS
            if name == "tool_calls":
                for fragment in value:
                    self._add_tool_call(fragment)
            else:
                _merge_field(self._message_fields, name, value)
        return has_output

    def add_logprobs(self, logprobs: Any) -> None:
        """Add a chunk's `logprobs`."""
        _merge_field(self._choice_fields, "logprobs", logprobs)

    def build_choice(self, index: int) -> dict[str, Any]:
        """Return the choice as a reply that is not streamed has it."""
        content: Any = self.content.decode() or None
        if self._non_text_parts:
            text_parts = [{"type": "text", "text": content}] if content else []
            content = [*_decode_buffers(self._non_text_parts), *text_parts]
        message = {"role": "assistant", "content": content, **_decode_buffers(self._message_fields)}
        if self._tool_calls:
            message["tool_calls"] = _decode_buffers(self._tool_calls)
        choice = {"index": index, "message": message, "finish_reason": self.finish_reason}
        return choice | {name: _decode_buffers(value) for name, value in self._choice_fields.items() if value}

    def _add_content(self, content: Any) -> bool:
        has_output = False
        for part in [{"text": content}] if type(content) is str else content:
            if (text := part.get("text")) is None:
                _merge_item(self._non_text_parts, part)
                has_output = True
            else:
                self.content += text.encode()
                has_output |= bool(text.strip())
        return has_output

    def _add_tool_call(self, fragment: dict[str, Any]) -> None:
        index = fragment.get("index")
        position = self._positions.get(index)
        if position is None or _starts_new_call(self._tool_calls[position], fragment):
            position = len(self._tool_calls)
            self._tool_calls.append({"type": "function", "function": {"name": "", "arguments": bytearray()}})
            if not fragment.get("id"):
                fragment["id"], self.has_repaired_tool_call = create_call_id(), True
        self._positions[index] = self._positions[None] = position
        call = self._tool_calls[position]
        for name, value in fragment.items():
            if value and name != "index" and not (name == "id" and "id" in call):
                _merge_field(call, name, value)
        if index != position:
            fragment["index"], self.has_repaired_tool_call = position, True


def _starts_new_call(call: dict[str, Any], fragment: dict[str, Any]) -> bool:
    """Detect a second call under the same index, or under none, as some vendors send parallel calls."""
    function = fragment.get("function") or {}
    if not (function.get("name") and call["function"]["name"]):
        return False
    if fragment.get("id") and call.get("id"):
        return bool(fragment["id"] != call["id"])
    return call["function"]["arguments"][-1:] == b"}" and (function.get("arguments") or "{")[0] == "{"


def _merge_field(target: dict[str, Any], name: str, value: Any) -> None:
    current = target.get(name)
    if type(value) is str and name not in quirks.REPEATED_FIELDS:
        if type(current) is not bytearray:
            current = target[name] = bytearray()
        current += value.encode()
    elif type(value) is dict:
        if type(current) is not dict:
            current = target[name] = {}
        _merge_fields(current, value)
    elif type(value) is list:
        if type(current) is not list:
            current = target[name] = []
        for item in value:
            if (
                name in quirks.SNAPSHOT_LIST_FIELDS
                and current
                and current[-1].get("index") == item.get("index")
            ):
                current[-1] = current[-1] | item
            else:
                _merge_item(current, item)
    else:
        target[name] = value


def _merge_fields(target: dict[str, Any], fragment: dict[str, Any]) -> None:
    for name, value in fragment.items():
        if value is not None:
            _merge_field(target, name, value)


def _merge_item(items: list[Any], item: Any) -> None:
    if type(item) is not dict or item.get("type") not in quirks.FRAGMENTED_ITEM_TYPES:
        items.append(item)
        return
    last = items[-1] if items else None
    if type(last) is not dict or (last.get("type"), last.get("index")) != (item["type"], item.get("index")):
        items.append(last := {})
    _merge_fields(last, item)


def _decode_buffers(value: Any) -> Any:
    if type(value) is dict:
        return {name: _decode_buffers(item) for name, item in value.items()}
    if type(value) is list:
        return [_decode_buffers(item) for item in value]
    return value.decode() if type(value) is bytearray else value
