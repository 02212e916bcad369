"""Parses and builds complete chat completions."""

import math
import os
import time
from typing import Any, Literal

import msgspec

from runtime_agent.errors import AttemptFault
from runtime_agent.formats import quirks
from runtime_agent.formats.base import TEMPLATE_MODEL, ParsedReply, Request, Usage
from runtime_agent.formats.json_body import SHAPE_ERRORS
from runtime_agent.formats.openai_body import parse_usage
from runtime_agent.formats.openai_errors import classify_failed_choice
from runtime_agent.formats.tokens import estimate_text_tokens

# Audio and images are not billed by their encoded length, and `reasoning_details` repeats `reasoning`.
_ESTIMATED_FIELDS = ("tool_calls", "function_call", "refusal", "reasoning_content", "reasoning")


def parse_completion(request: Request, body: dict[str, Any]) -> ParsedReply:
    """Parse a decoded chat completion. Raises `AttemptFault` if it is not one."""
    try:
        choices = body["choices"]
        fault: Literal["empty", "content_filter"] | None = "empty"
        texts, error = [], None
        for choice in choices:
            message, finish_reason = choice.get("message") or {}, choice.get("finish_reason")
            if finish_reason in quirks.ERROR_FINISH_REASONS:
                error = classify_failed_choice(choice)
                break
            texts.append(text := get_message_text(message))
            for call in message.get("tool_calls") or ():
                call["id"] = call.get("id") or create_call_id()
            if finish_reason in quirks.FILTER_FINISH_REASONS or message.get("refusal"):
                fault = "content_filter"
            elif text.strip() or any(map(message.get, quirks.ANSWER_FIELDS)):
                fault = None
                break
        usage = parse_usage(body, request) or _estimate_usage(request, choices)
        is_truncated = fault is None and finish_reason == "length"
        return ParsedReply(body, texts[0] if texts else "", usage, fault, error, is_truncated)
    except SHAPE_ERRORS:
        raise AttemptFault("unreadable", "unreadable (not a chat completion)", 200) from None


def build_template_reply(request: Request, text: str) -> ParsedReply | None:
    """Return `text` as a completion, or None if `request` requires a tool call or structured output."""
    get_field = request.body.get
    requires_tool_call = any(
        get_field(name) not in (None, "auto", "none") for name in ("tool_choice", "function_call")
    )
    if requires_tool_call or (get_field("response_format") or {}).get("type", "text") != "text":
        return None
    message = {"role": "assistant", "content": text, "refusal": None}
    body = {
        "id": "chatcmpl-template",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": TEMPLATE_MODEL,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }
    return ParsedReply(body, text, Usage())


def create_call_id() -> str:
    """Return an id for a tool call that has none, as Gemini's may not."""
    return f"call_{os.urandom(12).hex()}"


def get_message_text(message: dict[str, Any]) -> str:
    """Return the text of a message or a delta, whose content is a string or a list of parts."""
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)


def _estimate_usage(request: Request, choices: list[dict[str, Any]]) -> Usage:
    output_tokens = 0.0
    for choice in choices:
        message = choice.get("message") or {}
        output_tokens += estimate_text_tokens(get_message_text(message))
        if isinstance(parts := message.get("content"), list):  # Mistral's thinking
            output_tokens += sum(
                estimate_text_tokens(get_message_text({"content": part.get("thinking")})) for part in parts
            )
        for value in filter(None, map(message.get, _ESTIMATED_FIELDS)):
            text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
            output_tokens += estimate_text_tokens(text)
    return Usage(request.input_tokens, math.ceil(output_tokens), estimated=True)
