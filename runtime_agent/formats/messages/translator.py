"""The `Translator` of Messages."""

import secrets
from collections.abc import Iterator
from typing import Any

import msgspec

from runtime_agent.errors import UnsupportedError
from runtime_agent.formats import neutral, quirks
from runtime_agent.formats.base import Request, Usage
from runtime_agent.formats.json_body import DECODE_ERRORS, decode_object
from runtime_agent.formats.messages.reply import build_ending, build_message, build_usage, is_truncated
from runtime_agent.formats.neutral import check_fields, get_portable_call_id, omit_none

_KNOWN_FIELDS = (
    "model",
    "messages",
    "system",
    "stream",
    "max_tokens",
    "tools",
    "tool_choice",
    "thinking",
    "output_config",
    "temperature",
    "top_p",
    "stop_sequences",
    "speed",
    "diagnostics",
    "context_management",
    *quirks.HINT_FIELDS,
)
_TOOL_FIELDS = (
    "type",
    "name",
    "description",
    "input_schema",
    "strict",
    "cache_control",
    "eager_input_streaming",
    "defer_loading",
)
_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_REDACTED_PREFIX = "redacted:"  # marks a signature that is the data of a redacted block


def read_prompt(request: Request) -> neutral.Prompt:
    """Return a Messages request in neutral form."""
    body = request.body
    check_fields(body, _KNOWN_FIELDS, "request")
    edits = (body.get("context_management") or {}).get("edits") or ()
    # Another provider's thinking is cleared anyway.
    if any(not edit["type"].startswith("clear_thinking") for edit in edits):
        raise UnsupportedError("the request field 'context_management'")
    if not body["max_tokens"]:
        raise UnsupportedError("max_tokens of 0, which only warms the cache")
    if body["messages"][-1]["role"] == "assistant":
        raise UnsupportedError("a prefilled assistant message")
    output_config, choice = body.get("output_config") or {}, body.get("tool_choice") or {}
    check_fields(output_config, ("effort", "format"), "output_config")
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": body.get("system") or []},
        *body["messages"],
    ]
    prompt = neutral.Prompt(
        [neutral.Turn(message["role"], _read_blocks(message["content"])) for message in messages],
        [_read_tool(tool) for tool in body.get("tools") or ()],
        required_tool=choice.get("name"),
        parallel_tool_calls=False if choice.get("disable_parallel_tool_use") else None,
        reasoning_effort=_read_effort(body.get("thinking") or {}, output_config.get("effort")),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        stop=body.get("stop_sequences") or [],
        user=(body.get("metadata") or {}).get("user_id"),
    )
    if (choice_type := choice.get("type")) in ("auto", "none", "any"):
        prompt.tool_choice = "required" if choice_type == "any" else choice_type
    if output_format := output_config.get("format"):
        schema = output_format["schema"]
        prompt.output_schema = neutral.OutputSchema(schema, strict=_is_strict_schema(schema))
    return prompt


def _read_effort(thinking: dict[str, Any], effort: str | None) -> str | None:
    if effort:
        return "xhigh" if effort == "max" else effort
    if thinking.get("type") == "enabled":
        budget = thinking["budget_tokens"]
        return "low" if budget <= 2048 else "medium" if budget <= 16_384 else "high"
    return None if thinking.get("type", "disabled") == "disabled" else "medium"


def _is_strict_schema(schema: Any) -> bool:
    """Whether OpenAI's strict mode takes `schema`: each object is closed and requires all its properties."""
    if isinstance(schema, list):
        return all(map(_is_strict_schema, schema))
    if not isinstance(schema, dict):
        return True
    types = schema.get("type")
    if "object" in (types if isinstance(types, list) else [types]) and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(schema.get("properties", ()))
    ):
        return False
    return all(map(_is_strict_schema, schema.values()))


