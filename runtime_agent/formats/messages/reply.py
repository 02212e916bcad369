"""Parses and builds complete messages."""

import math
from typing import Any, Literal

import msgspec

from runtime_agent.errors import AttemptFault
from runtime_agent.formats.base import TEMPLATE_MODEL, ParsedReply, Request, Usage
from runtime_agent.formats.json_body import SHAPE_ERRORS
from runtime_agent.formats.openai_body import is_plausible_usage
from runtime_agent.formats.tokens import estimate_text_tokens

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


def parse_message(request: Request, body: dict[str, Any]) -> ParsedReply:
    """Parse a decoded message. Raises `AttemptFault` if it is not one."""
    try:
        blocks, stop_reason = body["content"], body.get("stop_reason")
        text = "".join([block["text"] for block in blocks if block["type"] == "text"])
        fault: Literal["empty", "content_filter"] | None = None
        if stop_reason == "refusal":
            fault = "content_filter"
        elif not (text.strip() or any(block["type"] != "text" for block in blocks) or _may_be_empty(request)):
            fault = "empty"
        error = (
            AttemptFault("invalid", "invalid (the output broke its schema)", 200)
            if stop_reason == "schema_enforcement_failed"
            else None
        )
        return ParsedReply(body, text, _parse_usage(request, body), fault, error, is_truncated(body))
    except (*SHAPE_ERRORS, ValueError):
        raise AttemptFault("unreadable", "unreadable (not a message)", 200) from None


def is_truncated(body: dict[str, Any]) -> bool:
    """Whether a message ended at its output limit, or at the end of the context window."""
    return body.get("stop_reason") in ("max_tokens", "model_context_window_exceeded")


def _may_be_empty(request: Request) -> bool:
    """Whether the model may rightly say nothing: after a tool's result, or when only the cache is warmed."""
    content = request.body["messages"][-1]["content"]
    is_tool_result = not isinstance(content, str) and any(block["type"] == "tool_result" for block in content)
    return request.body.get("max_tokens") == 0 or (is_tool_result and request.routing_view is not None)


def _parse_usage(request: Request, body: dict[str, Any]) -> Usage:
    counts = body.get("usage") or {}
    # The top level leaves out iterations that compact the context. An advisor's have another model's prices.
    parts = [counts, *(part for part in counts.get("iterations") or () if part.get("type") == "compaction")]
    uncached, read, written, output = (
        sum(int(part.get(name) or 0) for part in parts)
        for name in (
            "input_tokens",
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
            "output_tokens",
        )
    )
    usage = Usage(uncached + read + written, output, read, False, written)
    if not is_plausible_usage(usage, request):
        usage = Usage(request.input_tokens, estimated=True)
    elif body.get("stop_reason"):
        return usage
    # A stream that ended early has reported its input, but not its output.
    texts = (
        block.get("text") or block.get("thinking") or msgspec.json.encode(block.get("input", "")).decode()
        for block in body["content"]
    )
    output_tokens = max(usage.output_tokens, math.ceil(sum(map(estimate_text_tokens, texts))))
    return msgspec.structs.replace(usage, output_tokens=output_tokens, estimated=True)


def build_template_reply(request: Request, text: str) -> ParsedReply | None:
    """Return `text` as a message, or None if `request` requires a tool call or structured output."""
    requires_tool_call = (request.body.get("tool_choice") or {}).get("type") in ("any", "tool")
    if requires_tool_call or request.get_routing_view()["response_format"]:
        return None
    body = build_message("msg_template", TEMPLATE_MODEL)
    return ParsedReply(
        body | {"content": [{"type": "text", "text": text, "citations": None}], "stop_reason": "end_turn"},
        text,
        Usage(),
    )


def build_message(message_id: str, model: str) -> dict[str, Any]:
    """Return a message with no content yet."""
    identity = {"id": message_id, "type": "message", "role": "assistant", "model": model}
    usage = build_usage(Usage()) | dict.fromkeys(("cache_creation", "inference_geo", "service_tier"))
    return identity | build_ending(None) | {"content": [], "usage": usage}


def build_ending(stop_reason: str | None) -> dict[str, Any]:
    """Return the fields of a message that its last delta sets."""
    return {"stop_reason": stop_reason, "stop_sequence": None, "stop_details": None, "container": None}


def build_usage(usage: Usage) -> dict[str, Any]:
    """Return `usage` as a message has it, with the cache beside the input."""
    return {
        "input_tokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": None,
        "server_tool_use": None,
    }


def build_error_body(status: int, body: dict[str, Any]) -> dict[str, Any]:
    """Convert an error in OpenAI's shape. Anthropic's own is unchanged, since clients match its wording."""
    if body.get("type") == "error":
        return body
    error_type = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    error = body["error"]
    return body | {
        "type": "error",
        "error": {"type": error_type, "message": str(error.get("message")), "code": error.get("code")},
    }
