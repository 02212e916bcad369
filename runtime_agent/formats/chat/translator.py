"""The `Translator` of chat completions."""

import secrets
import time
from collections.abc import Iterator
from typing import Any

from runtime_agent.errors import UnsupportedError
from runtime_agent.formats import neutral, quirks
from runtime_agent.formats.base import Request, Usage
from runtime_agent.formats.chat.reply import get_message_text
from runtime_agent.formats.neutral import check_fields, get_portable_call_id, omit_none

_TRANSLATED_FIELDS = (
    "model",
    "messages",
    "stream",
    "stream_options",
    "max_tokens",
    "max_completion_tokens",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "reasoning_effort",
    "verbosity",
    "temperature",
    "top_p",
    "stop",
    "user",
    "safety_identifier",
)
_HINT_FIELDS = ("seed", "prediction", "reasoning_format", "usage", *quirks.HINT_FIELDS)
_MESSAGE_FIELDS = (
    "role",
    "content",
    "name",
    "tool_calls",
    "tool_call_id",
    "refusal",
    "annotations",
    "cache_control",
    "extra_content",
    "parsed",
    *quirks.REASONING_FIELDS,
)


def read_prompt(request: Request) -> neutral.Prompt:
    """Return a chat request in neutral form."""
    body = request.body
    check_fields(
        body, (*_TRANSLATED_FIELDS, *_HINT_FIELDS), "request", defaults={"n": 1, "modalities": ["text"]}
    )
    stop = body.get("stop") or []
    prompt = neutral.Prompt(
        [_read_message(message) for message in body["messages"]],
        [_read_tool(tool) for tool in body.get("tools") or ()],
        parallel_tool_calls=body.get("parallel_tool_calls"),
        output_schema=neutral.read_output_schema(
            body.get("response_format") or {}, "response_format", "json_schema"
        ),
        reasoning_effort=None if (effort := body.get("reasoning_effort")) == "default" else effort,
        verbosity=body.get("verbosity"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        stop=[stop] if isinstance(stop, str) else stop,
        user=body.get("user") or body.get("safety_identifier"),
    )
    match body.get("tool_choice"):
        case None | "auto" | "none" | "required" as choice:
            prompt.tool_choice = choice
        case {"type": "function", "function": {"name": name}}:
            prompt.required_tool = name
        case _:
            raise UnsupportedError("this kind of tool_choice")
    return prompt


def _read_message(message: dict[str, Any]) -> neutral.Turn:
    check_fields(message, _MESSAGE_FIELDS, "message")
    role, parts = message["role"], _read_content(message.get("content"))
    if role == "tool":
        return neutral.Turn("user", [neutral.ToolResult(message["tool_call_id"], parts)])
    if role == "function":
        raise UnsupportedError("a message with the role 'function'")
    if name := message.get("name"):
        parts.insert(0, neutral.Text(f"{name}:"))
    if role != "assistant":
        return neutral.Turn("user" if role == "user" else "system", [*parts])
    details = message.get("reasoning_details") or ()
    reasoning = [neutral.Reasoning(detail.get("text") or "", detail.get("signature")) for detail in details]
    refusal = [neutral.Text(message["refusal"])] if message.get("refusal") else []
    calls = [
        neutral.ToolCall(call["id"], call["function"]["name"], call["function"].get("arguments") or "{}")
        for call in message.get("tool_calls") or ()
    ]
    return neutral.Turn("assistant", [*reasoning, *parts, *refusal, *calls])


def _read_content(content: Any) -> list[neutral.Text | neutral.Image | neutral.Document]:
    if isinstance(content, str):
        return [neutral.Text(content)]
    parts: list[neutral.Text | neutral.Image | neutral.Document] = []
    for part in content or ():
        match part:
            case {"type": "text", "text": text} | {"type": "refusal", "refusal": text}:
                parts.append(neutral.Text(text or ""))
            case {"type": "image_url", "image_url": {"url": url} as image}:
                parts.append(neutral.Image(url, image.get("detail")))
            case {"type": "file", "file": {"file_data": url} as file}:
                parts.append(neutral.Document(url, file.get("filename")))
            case {"type": "file"}:
                raise UnsupportedError("a stored file")
            case {"type": "thinking"}:
                pass  # Mistral's own reasoning
            case _:
                raise UnsupportedError(f"a content part of type {part['type'][:64]!r}")
    return parts


def _read_tool(tool: dict[str, Any]) -> neutral.Tool:
    if tool.get("type", "function") != "function":  # Mistral's SDK leaves it out
        raise UnsupportedError(f"a tool of type {str(tool.get('type'))[:64]!r}")
    return neutral.read_function(tool["function"])


def write_prompt(prompt: neutral.Prompt) -> dict[str, Any]:
    """Return a chat request body."""
    tools = [
        {
            "type": "function",
            "function": omit_none(
                name=tool.name,
                description=tool.description,
                parameters=tool.parameters,
                strict=tool.strict or None,
            ),
        }
        for tool in prompt.tools
    ]
    tool_choice: Any = prompt.tool_choice
    if prompt.required_tool:
        tool_choice = {"type": "function", "function": {"name": prompt.required_tool}}
    response_format: dict[str, Any] | None = None
    if (output := prompt.output_schema) and output.schema is None:
        response_format = {"type": "json_object"}
    elif output:
        fields = omit_none(
            name=output.name, schema=output.schema, strict=output.strict, description=output.description
        )
        response_format = {"type": "json_schema", "json_schema": fields}
    return omit_none(
        messages=_write_messages(prompt.turns),
        tools=tools or None,
        tool_choice=tool_choice if tools else None,
        parallel_tool_calls=prompt.parallel_tool_calls if tools else None,
        response_format=response_format,
        reasoning_effort=prompt.reasoning_effort,
        verbosity=prompt.verbosity,
        temperature=prompt.temperature,
        top_p=prompt.top_p,
        stop=prompt.stop or None,
        user=neutral.get_portable_user(prompt.user),
    )


def _write_messages(turns: list[neutral.Turn]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    for turn in neutral.merge_turns(turns):
        content: list[neutral.Part] = []
        calls, reasoning = [], []
        for part in turn.parts:
            if type(part) is neutral.ToolResult:
                call_id, texts, attachments = get_portable_call_id(part.call_id), [], []
                for item in neutral.get_result_parts(part):
                    if type(item) is neutral.Text:
                        texts.append(item.text)
                    else:
                        attachments.append(item)
                messages.append({"role": "tool", "tool_call_id": call_id, "content": "\n".join(texts)})
                if attachments:  # a tool message holds only text, so they follow in the user's message
                    content += [neutral.Text(f"Attached to the result of {call_id}:"), *attachments]
            elif type(part) is neutral.ToolCall:
                function = {"name": part.name, "arguments": part.arguments}
                calls.append({"id": get_portable_call_id(part.id), "type": "function", "function": function})
            elif type(part) is not neutral.Reasoning:
                content.append(part)
            elif part.signature is not None:  # this provider's own, which some need back in a tool loop
                reasoning.append(part.text)
        if content or calls:
            message: dict[str, Any] = {"role": turn.role, "content": _write_content(content, turn.role)}
            messages.append(message)
            if calls:
                message["tool_calls"] = calls
                if reasoning:
                    message["reasoning_content"] = "".join(reasoning)
    return messages


def _write_content(parts: list[neutral.Part], role: str) -> str | list[dict[str, Any]] | None:
    texts = [part.text for part in parts if type(part) is neutral.Text]
    if len(texts) == len(parts):
        return "\n\n".join(texts) if texts else None
    if role != "user":
        raise UnsupportedError(f"an attachment in a message with the role {role!r}")
    return [_write_part(part) for part in parts]


def _write_part(part: neutral.Part) -> dict[str, Any]:
    match part:
        case neutral.Text(text):
            return {"type": "text", "text": text}
        case neutral.Image(url, detail):
            return {"type": "image_url", "image_url": omit_none(url=url, detail=detail)}
        case neutral.Document(url, filename) if url.startswith("data:"):
            return {"type": "file", "file": {"file_data": url, "filename": filename or "document.pdf"}}
    raise UnsupportedError("a document by URL")


class _ChunkReader:
    """Chat may interleave parallel calls, so what arrives during the first call waits until the end."""

    def __init__(self) -> None:
        self.model = ""
        self._has_open_reasoning = False
        self._calls: dict[int, list[neutral.ReplyEvent]] = {}
        self._late_events: list[neutral.ReplyEvent] = []

    def read_chunk(self, chunk: dict[str, Any]) -> list[neutral.ReplyEvent]:
        self.model = self.model or chunk.get("model") or ""
        events: list[neutral.ReplyEvent] = []
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            text_events = self._late_events if self._calls else events
            if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
                text_events.append(neutral.ReasoningDelta(reasoning))
                # Vendors that use this field want it back in a tool loop, so it is marked as theirs.
                self._has_open_reasoning = "reasoning_content" in delta
            text, fragments = get_message_text(delta) + (delta.get("refusal") or ""), delta.get("tool_calls")
            if self._has_open_reasoning and (text or fragments):
                self._has_open_reasoning = False
                text_events.append(neutral.SignatureDelta(""))
            if text:
                text_events.append(neutral.TextDelta(text))
            for fragment in fragments or ():
                events += self._read_tool_call(fragment)
        return events

    def flush(self) -> Iterator[neutral.ReplyEvent]:
        for events in self._calls.values():
            yield from events
        yield from self._late_events

    def _read_tool_call(self, fragment: dict[str, Any]) -> list[neutral.ReplyEvent]:
        index, function = fragment["index"], fragment.get("function") or {}
        events: list[neutral.ReplyEvent] = []
        if index not in self._calls:
            self._calls[index] = []
            events.append(neutral.ToolCallStart(fragment["id"], function["name"]))
        if arguments := function.get("arguments"):
            events.append(neutral.ArgumentsDelta(arguments))
        if index == 0:
            return events
        self._calls[index] += events
        return []


class _ChunkWriter:
    def __init__(self) -> None:
        self._envelope: dict[str, Any] = {}
        self._call_count = self._signature_count = 0
        self._reasoning: list[str] = []
        self._lacks_arguments = False

    def write_start(self, model: str) -> Iterator[dict[str, Any]]:
        identity = {"id": f"chatcmpl-{secrets.token_hex(12)}", "object": "chat.completion.chunk"}
        self._envelope = identity | {"created": int(time.time()), "model": model}
        yield self._build_chunk({"role": "assistant", "content": ""})

    def write_event(self, event: neutral.ReplyEvent) -> Iterator[dict[str, Any]]:
        if type(event) is neutral.ArgumentsDelta:
            self._lacks_arguments = False
            yield self._build_call_chunk(function={"arguments": event.text})
            return
        if self._lacks_arguments:
            yield self._build_empty_arguments()
        if type(event) is neutral.TextDelta:
            yield self._build_chunk({"content": event.text})
        elif type(event) is neutral.ReasoningDelta:
            self._reasoning.append(event.text)
            yield self._build_chunk({"reasoning_content": event.text})
        elif type(event) is neutral.SignatureDelta:
            detail = {
                "type": "reasoning.text",
                "index": self._signature_count,
                "text": "".join(self._reasoning),
            }
            self._reasoning, self._signature_count = [], self._signature_count + 1
            yield self._build_chunk({"reasoning_details": [detail | {"signature": event.signature}]})
        else:
            self._call_count, self._lacks_arguments = self._call_count + 1, True
            yield self._build_call_chunk(
                id=event.id, type="function", function={"name": event.name, "arguments": ""}
            )

    def write_end(self, stop_reason: neutral.StopReason, usage: Usage) -> Iterator[dict[str, Any]]:
        if self._lacks_arguments:
            yield self._build_empty_arguments()
        yield self._build_chunk({}, stop_reason)
        counts = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": {
                "cached_tokens": usage.cached_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
        yield self._envelope | {"choices": [], "usage": counts}

    def _build_empty_arguments(self) -> dict[str, Any]:
        self._lacks_arguments = False
        return self._build_call_chunk(function={"arguments": "{}"})

    def _build_call_chunk(self, **fields: Any) -> dict[str, Any]:
        return self._build_chunk({"tool_calls": [{"index": self._call_count - 1, **fields}]})

    def _build_chunk(self, delta: dict[str, Any], finish_reason: str | None = None) -> dict[str, Any]:
        return self._envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def create_reader() -> neutral.EventReader:
    """Return a reader of chat chunks."""
    return _ChunkReader()


def create_writer(request: Request) -> neutral.EventWriter:
    """Return a writer of chat chunks."""
    return _ChunkWriter()


def get_stop_reason(body: dict[str, Any]) -> neutral.StopReason:
    """Return why a chat completion ended."""
    choice = body["choices"][0] if body["choices"] else {"message": {}}
    if choice.get("finish_reason") in quirks.FILTER_FINISH_REASONS or choice["message"].get("refusal"):
        return "content_filter"
    return "length" if choice.get("finish_reason") in ("length", "model_length") else "stop"