def _read_blocks(content: Any) -> list[Any]:
    if isinstance(content, str):
        return [neutral.Text(content)]
    parts: list[neutral.Part] = []
    for block in content or ():
        match block["type"]:
            case "text":
                parts.append(neutral.Text(block["text"]))
            case "tool_use":
                arguments = msgspec.json.encode(block["input"]).decode()
                parts.append(neutral.ToolCall(block["id"], block["name"], arguments))
            case "tool_result":
                output = _read_blocks(block.get("content"))
                parts.append(neutral.ToolResult(block["tool_use_id"], output, bool(block.get("is_error"))))
            case "thinking":
                parts.append(neutral.Reasoning(block["thinking"], block.get("signature")))
            case "redacted_thinking":
                pass  # only its own provider can read it
            case "image":
                parts.append(neutral.Image(_read_source(block["source"])))
            case "document":
                parts.append(_read_document(block))
            case block_type:
                raise UnsupportedError(f"a content block of type {block_type[:64]!r}")
    return parts


def _read_document(block: dict[str, Any]) -> neutral.Text | neutral.Document:
    if isinstance(citations := block.get("citations"), dict) and citations.get("enabled"):
        raise UnsupportedError("a document with citations")
    if (source := block["source"]).get("type") == "text":
        return neutral.Text(source["data"])
    return neutral.Document(_read_source(source), block.get("title"))


def _read_source(source: dict[str, Any]) -> str:
    match source:
        case {"type": "base64", "media_type": media_type, "data": data}:
            return f"data:{media_type};base64,{data}"
        case {"type": "url", "url": str(url)}:
            return url
    raise UnsupportedError(f"a source of type {str(source.get('type'))[:64]!r}")


def _read_tool(tool: dict[str, Any]) -> neutral.Tool:
    if tool.get("type") not in (None, "custom"):
        raise UnsupportedError(f"the vendor's tool {str(tool['type'])[:64]!r}")
    check_fields(tool, _TOOL_FIELDS, "tool")
    is_strict = bool(tool.get("strict")) and _is_strict_schema(tool["input_schema"])
    return neutral.Tool(tool["name"], tool.get("description"), tool["input_schema"], is_strict)


def write_prompt(prompt: neutral.Prompt) -> dict[str, Any]:
    """Return a Messages request body."""
    if prompt.output_schema and prompt.output_schema.schema is None:
        raise UnsupportedError("JSON output with no schema")
    system_turns = neutral.merge_turns(turn for turn in prompt.turns if turn.role == "system")
    system = [_write_block(part) for turn in system_turns for part in turn.parts]
    turns = neutral.merge_turns(
        neutral.Turn(
            turn.role, [part for part in turn.parts if type(part) is not neutral.Reasoning or part.signature]
        )
        for turn in prompt.turns
        if turn.role != "system"
    )
    if not turns or turns[-1].role == "assistant":
        raise UnsupportedError("a conversation that does not end with a user message or a tool's result")
    tools = [
        omit_none(
            name=tool.name,
            description=tool.description or None,
            input_schema={"type": "object"}
            | (_relax_schema(tool.parameters) if tool.strict else tool.parameters),
            strict=tool.strict or None,
        )
        for tool in prompt.tools
    ]
    effort = {"none": None, "minimal": "low"}.get(prompt.reasoning_effort or "none", prompt.reasoning_effort)
    output_format = prompt.output_schema and {
        "type": "json_schema",
        "schema": _relax_schema(prompt.output_schema.schema),
    }
    # The API rejects thinking beside a forced tool call, sampling beside thinking, and both sampling fields.
    is_thinking = bool(effort) and not (prompt.required_tool or prompt.tool_choice == "required")
    return omit_none(
        system=system or None,
        messages=[_write_message(turn) for turn in turns],
        tools=tools or None,
        tool_choice=_write_tool_choice(prompt) if tools else None,
        thinking={"type": "adaptive"} if is_thinking else None,
        output_config=omit_none(effort=effort, format=output_format) or None,
        temperature=None if is_thinking or prompt.temperature is None else min(1.0, prompt.temperature),
        top_p=None if is_thinking or prompt.top_p == 1 or prompt.temperature is not None else prompt.top_p,
        stop_sequences=prompt.stop or None,
        metadata={"user_id": prompt.user} if prompt.user else None,
    )


