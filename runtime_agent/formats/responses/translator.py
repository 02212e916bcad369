"""The `Translator` of Responses."""

import secrets
import time
from collections.abc import Iterator
from typing import Any

from runtime_agent.errors import UnsupportedError
from runtime_agent.formats import neutral, quirks
from runtime_agent.formats.base import Request, Usage
from runtime_agent.formats.json_body import list_parts
from runtime_agent.formats.neutral import check_fields, get_portable_call_id, omit_none
from runtime_agent.formats.responses.events import EventBuilder
from runtime_agent.formats.responses.reply import build_message_item, build_response, build_usage, is_filtered
from runtime_agent.formats.responses.request import TRANSLATED_ID_MARK, get_input_items, get_item_type

_KNOWN_FIELDS = (
    "model",
    "input",
    "instructions",
    "stream",
    "stream_options",
    "max_output_tokens",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "text",
    "reasoning",
    "include",
    "temperature",
    "top_p",
    "user",
    "safety_identifier",
    "client_metadata",
    *quirks.HINT_FIELDS,
)
_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}


def read_prompt(request: Request) -> neutral.Prompt:
    """Return a Responses request in neutral form."""
    body = request.body
    check_fields(body, _KNOWN_FIELDS, "request", defaults={"truncation": "disabled"})
    if any("logprobs" in name for name in body.get("include") or ()):
        raise UnsupportedError("log probabilities")
    text_options = body.get("text") or {}
    prompt = neutral.Prompt(
        [
            neutral.Turn("system", [neutral.Text(body.get("instructions") or "")]),
            *map(_read_item, get_input_items(body)),
        ],
        [_read_tool(tool) for tool in body.get("tools") or ()],
        parallel_tool_calls=body.get("parallel_tool_calls"),
        output_schema=neutral.read_output_schema(text_options.get("format") or {}, "text.format"),
        reasoning_effort=(body.get("reasoning") or {}).get("effort"),
        verbosity=text_options.get("verbosity"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        user=body.get("user") or body.get("safety_identifier"),
    )
    match body.get("tool_choice"):
        case None | "auto" | "none" | "required" as choice:
            prompt.tool_choice = choice
        case {"type": "function", "name": name}:
            prompt.required_tool = name
        case {"type": "allowed_tools", "mode": "auto" | "required" as mode, "tools": allowed}:
            names = {tool["name"] for tool in allowed}
            prompt.tools, prompt.tool_choice = [tool for tool in prompt.tools if tool.name in names], mode
        case _:
            raise UnsupportedError("this kind of tool_choice")
    return prompt


def _read_item(item: dict[str, Any]) -> neutral.Turn:
    match get_item_type(item):
        case "message":
            role = item["role"]
            return neutral.Turn(
                role if role in ("user", "assistant") else "system", list(_read_parts(item["content"]))
            )
        case "function_call" if item.get("namespace", item["name"]) in (None, item["name"]):
            return neutral.Turn(
                "assistant", [neutral.ToolCall(item["call_id"], item["name"], item["arguments"] or "{}")]
            )
        case "function_call_output":
            return neutral.Turn(
                "user", [neutral.ToolResult(item["call_id"], list(_read_parts(item["output"])))]
            )
        case "reasoning":
            text = "".join(part["text"] for part in item.get("summary") or ())
            return neutral.Turn("assistant", [neutral.Reasoning(text, item.get("encrypted_content"))])
        case "function_call":
            raise UnsupportedError("a function call in a namespace")
        case item_type:
            raise UnsupportedError(f"an input item of type {item_type[:64]!r}")


def _read_parts(content: Any) -> Iterator[Any]:
    for part in list_parts(content):
        match part:
            case {"type": "text" | "input_text" | "output_text", "text": text} | {
                "type": "refusal",
                "refusal": text,
            }:
                yield neutral.Text(text)
            case {"type": "input_image", "image_url": str(url)}:
                yield neutral.Image(url, None if (detail := part.get("detail")) == "auto" else detail)
            case {"type": "input_file", "file_data": str(url)} | {"type": "input_file", "file_url": str(url)}:
                yield neutral.Document(url, part.get("filename"))
            case {"file_id": str()}:
                raise UnsupportedError("a stored file")
            case _:
                raise UnsupportedError(f"a content part of type {part['type'][:64]!r}")


def _read_tool(tool: dict[str, Any]) -> neutral.Tool:
    if tool.get("type") != "function":
        raise UnsupportedError(f"a tool of type {str(tool.get('type'))[:64]!r}")
    return neutral.read_function(tool)


def write_prompt(prompt: neutral.Prompt) -> dict[str, Any]:
    """Return a Responses request body. It stores nothing, since the caller could not refer to it."""
    if prompt.stop:
        raise UnsupportedError("stop sequences")
    tools = [
        omit_none(
            type="function",
            name=tool.name,
            description=tool.description,
            parameters=tool.parameters,
            strict=tool.strict,
        )
        for tool in prompt.tools
    ]
    tool_choice = (
        {"type": "function", "name": prompt.required_tool} if prompt.required_tool else prompt.tool_choice
    )
    output_format: dict[str, Any] | None = None
    if (output := prompt.output_schema) and output.schema is None:
        output_format = {"type": "json_object"}
    elif output:
        output_format = omit_none(
            type="json_schema",
            name=output.name,
            schema=output.schema,
            strict=output.strict,
            description=output.description,
        )
    return omit_none(
        input=[item for turn in neutral.merge_turns(prompt.turns) for item in _write_items(turn)],
        store=False,
        tools=tools or None,
        tool_choice=tool_choice if tools else None,
        parallel_tool_calls=prompt.parallel_tool_calls if tools else None,
        text=omit_none(format=output_format, verbosity=prompt.verbosity) or None,
        reasoning={"effort": prompt.reasoning_effort} if prompt.reasoning_effort else None,
        include=[_ENCRYPTED_REASONING] if prompt.reasoning_effort else None,
        temperature=prompt.temperature,
        top_p=prompt.top_p,
        safety_identifier=neutral.get_portable_user(prompt.user),
    )


def _write_items(turn: neutral.Turn) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    for part in turn.parts:
        if type(part) is neutral.ToolCall:
            call = {"type": "function_call", "call_id": get_portable_call_id(part.id)}
            items.append(call | {"name": part.name, "arguments": part.arguments})
        elif type(part) is neutral.ToolResult:
            parts = neutral.get_result_parts(part)
            texts = [item.text for item in parts if type(item) is neutral.Text]
            output = "\n".join(texts) if len(texts) == len(parts) else [_write_part(item) for item in parts]
            call_id = get_portable_call_id(part.call_id)
            items.append({"type": "function_call_output", "call_id": call_id, "output": output})
        elif type(part) is neutral.Reasoning:
            if part.signature:
                item_id, _, content = part.signature.partition(":")
                summary = [{"type": "summary_text", "text": part.text}] if part.text else []
                items.append(
                    {"type": "reasoning", "id": item_id, "summary": summary, "encrypted_content": content}
                )
        elif turn.role == "assistant":
            if type(part) is not neutral.Text:
                raise UnsupportedError("an attachment in a message with the role 'assistant'")
            items.append({"role": "assistant", "content": part.text})
        elif items and "role" in items[-1]:
            items[-1]["content"].append(_write_part(part))
        else:
            items.append({"role": turn.role, "content": [_write_part(part)]})
    return items


def _write_part(part: neutral.Text | neutral.Image | neutral.Document) -> dict[str, Any]:
    if isinstance(part, neutral.Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, neutral.Image):
        return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
    if part.url.startswith("data:"):
        return {"type": "input_file", "file_data": part.url, "filename": part.filename or "document.pdf"}
    return {"type": "input_file", "file_url": part.url}


class _EventReader:
    """Streams one function call at a time. A call that overlaps it is emitted whole, once both are done."""

    def __init__(self) -> None:
        self.model = ""
        self._open_call_index: int | str | None = None
        self._streamed_indexes: set[int | str] = set()  # the items whose text or arguments came as deltas
        self._last_call_key = ""
        self._held_events: list[neutral.ReplyEvent] = []

    def read_chunk(self, chunk: dict[str, Any]) -> Iterator[neutral.ReplyEvent]:
        index = chunk["output_index"] if "output_index" in chunk else self._infer_item_key(chunk)
        events = list(self._read_event(chunk["type"].removeprefix("response."), index, chunk))
        if self._open_call_index not in (None, index):
            self._held_events += events
            return
        yield from events
        if chunk["type"] == "response.output_item.done":
            self._open_call_index = None
            yield from self.flush()

    def flush(self) -> list[neutral.ReplyEvent]:
        events, self._held_events = self._held_events, []
        return events

    def _infer_item_key(self, event: dict[str, Any]) -> int | str:
        """Identify the item of an event that has no `output_index`, as llama.cpp's have none."""
        if item := event.get("item"):
            self._last_call_key = item.get("call_id") or self._last_call_key
            return str(item.get("call_id") or item["type"])
        if "function_call" in event["type"]:
            return self._last_call_key
        return "reasoning" if "reasoning" in event["type"] else "message"

    def _read_event(self, name: str, index: int | str, event: dict[str, Any]) -> Iterator[neutral.ReplyEvent]:
        match name:
            case "output_text.delta" | "refusal.delta" if event["delta"]:
                self._streamed_indexes.add(index)
                yield neutral.TextDelta(event["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta" if event["delta"]:
                self._streamed_indexes.add(index)
                yield neutral.ReasoningDelta(event["delta"])
            case "function_call_arguments.delta" if index == self._open_call_index and event["delta"]:
                self._streamed_indexes.add(index)
                yield neutral.ArgumentsDelta(event["delta"])
            case "output_item.added" if (
                event["item"]["type"] == "function_call" and self._open_call_index is None
            ):
                self._open_call_index = index
                yield neutral.ToolCallStart(event["item"]["call_id"], event["item"]["name"])
            case "output_item.done":
                yield from self._read_done_item(index, event["item"])
            case _ if "response" in event:
                self.model = event["response"].get("model") or self.model

    def _read_done_item(self, index: int | str, item: dict[str, Any]) -> Iterator[neutral.ReplyEvent]:
        is_new = index not in self._streamed_indexes
        parts = (
            [*(item.get("summary") or ()), *(item.get("content") or ())]
            if item["type"] in ("message", "reasoning")
            else ()
        )
        text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        if item["type"] == "function_call":
            if index != self._open_call_index:
                yield neutral.ToolCallStart(item["call_id"], item["name"])
            if is_new and item["arguments"]:
                yield neutral.ArgumentsDelta(item["arguments"])
        elif is_new and text:
            yield neutral.TextDelta(text) if item["type"] == "message" else neutral.ReasoningDelta(text)
        if item["type"] == "reasoning" and item.get("encrypted_content"):
            yield neutral.SignatureDelta(f"{item['id']}:{item['encrypted_content']}")


class _EventWriter:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._builder = EventBuilder()
        self._response: dict[str, Any] = {}
        self._items: list[dict[str, Any]] = []
        self._open_item: dict[str, Any] | None = None
        self._texts: list[str] = []  # of the open item

    def write_start(self, model: str) -> Iterator[dict[str, Any]]:
        self._response = build_response(self._request, _create_id("resp"), model)
        return self._builder.start_response(self._response)

    def write_event(self, event: neutral.ReplyEvent) -> Iterator[dict[str, Any]]:
        match event:
            case neutral.TextDelta(text):
                yield from self._extend_item("message", text)
            case neutral.ReasoningDelta(text):
                yield from self._extend_item("reasoning", text)
            case neutral.SignatureDelta(signature):
                if not (self._open_item and self._open_item["type"] == "reasoning"):
                    yield from self._start_item({"type": "reasoning", "id": _create_id("rs"), "summary": []})
                self._items[-1]["encrypted_content"] = signature
                yield from self._end_item()
            case neutral.ToolCallStart(call_id, name):
                identity = {"type": "function_call", "id": _create_id("fc"), "call_id": call_id}
                yield from self._start_item(identity | {"name": name, "arguments": "", "status": "completed"})
            case neutral.ArgumentsDelta(text):
                self._texts.append(text)
                yield self._builder.extend_arguments(len(self._items) - 1, self._items[-1], text)

    def write_end(self, stop_reason: neutral.StopReason, usage: Usage) -> Iterator[dict[str, Any]]:
        reason = _INCOMPLETE_REASONS.get(stop_reason)
        if reason and self._open_item and "status" in self._open_item:
            self._open_item["status"] = "incomplete"
        yield from self._end_item()
        state = (
            {"status": "incomplete", "incomplete_details": {"reason": reason}}
            if reason
            else {"status": "completed", "completed_at": int(time.time())}
        )
        yield self._builder.end_response(
            self._response | state | {"output": self._items, "usage": build_usage(usage)}
        )

    def _extend_item(self, item_type: str, text: str) -> Iterator[dict[str, Any]]:
        if not (self._open_item and self._open_item["type"] == item_type):
            reasoning = {
                "type": "reasoning",
                "id": _create_id("rs"),
                "summary": [{"type": "summary_text", "text": ""}],
            }
            yield from self._start_item(
                reasoning if item_type == "reasoning" else build_message_item(_create_id("msg"), "")
            )
            yield self._builder.start_part(len(self._items) - 1, self._items[-1], 0)
        self._texts.append(text)
        yield self._builder.extend_part(len(self._items) - 1, self._items[-1], 0, text)

    def _start_item(self, item: dict[str, Any]) -> Iterator[dict[str, Any]]:
        yield from self._end_item()
        self._items.append(item)
        self._open_item = item
        yield self._builder.start_item(len(self._items) - 1, item)

    def _end_item(self) -> Iterator[dict[str, Any]]:
        if (item := self._open_item) is None:
            return
        index, text = len(self._items) - 1, "".join(self._texts)
        self._open_item, self._texts = None, []
        if item["type"] == "function_call":
            item["arguments"] = text or "{}"
        elif parts := item.get("content") or item["summary"]:
            parts[0]["text"] = text
            yield from self._builder.end_part(index, item, 0)
        yield from self._builder.end_item(index, item)


def _create_id(prefix: str) -> str:
    return f"{prefix}{TRANSLATED_ID_MARK}{secrets.token_hex(12)}"


def create_reader() -> neutral.EventReader:
    """Return a reader of Responses events."""
    return _EventReader()


def create_writer(request: Request) -> neutral.EventWriter:
    """Return a writer of Responses events."""
    return _EventWriter(request)


def get_stop_reason(body: dict[str, Any]) -> neutral.StopReason:
    """Return why a response ended."""
    if is_filtered(body):
        return "content_filter"
    return "length" if body.get("status") == "incomplete" else "stop"
