"""The parts of a response body that OpenAI's chat and embeddings APIs share."""

from typing import Any

from runtime_agent.errors import AttemptFault
from runtime_agent.formats import quirks
from runtime_agent.formats.base import Request, Usage
from runtime_agent.formats.json_body import DECODE_ERRORS, SHAPE_ERRORS, decode_object
from runtime_agent.formats.openai_errors import classify_error_body

# A count above these cannot be real. Hosted tools and files add input that the estimate does not see.
_MAX_UNEXPECTED_INPUT_TOKENS = 5_000_000
_MAX_OUTPUT_TOKENS_PER_CHOICE = 1_000_000
_CACHE_FIELDS = frozenset((*quirks.CACHE_READ_FIELDS, *quirks.CACHE_WRITE_FIELDS))


def decode_success_body(content: bytes) -> dict[str, Any]:
    """Decode the body of a 2xx response. Raises `AttemptFault` if it is not JSON, or is an error."""
    try:
        body: dict[str, Any] = decode_object(content)
    except DECODE_ERRORS:
        raise AttemptFault("unreadable", "unreadable (not a JSON object)", 200) from None
    if is_error_body(body):
        raise classify_error_body(body)
    return body


def is_error_body(body: dict[str, Any]) -> bool:
    """Whether `body` is an error object."""
    return bool(body.get("error")) or body.get("object") == "error"


def parse_usage(body: dict[str, Any], request: Request) -> Usage | None:
    """Return the usage in `body`, or None if it is missing, all zeros or implausible for `request`."""
    try:
        usage = body["usage"]
        input_tokens, output_tokens = int(usage["prompt_tokens"]), int(usage.get("completion_tokens") or 0)
        unexplained_tokens = int(usage.get("total_tokens") or 0) - input_tokens - output_tokens
        reasoning_tokens = int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0)
        read_tokens = write_tokens = 0
        for counts in (usage, usage.get("prompt_tokens_details") or {}):
            for name in _CACHE_FIELDS.intersection(counts):
                if name in quirks.CACHE_READ_FIELDS:
                    read_tokens = max(read_tokens, int(counts[name] or 0))
                else:
                    write_tokens = max(write_tokens, int(counts[name] or 0))
    except (*SHAPE_ERRORS, ValueError):
        return None
    cache_tokens = read_tokens + write_tokens
    if cache_tokens and (max(read_tokens, write_tokens) > input_tokens or cache_tokens == unexplained_tokens):
        # This vendor counts the cache beside the prompt, not in it.
        input_tokens, unexplained_tokens = input_tokens + cache_tokens, unexplained_tokens - cache_tokens
    read_tokens = min(read_tokens, input_tokens - write_tokens)  # Gemini counts written tokens as read too
    if unexplained_tokens > 0:
        output_tokens += unexplained_tokens  # thinking, which Gemini and xAI count in the total alone
    parsed = Usage(input_tokens, output_tokens, read_tokens, False, write_tokens, reasoning_tokens)
    return parsed if is_plausible_usage(parsed, request) else None


def is_plausible_usage(usage: Usage, request: Request) -> bool:
    """Whether `usage` is not all zeros, and could be real for `request`."""
    return (
        0
        <= usage.cached_tokens + usage.cache_write_tokens
        <= usage.input_tokens
        <= 10 * request.input_tokens + _MAX_UNEXPECTED_INPUT_TOKENS
        and 0 <= usage.output_tokens <= request.choice_count * _MAX_OUTPUT_TOKENS_PER_CHOICE
        and usage.input_tokens + usage.output_tokens > 0
        and min(usage.cached_tokens, usage.cache_write_tokens) >= 0
    )
