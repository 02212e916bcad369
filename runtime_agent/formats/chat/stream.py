"""Parses chat chunks as they arrive, and assembles them into a completion."""

from collections import deque
from contextlib import suppress
from typing import Any

import msgspec

from runtime_agent.formats import quirks
from runtime_agent.formats.base import ParsedReply, Request
from runtime_agent.formats.chat.assembly import ChoiceAssembler
from runtime_agent.formats.chat.reply import get_message_text, parse_completion
from runtime_agent.formats.json_body import DECODE_ERRORS, SHAPE_ERRORS, decode_object
from runtime_agent.formats.openai_body import is_error_body
from runtime_agent.formats.openai_errors import classify_error_body, classify_failed_choice
from runtime_agent.formats.parser import BaseStreamParser

type Chunk = dict[str, Any]

_ASSEMBLED_FIELDS = ("index", "delta", "message", "logprobs", "finish_reason")
# A provider that was asked for the usage puts this in every chunk but the last.
_NULL_USAGE = b',"usage":null'


class _ChunkChoice(msgspec.Struct, gc=False):
    index: Any = 0
    delta: dict[str, Any] | list[Any] | str | None = None
    finish_reason: Any = None
    logprobs: Any = None


class _ChunkFields(msgspec.Struct, gc=False):
    """The fields of a chunk that the parser reads. Skipping the rest halves the time to decode it.

    Proxies in Lua or PHP confuse empty lists with empty objects, so either is accepted as empty.
    """

    choices: list[_ChunkChoice] | dict[Any, Any] | None = None
    usage: Any = msgspec.UNSET
    error: Any = None


_decode_chunk_fields = msgspec.json.Decoder(_ChunkFields).decode