def _relax_schema(schema: Any) -> Any:
    """Move the constraints that the API rejects into descriptions, as Anthropic's own SDK does."""
    if isinstance(schema, list):
        return list(map(_relax_schema, schema))
    if not isinstance(schema, dict):
        return schema
    relaxed, constraints = {}, []
    for name, value in schema.items():
        if name in quirks.UNENFORCED_SCHEMA_KEYWORDS:
            constraints.append(f"{name}: {msgspec.json.encode(value).decode()}")
        elif name in ("properties", "$defs", "definitions"):
            relaxed[name] = {key: _relax_schema(subschema) for key, subschema in value.items()}
        else:
            relaxed[name] = _relax_schema(value) if name in ("items", "anyOf", "allOf", "oneOf") else value
    if constraints:
        return relaxed | {
            "description": f"{schema.get('description', '')} ({', '.join(constraints)})".strip()
        }
    return relaxed


def _write_tool_choice(prompt: neutral.Prompt) -> dict[str, Any]:
    if prompt.tool_choice == "none":
        return {"type": "none"}
    choice_type = "tool" if prompt.required_tool else "any" if prompt.tool_choice == "required" else "auto"
    is_serial = prompt.parallel_tool_calls is False
    return omit_none(type=choice_type, name=prompt.required_tool, disable_parallel_tool_use=is_serial or None)


def _write_message(turn: neutral.Turn) -> dict[str, Any]:
    results: list[dict[str, Any]] = []  # they must come before any other block
    other_blocks: list[dict[str, Any]] = []
    for part in turn.parts:
        (results if type(part) is neutral.ToolResult else other_blocks).append(_write_block(part))
    return {"role": turn.role, "content": results + other_blocks}


