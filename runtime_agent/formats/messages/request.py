"""Validates a Messages request, and adapts it to a deployment."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from runtime_agent.errors import RequestRefused
from runtime_agent.formats import quirks
from runtime_agent.formats.base import BodyOptions, Format, Request, RequestSettings
from runtime_agent.formats.json_body import (
    SHAPE_ERRORS,
    apply_field_repairs,
    apply_params,
    list_parts,
    set_nested_field,
)
from runtime_agent.formats.signatures import get_own_signature, get_signature_field

# The version that accepts sampling fields, and that compatible servers implement.
DEFAULT_VERSION = "2023-06-01"
DEFAULT_MAX_TOKENS = 32_000
_MIN_THINKING_TOKENS = 1024
_VERSION_HEADER = "anthropic-version"
_SAMPLING_FIELDS = ("temperature", "top_p", "top_k")
_REASONING_TYPES = ("thinking", "redacted_thinking")
_ATTACHMENT_TYPES = {"image": "image_url", "document": "file"}


class _Block(msgspec.Struct, gc=False):
    type: str


class _Thinking(_Block):
    budget_tokens: int = 0


class _Message(msgspec.Struct, gc=False):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Block]


class _RequestFields(msgspec.Struct):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    max_tokens: Annotated[int, msgspec.Meta(ge=0, le=10**12)]
    system: str | list[_Block] | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: _Block | None = None
    thinking: _Thinking | None = None
    output_config: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    stop_sequences: list[str] | None = None
    stream: bool | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0)] | None = None
    top_p: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None


def parse_messages_request(messages_format: Format, body: Mapping[str, Any], streamed: bool) -> Request:
    """Validate `body`, and return it with its neutral facts. Raises `RequestRefused` if it is malformed."""
    try:
        fields = msgspec.convert(body, _RequestFields)
        view = _build_routing_view(body, fields)
    except msgspec.ValidationError as error:
        raise RequestRefused(f"invalid Messages request: {error}") from None
    except SHAPE_ERRORS:
        raise RequestRefused("invalid Messages request: a content block is malformed") from None
    assistant_block_types = {
        block.type
        for message in fields.messages
        if message.role == "assistant" and isinstance(message.content, list)
        for block in message.content
    }
    return Request(
        messages_format,
        body,
        streamed,
        output_limit=fields.max_tokens or None,
        routing_view=view,
        has_signatures=not assistant_block_types.isdisjoint(_REASONING_TYPES),
        is_stateful=isinstance(container := body.get("container"), str)
        or bool(isinstance(container, dict) and container.get("id")),
    )


def _build_routing_view(body: Mapping[str, Any], fields: _RequestFields) -> dict[str, Any]:
    messages = [{"role": "system", "content": _add_view_parts([], list_parts(body.get("system")))}]
    for message in body["messages"]:
        content = message["content"]
        if not isinstance(content, str):
            other_blocks = [block for block in content if block["type"] != "tool_result"]
            if len(other_blocks) < len(content):
                results = [block for block in content if block["type"] == "tool_result"]
                messages.append({"role": "tool", "content": _add_view_parts([], results)})
                if not other_blocks:
                    continue
            content = _add_view_parts([], other_blocks)
        messages.append({"role": message["role"], "content": content})
    has_schema = (fields.output_config or {}).get("format") or body.get("output_format")
    return {
        "model": body.get("model"),
        "user": (fields.metadata or {}).get("user_id"),
        "messages": messages,
        "tools": fields.tools,
        "max_tokens": fields.max_tokens,
        "response_format": {"type": "json_schema"} if has_schema else None,
    }


def _add_view_parts(parts: list[dict[str, Any]], blocks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Append the chat content parts that stand for `blocks` to `parts`, and return it."""
    for block in blocks:
        block_type = block["type"]
        if block_type == "text":
            parts.append(block)
        elif block_type == "tool_result":
            _add_view_parts(parts, list_parts(block.get("content")))
        elif block_type in _ATTACHMENT_TYPES and block["source"].get("type") != "text":
            parts.append({"type": _ATTACHMENT_TYPES[block_type]})
        elif block_type not in _REASONING_TYPES:  # earlier reasoning is not billed as input
            parts.append({"type": "text", "text": msgspec.json.encode(block).decode()})
    return parts


