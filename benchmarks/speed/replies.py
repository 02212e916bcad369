"""The upstream's replies in the three formats, and the check that a client received one complete."""

import json
from typing import NamedTuple

import msgspec

from benchmarks.speed.inputs import CHUNK_TEXT, REPLY_TEXT

_CHAT_FIELDS = {"id": "chatcmpl-9XbT2kq7LmPz4Rv8Yw1Nc5Hd3Fj6A", "created": 1_700_000_000, "model": "small"}
_CHAT_USAGE = {"prompt_tokens": 250, "completion_tokens": 10, "total_tokens": 260}
_USAGE = {"input_tokens": 250, "output_tokens": 10}
_MESSAGE = {"id": "msg_01XFDUDYJgAACzvnptvVoYEL", "type": "message", "role": "assistant"}
_RESPONSE = {"id": "resp_67ccd2bed1ec8190b14f", "object": "response", "created_at": 1_700_000_000}


class StreamEvents(NamedTuple):
    """The bytes before the text, of one chunk of text, and after the text."""

    opening: bytes
    chunk: bytes
    closing: bytes


def build_body(format_name):
    """Build a reply of `REPLY_TEXT` that is not streamed, or of one embedding."""
    if format_name == "chat":
        message = {"role": "assistant", "content": REPLY_TEXT}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        body = _CHAT_FIELDS | {"object": "chat.completion", "choices": choices, "usage": _CHAT_USAGE}
    elif format_name == "messages":
        body = _build_message([{"type": "text", "text": REPLY_TEXT}], "end_turn")
    elif format_name == "responses":
        body = _build_response(REPLY_TEXT)
    else:
        vector = [round(index / 7919 - 0.1, 9) for index in range(1536)]
        data = [{"object": "embedding", "index": 0, "embedding": vector}]
        body = {"object": "list", "model": "vectors", "data": data, "usage": _CHAT_USAGE}
    return _encode_json(body)


def build_stream_events(format_name, chunk_count):
    """Build the events of a stream that has `chunk_count` chunks of `CHUNK_TEXT`."""
    if format_name == "chat":
        return StreamEvents(
            _build_chat_event({"role": "assistant", "content": ""}),
            _build_chat_event({"content": CHUNK_TEXT}),
            _build_chat_event({}, "stop") + _build_chat_event(usage=_CHAT_USAGE) + b"data: [DONE]\n\n",
        )
    if format_name == "messages":
        return StreamEvents(
            _build_event("message_start", message=_build_message([], None))
            + _build_event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
            _build_event("content_block_delta", index=0, delta={"type": "text_delta", "text": CHUNK_TEXT}),
            _build_event("content_block_stop", index=0)
            + _build_event("message_delta", delta={"stop_reason": "end_turn"}, usage=_USAGE)
            + _build_event("message_stop"),
        )
    response = _build_response(CHUNK_TEXT * chunk_count)
    (item,) = response["output"]
    position = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    empty_response = response | {"status": "in_progress", "output": [], "usage": None}
    return StreamEvents(
        _build_event("response.created", response=empty_response)
        + _build_event("response.output_item.added", output_index=0, item=item | {"content": []})
        + _build_event("response.content_part.added", **position, part=item["content"][0] | {"text": ""}),
        _build_event("response.output_text.delta", **position, delta=CHUNK_TEXT),
        _build_event("response.output_item.done", output_index=0, item=item)
        + _build_event("response.completed", response=response),
    )


def is_complete(format_name, body, chunk_count):
    """Return whether `body` has the upstream's whole text and a normal end. 0 chunks means no stream."""
    try:
        if chunk_count:
            return _read_stream(format_name, body) == (CHUNK_TEXT * chunk_count, True)
        return _read_body(format_name, msgspec.json.decode(body)) == (REPLY_TEXT, True)
    except msgspec.DecodeError, LookupError:
        return False


def _read_body(format_name, body):
    if format_name == "chat":
        return body["choices"][0]["message"]["content"], body["choices"][0]["finish_reason"] == "stop"
    if format_name == "messages":
        return body["content"][0]["text"], body["stop_reason"] == "end_turn"
    return body["output"][0]["content"][0]["text"], body["status"] == "completed"


def _read_stream(format_name, body):
    events = [msgspec.json.decode(line[6:]) for line in body.split(b"\n") if line.startswith(b"data: {")]
    if format_name == "chat":
        choices = [choice for event in events for choice in event["choices"]]
        has_stopped = any(choice.get("finish_reason") == "stop" for choice in choices)
        text = "".join(choice["delta"].get("content") or "" for choice in choices)
        return text, has_stopped and body.rstrip().endswith(b"data: [DONE]")
    if format_name == "messages":
        text = "".join(event["delta"]["text"] for event in events if event["type"] == "content_block_delta")
        return text, events[-1]["type"] == "message_stop" and events[-2]["delta"]["stop_reason"] == "end_turn"
    text = "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")
    return text, events[-1]["type"] == "response.completed"


def _build_message(content, stop_reason):
    fields = {"content": content, "stop_reason": stop_reason, "stop_sequence": None, "usage": _USAGE}
    return _MESSAGE | {"model": "small"} | fields


def _build_response(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [_MESSAGE | {"status": "completed", "content": content}]
    usage = _USAGE | {"total_tokens": 260}
    return _RESPONSE | {"model": "small", "status": "completed", "output": output, "usage": usage}


def _build_chat_event(delta=None, finish_reason=None, usage=None):
    choices = [] if usage else [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    chunk = _CHAT_FIELDS | {"object": "chat.completion.chunk", "choices": choices, "usage": usage}
    return b"data: %b\n\n" % _encode_json(chunk)


def _build_event(event_type, **fields):
    return b"event: %b\ndata: %b\n\n" % (event_type.encode(), _encode_json({"type": event_type} | fields))


def _encode_json(body):
    return json.dumps(body, separators=(",", ":")).encode()
