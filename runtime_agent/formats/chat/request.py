"""Validates a chat request, and adapts it to a deployment."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from runtime_agent.errors import RequestRefused
from runtime_agent.formats import quirks
from runtime_agent.formats.base import BodyOptions, Request, RequestSettings
from runtime_agent.formats.json_body import apply_field_repairs, apply_params
from runtime_agent.formats.signatures import is_tagged

_OUTPUT_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")


class _ContentPart(msgspec.Struct, gc=False):
    type: str
    text: str | None = None


class _ChatMessage(msgspec.Struct, gc=False):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_ContentPart] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    reasoning_details: Any = None

    def __post_init__(self) -> None:
        if self.content is None and self.role not in ("assistant", "function"):
            raise ValueError(f'a {self.role} message needs "content"')


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class ChatRequestFields(msgspec.Struct):
    """The fields that we validate: some servers answer 500 to a bad one, which counts against the breaker."""

    messages: Annotated[list[_ChatMessage], msgspec.Meta(min_length=1)]
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    function_call: str | dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Annotated[int, msgspec.Meta(ge=1, le=128)] | None = None
    max_tokens: Annotated[int, msgspec.Meta(ge=1)] | None = None
    max_completion_tokens: Annotated[int, msgspec.Meta(ge=1)] | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0)] | None = None
    top_p: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None


def validate_chat_request(body: Mapping[str, Any]) -> ChatRequestFields:
    """Return the validated fields of `body`. Raises `RequestRefused` if one is malformed."""
    try:
        return msgspec.convert(body, ChatRequestFields)
    except msgspec.ValidationError as error:
        raise RequestRefused(f"invalid chat request: {error}") from None


def build_chat_body(request: Request, settings: RequestSettings, options: BodyOptions) -> dict[str, Any]:
    """Return the caller's body with the fields that the deployment owns replaced."""
    body = {**request.body, "model": settings.upstream_model}
    stream_options = body.pop("stream_options", None)
    body.pop("stream", None)
    if request.streamed:
        body["stream"] = True
        if settings.stream_usage:
            body["stream_options"] = {**(stream_options or {}), "include_usage": True}
    if settings.params:
        apply_params(body, settings.params)
    if settings.params or settings.max_tokens_field or options.output_limit != request.output_limit:
        _set_output_limit(body, settings, options.output_limit)
    if settings.field_repairs:
        apply_field_repairs(body, settings.field_repairs)
    if not options.keeps_reasoning:
        body["messages"] = list(map(_drop_reasoning, body["messages"]))
    elif request.has_signatures:
        body["messages"] = list(map(_drop_translated_reasoning, body["messages"]))
    if settings.needs_thought_signatures:
        body["messages"] = list(map(_add_thought_signature, body["messages"]))
    if options.is_degraded and settings.fallback_prompt:
        body["messages"] = _add_instruction(body["messages"], settings.fallback_prompt)
    return body


def _drop_translated_reasoning(message: dict[str, Any]) -> dict[str, Any]:
    """Drop reasoning that a provider of another format made, which a chat provider would reject."""
    match message.get("reasoning_details"):
        case [{"signature": signature}, *_] if is_tagged(signature):
            return _drop_reasoning(message)
    return message


def _drop_reasoning(message: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in message.items() if name not in quirks.REASONING_FIELDS}


def _add_thought_signature(message: dict[str, Any]) -> dict[str, Any]:
    first_call, *other_calls = message.get("tool_calls") or [None]
    if first_call is None or first_call.get("extra_content"):
        return message
    return message | {
        "tool_calls": [first_call | {"extra_content": quirks.THOUGHT_SIGNATURE_PLACEHOLDER}, *other_calls]
    }


def _set_output_limit(body: dict[str, Any], settings: RequestSettings, output_limit: float | None) -> None:
    """Send one limit, under the name that the model's settings use, or else under the caller's."""
    present_names = [name for name in _OUTPUT_LIMIT_FIELDS if body.pop(name, None)]
    configured_names = [name for name in present_names if name in settings.params]
    name = settings.max_tokens_field or (configured_names or present_names or ["max_tokens"])[-1]
    is_removed = not present_names and None in (
        settings.params.get(field, True) for field in _OUTPUT_LIMIT_FIELDS
    )
    if output_limit and not is_removed:
        body[name] = output_limit


def _add_instruction(messages: list[dict[str, Any]], instruction: str) -> list[dict[str, Any]]:
    """Extend an existing system message, because many chat templates accept one, at index 0."""
    first, *others = messages
    if first["role"] not in ("system", "developer"):
        return [{"role": "system", "content": instruction}, *messages]
    content = first["content"]
    if isinstance(content, str):
        return [{**first, "content": f"{content}\n\n{instruction}"}, *others]
    return [{**first, "content": [*content, {"type": "text", "text": instruction}]}, *others]