def get_headers(request: Request) -> tuple[str, ...]:
    """Return the caller's `anthropic-*` headers, with a version if it gave none."""
    headers = {_VERSION_HEADER: DEFAULT_VERSION, **request.headers}
    return tuple(map(": ".join, headers.items()))


def build_messages_body(request: Request, settings: RequestSettings, options: BodyOptions) -> dict[str, Any]:
    """Return the caller's body with the fields that the deployment owns replaced."""
    body = {**request.body, "model": settings.upstream_model}
    if request.streamed or "stream" in body:
        body["stream"] = request.streamed
    if settings.params:
        _apply_model_params(body, settings.params, request.headers.get(_VERSION_HEADER, DEFAULT_VERSION))
    if (limit := body.get("max_tokens")) != 0:  # which only warms the cache
        body["max_tokens"] = options.output_limit or limit or settings.max_output_tokens or DEFAULT_MAX_TOKENS
    if request.has_signatures:
        body["messages"] = [
            _keep_own_reasoning(message, settings.provider, options.is_home) for message in body["messages"]
        ]
    if thinking := body.get("thinking"):
        _adapt_thinking(body, thinking, is_limit_lowered=body["max_tokens"] != request.output_limit)
    if options.is_degraded and settings.fallback_prompt:
        # A change to `system` would invalidate the cache and earlier thinking blocks.
        instruction = {"role": "user", "content": settings.fallback_prompt}
        index = len(body["messages"]) - (body["messages"][-1]["role"] == "assistant")
        body["messages"] = [*body["messages"][:index], instruction, *body["messages"][index:]]
    if settings.field_repairs:
        apply_field_repairs(
            body, {name: None for name, replacement in settings.field_repairs.items() if not replacement}
        )
    return body


def _apply_model_params(body: dict[str, Any], params: dict[str, Any], version: str) -> None:
    """Set the params that have an equivalent. They are named as in chat."""
    for name, value in params.items():
        if name == "reasoning_effort":
            set_nested_field(body, "output_config", "effort", value)
        elif name == "stop":
            apply_params(body, {"stop_sequences": [value] if isinstance(value, str) else value})
        elif name in _SAMPLING_FIELDS:
            if value is None or version == DEFAULT_VERSION:
                apply_params(body, {name: value})
        elif name not in quirks.CHAT_PARAMS:
            apply_params(body, {name: value})


def _keep_own_reasoning(message: dict[str, Any], provider: str, is_home: bool) -> dict[str, Any]:
    if message["role"] != "assistant" or isinstance(message["content"], str):
        return message
    blocks = []
    for block in message["content"]:
        if (field := get_signature_field(block)) is None:
            blocks.append(block)
        elif signature := get_own_signature(block.get(field), provider, is_home):
            blocks.append(block | {field: signature})
    return message | {"content": blocks or "(no output)"}


def _adapt_thinking(body: dict[str, Any], thinking: dict[str, Any], is_limit_lowered: bool) -> None:
    """Keep a fixed thinking budget valid after our own changes, which the API would otherwise reject."""
    if thinking["type"] != "enabled":
        return
    if is_limit_lowered and thinking.get("budget_tokens", 0) >= body["max_tokens"]:
        budget = max(_MIN_THINKING_TOKENS, body["max_tokens"] // 2)
        body["thinking"] = (
            thinking | {"budget_tokens": budget} if budget < body["max_tokens"] else {"type": "disabled"}
        )
    turn_start = None
    for message in body["messages"]:
        blocks = [] if isinstance(message["content"], str) else message["content"]
        if message["role"] == "assistant":
            turn_start = turn_start or blocks
        elif not any(block["type"] == "tool_result" for block in blocks):
            turn_start = None
    # A tool loop that another model began has no thinking block at its start.
    if (
        turn_start
        and not any(map(get_signature_field, turn_start))
        and any(block["type"] == "tool_use" for block in turn_start)
    ):
        body["thinking"] = {"type": "disabled"}
