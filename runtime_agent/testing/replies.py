"""Builds the chat and embeddings replies for a `Say` behaviour."""

import base64
import json
import math
import re
import struct
import time
from collections.abc import Iterator
from hashlib import shake_128
from typing import Any
from uuid import uuid4

from runtime_agent.formats.base import Usage
from runtime_agent.formats.tokens import estimate_input_tokens, estimate_text_tokens
from runtime_agent.testing.behaviours import Say

ERROR_BODY = {
    "error": {"message": "Scripted mid-response failure from the fake provider.", "type": "server_error"}
}


def build_completion(behaviour: Say, request: dict[str, Any]) -> dict[str, Any]:
    """Build a non-streaming chat completion for `request`."""
    message: dict[str, Any] = {"role": "assistant", "content": _get_text(behaviour, request), "refusal": None}
    if behaviour.reasoning is not None:
        message["reasoning_content"] = behaviour.reasoning
    if behaviour.tool_calls:
        message["tool_calls"] = _build_tool_calls(behaviour)
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": get_finish_reason(behaviour)}
    body = _build_envelope("chat.completion", request) | {"choices": [choice]}
    return body | {"usage": _build_usage(behaviour, request)} if behaviour.usage else body


def build_chunks(behaviour: Say, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the chunks of a streaming chat completion, stopping early if `behaviour.cut` is set."""
    envelope = _build_envelope("chat.completion.chunk", request)

    def build_chunk(finish_reason: str | None = None, **delta: Any) -> dict[str, Any]:
        return envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield build_chunk(role="assistant", content=None)
    if behaviour.reasoning is not None:
        yield build_chunk(reasoning_content=behaviour.reasoning)
    for word in list_words(behaviour, request):
        yield build_chunk(content=word)
    if behaviour.cut:
        return
    for index, call in enumerate(_build_tool_calls(behaviour)):
        name, arguments = call["function"].values()
        yield build_chunk(tool_calls=[call | {"index": index, "function": {"name": name, "arguments": ""}}])
        for part in (arguments[:4], arguments[4:]):
            yield build_chunk(tool_calls=[{"index": index, "function": {"arguments": part}}])
    yield build_chunk(get_finish_reason(behaviour))
    if behaviour.usage and (request.get("stream_options") or {}).get("include_usage"):
        yield envelope | {"choices": [], "usage": _build_usage(behaviour, request)}


def build_embeddings(behaviour: Say, request: dict[str, Any]) -> dict[str, Any]:
    """Build an embeddings response. Each vector depends only on the model and the input."""
    raw_input = request["input"]
    inputs = [raw_input] if isinstance(raw_input, str) or isinstance(raw_input[0], int) else raw_input
    data = []
    for index, item in enumerate(inputs):
        digest = shake_128(f"{request['model']}:{item}".encode()).digest(request.get("dimensions") or 8)
        vector: Any = [byte / 128 - 1 for byte in digest]
        if request.get("encoding_format") == "base64":
            vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        data.append({"object": "embedding", "index": index, "embedding": vector})
    estimate = math.ceil(sum(estimate_text_tokens(str(item)) for item in inputs))
    tokens = estimate if behaviour.input_tokens is None else behaviour.input_tokens
    body = {"object": "list", "model": request["model"], "data": data}
    return body | {"usage": {"prompt_tokens": tokens, "total_tokens": tokens}} if behaviour.usage else body


def _build_envelope(kind: str, request: dict[str, Any]) -> dict[str, Any]:
    return {
        "id": f"chatcmpl-{uuid4().hex}",
        "object": kind,
        "created": int(time.time()),
        "model": request["model"],
    }


def _get_text(behaviour: Say, request: dict[str, Any]) -> str | None:
    return (
        f"Hello from {request['model']}."
        if behaviour.text is None and not behaviour.tool_calls
        else behaviour.text
    )


def list_words(behaviour: Say, request: dict[str, Any]) -> list[str]:
    """Return the pieces of text that a stream sends before its end or its cut."""
    words = re.findall(r"\s*\S+|\s+", _get_text(behaviour, request) or "")
    return words[: behaviour.cut_after] if behaviour.cut else words


def get_finish_reason(behaviour: Say) -> str:
    """Return the finish reason, as chat names it."""
    return behaviour.finish_reason or ("tool_calls" if behaviour.tool_calls else "stop")


def _build_tool_calls(behaviour: Say) -> list[dict[str, Any]]:
    return [
        {
            "id": f"call_{uuid4().hex}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for name, arguments in behaviour.tool_calls
    ]


def compute_usage(behaviour: Say, request: dict[str, Any], estimated_input_tokens: int) -> Usage:
    """Return the scripted token counts, with estimates for those that are not set."""
    input_tokens, output_tokens = behaviour.input_tokens, behaviour.output_tokens
    if output_tokens is None:
        output = (_get_text(behaviour, request) or "") + str(behaviour.tool_calls or "")
        output_tokens = math.ceil(estimate_text_tokens(output))
    return Usage(
        estimated_input_tokens if input_tokens is None else input_tokens,
        output_tokens,
        behaviour.cached_tokens,
        cache_write_tokens=behaviour.cache_write_tokens,
    )


def _build_usage(behaviour: Say, request: dict[str, Any]) -> dict[str, Any]:
    usage = compute_usage(behaviour, request, estimate_input_tokens(request))
    cache_writes = {"cache_write_tokens": usage.cache_write_tokens} if usage.cache_write_tokens else {}
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens, **cache_writes},
    }
