"""Parses and builds complete responses."""

import math
import time
from typing import Any, Literal

from runtime_agent.errors import AttemptFault
from runtime_agent.formats.base import TEMPLATE_MODEL, ParsedReply, Request, Usage
from runtime_agent.formats.json_body import SHAPE_ERRORS
from runtime_agent.formats.openai_body import is_plausible_usage
from runtime_agent.formats.openai_errors import classify_error_body
from runtime_agent.formats.responses.request import TRANSLATED_ID_MARK
from runtime_agent.formats.tokens import estimate_text_tokens

# A background response ends after its call, so its usage is never seen.
_ASSUMED_BACKGROUND_TOKENS = 10_000
# The request's fields that a response repeats, with their defaults.
_ECHOED_FIELDS: dict[str, Any] = {
    "frequency_penalty": 0.0,
    "instructions": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "presence_penalty": 0.0,
    "previous_response_id": None,
    "prompt_cache_key": None,
    "reasoning": {"effort": None, "summary": None},
    "safety_identifier": None,
    "service_tier": "default",
    "temperature": 1.0,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_logprobs": 0,
    "top_p": 1.0,
    "truncation": "disabled",
}


def parse_response(request: Request, body: dict[str, Any], streamed_text: str = "") -> ParsedReply:
    """Parse a decoded response. `streamed_text` serves to estimate the usage of a stream that ended early."""
    try:
        items, status = body["output"], body.get("status")
        parts = [part for item in items if item["type"] == "message" for part in item.get("content") or ()]
        text = "".join([part["text"] for part in parts if part["type"] == "output_text"])
        fault: Literal["empty", "content_filter"] | None = None
        if is_filtered(body):
            fault = "content_filter"
        elif not (
            text.strip()
            or any(item["type"] != "message" for item in items)
            or status in ("queued", "in_progress")
        ):
            fault = "empty"
        error = None
        if status in ("failed", "cancelled"):
            error = classify_error_body({"error": body.get("error") or f"the response's status is {status}"})
        usage = _parse_usage(body.get("usage") or {})
        if not is_plausible_usage(usage, request):
            output = streamed_text or text + "".join(str(item.get("arguments", "")) for item in items)
            output_tokens = math.ceil(estimate_text_tokens(output))
            if request.body.get("background") and status in ("queued", "in_progress"):
                output_tokens = (
                    int(body.get("max_output_tokens") or request.output_limit or 0)
                    or _ASSUMED_BACKGROUND_TOKENS
                )
            usage = Usage(request.input_tokens, output_tokens, estimated=True)
        return ParsedReply(body, text, usage, fault, error, fault is None and status == "incomplete")
    except (*SHAPE_ERRORS, ValueError):
        raise AttemptFault("unreadable", "unreadable (not a response)", 200) from None


def is_filtered(body: dict[str, Any]) -> bool:
    """Whether a content filter ended the response, or the model refused."""
    parts = (
        part for item in body["output"] if item["type"] == "message" for part in item.get("content") or ()
    )
    return (body.get("incomplete_details") or {}).get("reason") == "content_filter" or any(
        part["type"] == "refusal" for part in parts
    )


def _parse_usage(counts: dict[str, Any]) -> Usage:
    input_details, output_details = (
        counts.get("input_tokens_details") or {},
        counts.get("output_tokens_details") or {},
    )
    return Usage(
        int(counts.get("input_tokens") or 0),
        int(counts.get("output_tokens") or 0),
        int(input_details.get("cached_tokens") or 0),
        False,
        int(input_details.get("cache_write_tokens") or 0),
        int(output_details.get("reasoning_tokens") or 0),
    )


def build_usage(usage: Usage) -> dict[str, Any]:
    """Return `usage` as a response has it."""
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }


def build_response(request: Request, response_id: str, model: str) -> dict[str, Any]:
    """Return a response to `request` with no output yet. No provider stores it."""
    echoed = _ECHOED_FIELDS.copy()
    for name, default in _ECHOED_FIELDS.items():
        if (value := request.body.get(name)) is not None:
            echoed[name] = default | value if isinstance(default, dict) and isinstance(value, dict) else value
    function_defaults = dict.fromkeys(("description", "parameters", "strict"))
    echoed["tools"] = [
        function_defaults | tool if tool.get("type") == "function" else tool for tool in echoed["tools"]
    ]
    identity = {"id": response_id, "object": "response", "created_at": int(time.time()), "model": model}
    state: dict[str, Any] = {
        "status": "in_progress",
        "completed_at": None,
        "error": None,
        "incomplete_details": None,
        "output": [],
        "usage": None,
    }
    return identity | state | echoed | {"store": False, "background": False}


def build_message_item(item_id: str, text: str) -> dict[str, Any]:
    """Return a complete output message."""
    content = [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}]
    return {"type": "message", "id": item_id, "role": "assistant", "status": "completed", "content": content}


def build_template_reply(request: Request, text: str) -> ParsedReply | None:
    """Return `text` as a response, or None if `request` requires a tool call or structured output."""
    output_format = request.get_routing_view()["response_format"] or {}
    if (
        request.path_suffix  # a compaction, whose output replaces the caller's history
        or request.body.get("tool_choice") not in (None, "auto", "none")
        or output_format.get("type", "text") != "text"
    ):
        return None
    body = build_response(request, f"resp{TRANSLATED_ID_MARK}template", TEMPLATE_MODEL)
    output = [build_message_item(f"msg{TRANSLATED_ID_MARK}template", text)]
    return ParsedReply(
        body | {"status": "completed", "output": output, "usage": build_usage(Usage())}, text, Usage()
    )
