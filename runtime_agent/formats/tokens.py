"""Estimates a request's input tokens without a tokenizer."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

TOKENS_PER_CJK_CHARACTER = 1.3
TOKENS_PER_OTHER_CHARACTER = 0.25
TOKENS_PER_ATTACHMENT = 1000

# The UTF-8 lead bytes of U+3000 to U+D7FF (Han, kana, Hangul) and of the full-width forms.
_CJK_LEAD_BYTES = (*range(0xE3, 0xEE), 0xEF)
_OTHER_BYTES = bytes(byte for byte in range(256) if byte not in _CJK_LEAD_BYTES)


def estimate_text_tokens(text: str) -> float:
    """Estimate the tokens in `text` from its counts of CJK and other characters."""
    if not text.isascii():
        encoded = text.encode(errors="ignore")
        for byte in _CJK_LEAD_BYTES:
            if byte in encoded:  # twelve searches take a fraction of the time of one count
                cjk_count = len(encoded.translate(None, _OTHER_BYTES))
                other_count = len(text) - cjk_count
                return cjk_count * TOKENS_PER_CJK_CHARACTER + other_count * TOKENS_PER_OTHER_CHARACTER
    return len(text) * TOKENS_PER_OTHER_CHARACTER


def estimate_input_tokens(request: Mapping[str, Any]) -> int:
    """Estimate the tokens in the messages, tool calls and tool definitions of an OpenAI chat request."""
    total, json_values = 0.0, [tools] if (tools := request.get("tools")) else []
    for message in request["messages"]:
        content = message.get("content")
        if isinstance(content, str):
            total += estimate_text_tokens(content)
        elif content:
            for part in content:
                text = _get_part_text(part)
                total += TOKENS_PER_ATTACHMENT if text is None else estimate_text_tokens(text)
        if calls := message.get("tool_calls"):
            json_values.append(calls)
    if json_values:  # encoded as one array, whose own brackets and commas do not count
        total += estimate_text_tokens(msgspec.json.encode(json_values).decode())
        total -= (len(json_values) + 1) * TOKENS_PER_OTHER_CHARACTER
    return math.ceil(total)


def get_last_user_text(request: Mapping[str, Any]) -> str:
    """Return the text of the last user message, or "" if there is none."""
    for message in reversed(request["messages"]):
        if message.get("role") == "user":
            content = message.get("content") or ""
            if isinstance(content, str):
                return content
            return "\n".join(filter(None, map(_get_part_text, content)))
    return ""


def list_attachment_types(request: Mapping[str, Any]) -> list[str]:
    """Return the type of each content part of a chat request that is not text."""
    contents = (message.get("content") for message in request["messages"])
    parts = (part for content in contents if content and not isinstance(content, str) for part in content)
    return [part["type"] for part in parts if part.get("type", "text") not in ("text", "refusal", "thinking")]


def _get_part_text(part: Any) -> str | None:
    """Return the text of a content part, or None for an image, audio or file part."""
    text: str | None = part.get("text", part.get("refusal"))
    return text
