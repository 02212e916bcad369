"""Parses Messages events as they arrive, and assembles them into a message."""

from collections.abc import Iterator
from typing import Any

import msgspec

from runtime_agent.errors import AttemptFault
from runtime_agent.formats.base import ParsedReply, Request
from runtime_agent.formats.json_body import DECODE_ERRORS, decode_object
from runtime_agent.formats.messages.reply import parse_message
from runtime_agent.formats.named_events import NamedEventParser

# The field that each type of delta extends.
_DELTA_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class MessagesStreamParser(NamedEventParser):
    """The `StreamParser` of Messages events."""

    def __init__(self, request: Request, as_json: bool = False) -> None:
        super().__init__(request, as_json)
        self._message: dict[str, Any] = {}
        self._blocks: dict[int, dict[str, Any]] = {}
        self._buffers: dict[tuple[int, str], bytearray] = {}  # by the block's index and the field
        self._usage = {}

    @property
    def is_complete(self) -> bool:
        """Whether the stop reason has arrived."""
        return bool(self._message.get("stop_reason"))

    def get_response_id(self) -> Any:
        """Return the `id` of the message."""
        return self._message.get("id")

    def build_reply(self) -> ParsedReply:
        """Assemble the events received so far into a message."""
        blocks, error = {index: dict(block) for index, block in self._blocks.items()}, None
        for (index, field), buffer in self._buffers.items():
            if field != "partial_json":
                blocks[index][field] = (blocks[index].get(field) or "") + buffer.decode()
            elif buffer:
                try:
                    blocks[index]["input"] = decode_object(buffer)
                except DECODE_ERRORS:
                    if self._message.get("stop_reason") == "tool_use":
                        error = AttemptFault("invalid", "invalid (a tool's input is not an object)", 200)
        reply = parse_message(
            self._request, self._message | {"content": list(blocks.values()), "usage": self._usage}
        )
        reply.error = reply.error or error
        return reply

    def _accumulate_event(self, event_type: str, event: dict[str, Any]) -> None:
        match event_type:
            case "content_block_delta":
                self._accumulate_delta(event["index"], event["delta"])
            case "content_block_start":
                block = self._blocks[event["index"]] = dict(event["content_block"])
                self._is_thinking = block["type"] == "thinking"
                self.has_output |= block["type"] != "text" or bool(block["text"].strip())
            case "content_block_stop":
                self._is_thinking = False
            case "message_start":
                self._message = dict(event["message"])
                self._blocks = {
                    index: dict(block) for index, block in enumerate(self._message.get("content") or ())
                }
                self._usage = dict(self._message.get("usage") or {})
            case "message_delta":
                extra_fields = {
                    name: value for name, value in event.items() if name not in ("type", "delta", "usage")
                }
                self._message |= event["delta"] | extra_fields
                # These are running totals, so they replace the earlier ones.
                self._usage |= {
                    name: value for name, value in (event.get("usage") or {}).items() if value is not None
                }
            case "message_stop":
                self.has_end_marker = True

    def _accumulate_delta(self, index: int, delta: dict[str, Any]) -> None:
        block, delta_type = self._blocks[index], delta["type"]
        if field := _DELTA_FIELDS.get(delta_type):
            text = delta[field]
            if (buffer := self._buffers.get((index, field))) is None:
                buffer = self._buffers[index, field] = bytearray()
            buffer += text.encode()
            self.has_output = self.has_output or bool(text.strip())
        elif delta_type == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        else:  # a signature or a compaction, which arrives whole
            block |= {name: value for name, value in delta.items() if name != "type"}

    def _split_reply(self, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        ending = {
            "stop_reason": body.get("stop_reason") or "end_turn",
            "stop_sequence": body.get("stop_sequence"),
        }
        yield {
            "type": "message_start",
            "message": body | {"content": [], "stop_reason": None, "stop_sequence": None},
        }
        for index, block in enumerate(body["content"]):
            empty_fields, deltas = _split_block(block)
            yield {"type": "content_block_start", "index": index, "content_block": block | empty_fields}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": ending, "usage": body.get("usage") or {"output_tokens": 0}}
        yield {"type": "message_stop"}


def _split_block(block: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the fields that are empty when a block starts, and the deltas that fill them."""
    match block["type"]:
        case "text":
            return {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
        case "thinking":
            signature = {"type": "signature_delta", "signature": block.get("signature") or ""}
            return {"thinking": "", "signature": ""}, [
                {"type": "thinking_delta", "thinking": block["thinking"]},
                signature,
            ]
        case "tool_use":
            arguments = msgspec.json.encode(block["input"]).decode()
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
    return {}, []