def _write_block(part: neutral.Part) -> dict[str, Any]:
    if type(part) is neutral.Text:
        return {"type": "text", "text": part.text}
    if type(part) is neutral.ToolCall:
        try:
            arguments = decode_object(part.arguments)
        except DECODE_ERRORS:
            raise UnsupportedError("a tool call whose arguments are not a JSON object") from None
        return {
            "type": "tool_use",
            "id": get_portable_call_id(part.id),
            "name": part.name,
            "input": arguments,
        }
    if type(part) is neutral.ToolResult:
        content = [
            _write_block(item) for item in part.parts if type(item) is not neutral.Text or item.text.strip()
        ]
        call_id = get_portable_call_id(part.call_id)
        return {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": part.is_error}
    if type(part) is neutral.Image:
        return {"type": "image", "source": _write_source(part.url)}
    if type(part) is neutral.Document:
        source = _write_source(part.url)
        if source.get("media_type", "application/pdf") != "application/pdf":
            raise UnsupportedError("a document that is not a PDF")
        return omit_none(type="document", source=source, title=part.filename)
    if part.signature and part.signature.startswith(_REDACTED_PREFIX):
        return {"type": "redacted_thinking", "data": part.signature.removeprefix(_REDACTED_PREFIX)}
    return {"type": "thinking", "thinking": part.text, "signature": part.signature}


def _write_source(url: str) -> dict[str, Any]:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    media_type, separator, data = url.removeprefix("data:").partition(";base64,")
    if not separator:
        raise UnsupportedError("a data URL that is not base64")
    return {"type": "base64", "media_type": media_type.partition(";")[0], "data": data}


class _EventReader:
    def __init__(self) -> None:
        self.model = ""
        self._tool_indexes: set[int] = set()  # server tools have input too, which is not the caller's to run

    def read_chunk(self, chunk: dict[str, Any]) -> Iterator[neutral.ReplyEvent]:
        match chunk["type"]:
            case "content_block_delta":
                delta = chunk["delta"]
                match delta["type"]:
                    case "text_delta" if delta["text"]:
                        yield neutral.TextDelta(delta["text"])
                    case "thinking_delta" if delta["thinking"]:
                        yield neutral.ReasoningDelta(delta["thinking"])
                    case "signature_delta" if delta["signature"]:
                        yield neutral.SignatureDelta(delta["signature"])
                    case "input_json_delta" if delta["partial_json"] and chunk["index"] in self._tool_indexes:
                        yield neutral.ArgumentsDelta(delta["partial_json"])
            case "content_block_start":
                block = chunk["content_block"]
                if block["type"] == "tool_use":
                    self._tool_indexes.add(chunk["index"])
                    yield neutral.ToolCallStart(block["id"], block["name"])
                    if block.get("input"):
                        yield neutral.ArgumentsDelta(msgspec.json.encode(block["input"]).decode())
                elif block["type"] == "redacted_thinking":
                    yield neutral.SignatureDelta(_REDACTED_PREFIX + block["data"])
                elif block["type"] == "text" and block["text"]:
                    yield neutral.TextDelta(block["text"])
            case "message_start":
                self.model = chunk["message"].get("model") or ""

    def flush(self) -> tuple[()]:
        return ()


class _EventWriter:
    def __init__(self) -> None:
        self._index = -1
        self._open_type: str | None = None

    def write_start(self, model: str) -> Iterator[dict[str, Any]]:
        yield {"type": "message_start", "message": build_message(f"msg_{secrets.token_hex(12)}", model)}

    def write_event(self, event: neutral.ReplyEvent) -> Iterator[dict[str, Any]]:
        if type(event) is neutral.TextDelta:
            if self._open_type != "text":
                yield from self._start_block(type="text", text="", citations=None)
            yield self._build_delta({"type": "text_delta", "text": event.text})
        elif type(event) is neutral.ArgumentsDelta:
            yield self._build_delta({"type": "input_json_delta", "partial_json": event.text})
        elif type(event) is neutral.ToolCallStart:
            call_id, caller = get_portable_call_id(event.id), {"type": "direct"}
            yield from self._start_block(
                type="tool_use", id=call_id, name=event.name, input={}, caller=caller
            )
        else:
            if self._open_type != "thinking":
                yield from self._start_block(type="thinking", thinking="", signature="")
            if type(event) is neutral.ReasoningDelta:
                yield self._build_delta({"type": "thinking_delta", "thinking": event.text})
            else:
                yield self._build_delta({"type": "signature_delta", "signature": event.signature})
                yield from self._stop_block()

    def write_end(self, stop_reason: neutral.StopReason, usage: Usage) -> Iterator[dict[str, Any]]:
        yield from self._stop_block()
        yield {
            "type": "message_delta",
            "delta": build_ending(_STOP_REASONS[stop_reason]),
            "usage": build_usage(usage),
        }
        yield {"type": "message_stop"}

    def _start_block(self, **block: Any) -> Iterator[dict[str, Any]]:
        yield from self._stop_block()
        self._index, self._open_type = self._index + 1, block["type"]
        yield {"type": "content_block_start", "index": self._index, "content_block": block}

    def _stop_block(self) -> Iterator[dict[str, Any]]:
        if self._open_type:
            self._open_type = None
            yield {"type": "content_block_stop", "index": self._index}

    def _build_delta(self, delta: dict[str, Any]) -> dict[str, Any]:
        return {"type": "content_block_delta", "index": self._index, "delta": delta}


def create_reader() -> neutral.EventReader:
    """Return a reader of Messages events."""
    return _EventReader()


def create_writer(request: Request) -> neutral.EventWriter:
    """Return a writer of Messages events."""
    return _EventWriter()


def get_stop_reason(body: dict[str, Any]) -> neutral.StopReason:
    """Return why a message ended."""
    if is_truncated(body):
        return "length"
    return "content_filter" if body.get("stop_reason") == "refusal" else "stop"
