"""Validates a Responses request, and adapts it to a deployment."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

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
from runtime_agent.formats.signatures import get_own_signature

# In the id of each item that a translation made, which no provider has stored.
TRANSLATED_ID_MARK = "_gp0"
_MIN_OUTPUT_TOKENS = 16
_ATTACHMENT_TYPES = {"input_image": "image_url", "input_file": "file", "input_audio": "input_audio"}


class _RequestFields(msgspec.Struct):
    input: str | list[dict[str, Any]] | None = None
    instructions: str | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    text: dict[str, Any] | None = None
    reasoning: dict[str, Any] | None = None
    previous_response_id: str | None = None
    conversation: str | dict[str, Any] | None = None
    prompt: dict[str, Any] | None = None
    max_output_tokens: Annotated[int, msgspec.Meta(ge=1, le=10**12)] | None = None
    stream: bool | None = None
    background: bool | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0)] | None = None
    top_p: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None


def parse_responses_request(responses_format: Format, body: Mapping[str, Any], streamed: bool) -> Request:
    """Validate `body`, and return it with its neutral facts. Raises `RequestRefused` if it is malformed."""
    try:
        fields = msgspec.convert(body, _RequestFields)
        items = get_input_items(body)
        messages = [{"role": "system", "content": fields.instructions}, *map(_build_view_message, items)]
    except msgspec.ValidationError as error:
        raise RequestRefused(f"invalid Responses request: {error}") from None
    except SHAPE_ERRORS:
        raise RequestRefused('invalid Responses request: an item of "input" is malformed') from None
    has_state = bool(fields.previous_response_id or fields.conversation or fields.prompt)
    if not (items or has_state or fields.instructions):
        raise RequestRefused('invalid Responses request: it needs "input"')
    view = {
        "model": body.get("model"),
        "user": body.get("user") or body.get("safety_identifier"),
        "messages": messages,
        "tools": fields.tools,
        "max_tokens": fields.max_output_tokens,
        "response_format": (fields.text or {}).get("format"),
    }
    item_types = {get_item_type(item) for item in items}
    return Request(
        responses_format,
        body,
        streamed,
        output_limit=fields.max_output_tokens,
        routing_view=view,
        has_signatures="reasoning" in item_types
        or any(TRANSLATED_ID_MARK in str(item.get("id")) for item in items),
        is_stateful=has_state or bool(item_types & {"item_reference", "compaction"}),
    )


def get_input_items(body: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a request's input as a list of items."""
    items = body.get("input") or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def get_item_type(item: dict[str, Any]) -> str:
    """Return an item's type, which a message or a reference may leave out."""
    return str(item.get("type") or ("message" if "role" in item else "item_reference"))


def _build_view_message(item: dict[str, Any]) -> dict[str, Any]:
    match get_item_type(item):
        case "message":
            return {"role": item["role"], "content": list(_iter_view_parts(item["content"]))}
        case "function_call_output":
            return {"role": "tool", "content": list(_iter_view_parts(item["output"]))}
        case "reasoning" | "compaction":
            return {"role": "assistant"}
    return {"role": "assistant", "content": msgspec.json.encode(item).decode()}


def _iter_view_parts(content: Any) -> Iterator[dict[str, Any]]:
    for part in list_parts(content):
        if attachment_type := _ATTACHMENT_TYPES.get(part["type"]):
            yield {"type": attachment_type}
        else:
            yield {"type": "text", "text": part.get("text") or part.get("refusal") or ""}


def get_headers(request: Request) -> tuple[str, ...]:
    """Return the caller's beta header, if it sent one."""
    return (f"openai-beta: {beta}",) if (beta := request.headers.get("openai-beta")) else ()


def build_responses_body(request: Request, settings: RequestSettings, options: BodyOptions) -> dict[str, Any]:
    """Return the caller's body with the fields that the deployment owns replaced."""
    body = {**request.body, "model": settings.upstream_model}
    if request.streamed or "stream" in body:
        body["stream"] = request.streamed
    is_generation = not request.path_suffix  # the other operations reject sampling fields and limits
    for name, value in settings.params.items() if is_generation else ():  # they are named as in chat
        if name == "reasoning_effort":
            set_nested_field(body, "reasoning", "effort", value)
        elif name == "verbosity":
            set_nested_field(body, "text", "verbosity", value)
        elif name in ("temperature", "top_p") or name not in quirks.CHAT_PARAMS:
            apply_params(body, {name: value})
    if is_generation and options.output_limit and options.output_limit != request.output_limit:
        body["max_output_tokens"] = max(_MIN_OUTPUT_TOKENS, options.output_limit)
    if request.has_signatures:
        body["input"] = list(_keep_own_reasoning(body["input"], settings.provider, options.is_home))
    if options.is_degraded and settings.fallback_prompt:
        body["instructions"] = "\n\n".join(filter(None, (body.get("instructions"), settings.fallback_prompt)))
    if settings.field_repairs:
        apply_field_repairs(body, settings.field_repairs)
    return body


def _keep_own_reasoning(
    items: list[dict[str, Any]], provider: str, is_home: bool
) -> Iterator[dict[str, Any]]:
    """Drop other providers' reasoning. The items that follow it lose their ids, which would require it."""
    follows_dropped_item = False
    for item in items:
        item_type, is_translated = get_item_type(item), TRANSLATED_ID_MARK in str(item.get("id"))
        if item_type == "reasoning":
            signature = get_own_signature(item.get("encrypted_content") or "", provider, is_home)
            follows_dropped_item = signature is None or is_translated
            if not follows_dropped_item:
                yield item | {"encrypted_content": signature or None} if "encrypted_content" in item else item
        elif item_type in ("message", "function_call") and (is_translated or follows_dropped_item):
            yield {name: value for name, value in item.items() if name != "id"}
        else:
            yield item
