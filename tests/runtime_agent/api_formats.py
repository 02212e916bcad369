"""Reads the three formats' replies with the SDKs' own types, and with none of the product's parsing."""

import json
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import anthropic.types.beta as anthropic_types
import pydantic
from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from openai.types import chat as chat_types
from openai.types import responses as responses_types
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase

FORMAT_NAMES = ["chat", "responses", "messages"]
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
_SDK_TYPES = {
    "chat": (CompletionCreateParamsBase, chat_types.ChatCompletion, chat_types.ChatCompletionChunk),
    "responses": (ResponseCreateParamsBase, responses_types.Response, responses_types.ResponseStreamEvent),
    "messages": (
        MessageCreateParamsBase,
        anthropic_types.BetaMessage,
        anthropic_types.BetaRawMessageStreamEvent,
    ),
}
_get_type_adapter = cache(pydantic.TypeAdapter)


class Tokens(NamedTuple):
    input: int  # including both cache counts
    cached: int
    written: int
    output: int


class Answer(NamedTuple):
    text: str
    tool_calls: list  # (name, decoded arguments) pairs
    tokens: Tokens | None


def build_request(format_name, streamed=False, text="Hello there, how are you today?", **fields):
    messages = [{"role": "user", "content": text}]
    required = {
        "chat": {"messages": messages} | ({"stream_options": {"include_usage": True}} if streamed else {}),
        "responses": {"input": messages},
        "messages": {"messages": messages, "max_tokens": 2000},
    }
    return {"model": "auto", "stream": streamed} | required[format_name] | fields


def parse_events(text):
    lines = (line.strip().removeprefix("data:").strip() for line in text.split("\n") if "data:" in line[:7])
    return [json.loads(line) for line in lines if line.startswith("{")]


def validate_request(format_name, body):
    """Raise `pydantic.ValidationError` unless the SDK's request type accepts `body`."""
    _consume_iterators(_get_type_adapter(_SDK_TYPES[format_name][0]).validate_python(body))


def _consume_iterators(value):
    """Pydantic validates an `Iterable` field only as it is read."""
    if isinstance(value, dict | list | Iterator):
        for item in value.values() if isinstance(value, dict) else value:
            _consume_iterators(item)


def validate_reply(format_name, text):
    """Raise `pydantic.ValidationError` unless the SDK's types accept a body, or each event of a stream."""
    _, body_type, event_type = _SDK_TYPES[format_name]
    if events := parse_events(text):
        for event in events:
            _get_type_adapter(event_type).validate_python(event)
    else:
        _get_type_adapter(body_type).validate_json(text)


def read_answer(format_name, text):
    """Return the answer in a body or in a stream."""
    read = {"chat": _read_chat, "responses": _read_response, "messages": _read_message}[format_name]
    answer_text, calls, tokens = read(parse_events(text) or [json.loads(text)])
    return Answer(answer_text, [(name, _decode_arguments(arguments)) for name, arguments in calls], tokens)


def _decode_arguments(arguments):
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


def join_chat_output(bodies):
    """Return the text and the tool calls of the first choice of a completion, or of a list of chunks."""
    text, calls = "", {}
    choices = (choice for body in bodies for choice in body.get("choices") or () if not choice.get("index"))
    for choice in choices:
        message = choice.get("message") or choice.get("delta") or {}
        content = message.get("content") or ""
        text += content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
        for position, call in enumerate(message.get("tool_calls") or ()):
            index = call.get("index", position) if "delta" in choice else position
            name, arguments = calls.get(index, ("", ""))
            function = call.get("function") or {}
            calls[index] = function.get("name") or name, arguments + (function.get("arguments") or "")
    return text, tuple(calls.values())


def read_chat_tokens(bodies):
    if not (usage := next((body["usage"] for body in reversed(bodies) if body.get("usage")), None)):
        return None
    details, prompt = usage.get("prompt_tokens_details") or {}, usage["prompt_tokens"]
    cached = details.get("cached_tokens") or usage.get("num_cached_tokens") or 0
    written = details.get("cache_write_tokens") or 0
    return Tokens(prompt, min(cached, prompt - written), written, usage["total_tokens"] - prompt)


def _read_chat(bodies):
    return *join_chat_output(bodies), read_chat_tokens(bodies)


def _read_response(bodies):
    response = bodies[-1].get("response") or bodies[-1]
    items = response["output"] or [
        body["item"] for body in bodies if body.get("type", "").endswith("item.done")
    ]
    parts = [part for item in items if item["type"] == "message" for part in item["content"] or ()]
    text = "".join(part.get("text") or "" for part in parts)
    if deltas := [body["delta"] for body in bodies if body.get("type") == "response.output_text.delta"]:
        text = "".join(deltas)
    calls = [(item["name"], item["arguments"]) for item in items if item["type"] == "function_call"]
    if not (usage := response.get("usage")):
        return text, calls, None
    details = usage.get("input_tokens_details") or {}
    cached, written = (details.get(name) or 0 for name in ("cached_tokens", "cache_write_tokens"))
    return text, calls, Tokens(usage["input_tokens"], cached, written, usage["output_tokens"])


def _read_message(bodies):
    message = bodies[0].get("message") or bodies[0]
    blocks, usage = {index: dict(block) for index, block in enumerate(message["content"])}, message["usage"]
    for event in bodies[1:]:
        if event["type"] == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif event["type"] == "content_block_delta":
            block = blocks[event["index"]]
            for name in {"text", "partial_json"} & event["delta"].keys():
                block[name] = block.get(name, "") + event["delta"][name]
        elif event["type"] == "message_delta":
            usage = usage | {name: count for name, count in event["usage"].items() if count is not None}
    text = "".join(block["text"] for block in blocks.values() if block["type"] == "text")
    tool_blocks = [block for block in blocks.values() if block["type"] == "tool_use"]
    calls = [(block["name"], block.get("partial_json") or block["input"]) for block in tool_blocks]
    # Anthropic bills a compaction beside the reply, and leaves it out of the top level.
    parts = [usage, *(part for part in usage.get("iterations") or () if part["type"] == "compaction")]
    uncached, cached, written, output = (
        sum(part.get(f"{name}_tokens") or 0 for part in parts)
        for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    return text, calls, Tokens(uncached + cached + written, cached, written, output)