class ChatStreamParser(BaseStreamParser):
    """The `StreamParser` of chat chunks."""

    def __init__(self, request: Request, as_json: bool = False) -> None:
        super().__init__(request, as_json)
        self._choices: dict[int, ChoiceAssembler] = {}
        self._unfinished_count = 0
        self._is_whole_reply = False
        self._last_event = b"{}"
        # The events that may have fields beside the deltas, such as `system_fingerprint` or `citations`.
        self._metadata_events: deque[bytes] = deque(maxlen=16)

    @property
    def is_complete(self) -> bool:
        """Whether every choice has a finish reason, or the output has been followed by usage and [DONE]."""
        if self._unfinished_count and not self._is_whole_reply:
            return self.has_output and self.has_end_marker and bool(self._usage)
        return bool(self._choices) and not (self._is_whole_reply and self.fault)

    @property
    def has_every_choice(self) -> bool:
        """Whether `n` choices have finished. Some servers ignore `n`, so a complete reply may have fewer."""
        return not self._unfinished_count and len(self._choices) >= self._request.choice_count

    def _split_reply(self, body: dict[str, Any]) -> list[Chunk]:
        envelope = {name: value for name, value in body.items() if name != "usage"}
        envelope["object"] = "chat.completion.chunk"
        chunks = []
        for choice in body["choices"]:
            delta = dict(choice.get("message") or {})
            if calls := delta.get("tool_calls"):
                delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
            choice_fields = {name: value for name, value in choice.items() if name != "message"}
            chunks.append(envelope | {"choices": [choice_fields | {"delta": delta}]})
        if body.get("usage"):
            chunks.append(envelope | {"choices": [], "usage": body["usage"]})
        self._is_whole_reply = True
        return chunks

    def get_response_id(self) -> Any:
        """Return the `id` of the last chunk."""
        try:
            return decode_object(self._last_event).get("id")
        except DECODE_ERRORS:
            return None

    def build_reply(self) -> ParsedReply:
        """Assemble the chunks received so far into a completion."""
        body: Chunk = {}
        choices = {index: assembler.build_choice(index) for index, assembler in self._choices.items()}
        for data in (*self._metadata_events, self._last_event):
            # An error here is in a field that the parser skipped, and that a reply can do without.
            with suppress(*DECODE_ERRORS, *SHAPE_ERRORS):
                chunk = decode_object(data)
                for chunk_choice in chunk.pop("choices", None) or ():
                    choice = choices[chunk_choice.get("index", 0)]
                    choice |= {
                        name: value
                        for name, value in chunk_choice.items()
                        if value and name not in _ASSEMBLED_FIELDS
                    }
                body |= {name: value for name, value in chunk.items() if value or name not in body}
        for name in ("usage", "obfuscation"):
            body.pop(name, None)
        for choice in choices.values():  # OpenAI's schema requires these
            choice.setdefault("logprobs", None)
            choice["message"].setdefault("refusal", None)
        body |= {"object": "chat.completion", "choices": list(choices.values())}
        if self._usage:
            body["usage"] = self._usage
        reply = parse_completion(self._request, body)
        if reply.fault == "empty" and self.has_output:
            reply.fault = None  # reasoning alone, which the caller has received
        return reply

    def _accumulate_events(self, events: list[bytes], chunks: list[Any]) -> None:
        as_json, hides_usage = self._as_json, not self._request.includes_usage
        for data in events:
            if data[:1] != b"{":
                self.has_end_marker = data.startswith(b"[DONE]")
                if self.has_end_marker:
                    break
                if not data or data.strip() in quirks.KEEP_ALIVE_EVENTS:
                    continue
            if as_json and hides_usage:
                data = data.replace(_NULL_USAGE, b"")
            fields = _decode_chunk_fields(data)
            strips_usage = hides_usage and fields.usage is not msgspec.UNSET
            # Decode before accumulating, so that a chunk which the caller does not get is not counted.
            chunk = decode_object(data) if strips_usage or not as_json else None
            if chunk is None and not data.isascii():
                data.decode()  # validates the UTF-8 of the skipped fields
            if self._accumulate_chunk(fields, data):
                chunk = chunk or decode_object(data)
                for choice, repaired in zip(chunk["choices"], fields.choices or (), strict=True):
                    choice["delta"] = repaired.delta
            if not fields.choices:
                if strips_usage if fields.usage else fields.choices is None:
                    continue  # usage that the caller did not ask for, or an event that is not a chunk
                if fields.choices is None:
                    chunk = (chunk or decode_object(data)) | {"choices": []}
            if chunk is None:
                chunks.append(data)
                continue
            if strips_usage:
                del chunk["usage"]
            chunks.append(msgspec.json.encode(chunk) if as_json else chunk)

    def _accumulate_chunk(self, chunk: _ChunkFields, data: bytes) -> bool:
        """Add a chunk to the reply. Return whether a tool call in it was repaired."""
        if chunk.usage:
            self._usage = chunk.usage
        if (chunk.error or not chunk.choices) and is_error_body(body := decode_object(data)):
            raise classify_error_body(body)
        if not (chunk.choices or chunk.usage):
            if chunk.choices is not None:
                self._metadata_events.append(data)
            return False
        self.event_count += 1
        self._last_event, is_repaired = data, False
        for chunk_choice in chunk.choices or ():
            assembler = self._choices.get(chunk_choice.index)
            if assembler is None:
                assembler = self._choices[chunk_choice.index] = ChoiceAssembler()
                self._unfinished_count += 1
                self._metadata_events.append(data)
            if type(delta := chunk_choice.delta) is dict:
                if self.has_output and len(delta) == 1 and type(text := delta.get("content")) is str:
                    assembler.content += text.encode()
                else:
                    self.has_output |= assembler.add_delta(delta)
                    is_repaired |= assembler.has_repaired_tool_call
                    assembler.has_repaired_tool_call = False
            elif delta:
                raise TypeError(f"delta must be an object, got {type(delta).__name__}")
            if chunk_choice.logprobs:
                assembler.add_logprobs(chunk_choice.logprobs)
            if finish_reason := chunk_choice.finish_reason:
                if finish_reason in quirks.ERROR_FINISH_REASONS:
                    choices = decode_object(data)["choices"]
                    raise classify_failed_choice(
                        next(c for c in choices if c.get("finish_reason") == finish_reason)
                    )
                self._unfinished_count -= assembler.finish_reason is None
                assembler.finish_reason = finish_reason
                self._metadata_events.append(data)
        return is_repaired


def get_chunk_text(chunk: Chunk) -> str:
    """Return the text that `chunk` adds to the first choice."""
    choices = chunk.get("choices") or ()
    return "".join(
        [get_message_text(choice.get("delta") or {}) for choice in choices if not choice.get("index")]
    )
