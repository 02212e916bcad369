"""Reads a request and its replies in neutral form, whichever API they came in."""

from typing import Any

import msgspec

from runtime_agent.errors import UnsupportedError
from runtime_agent.formats import neutral
from runtime_agent.formats.base import Request
from runtime_agent.formats.json_body import SHAPE_ERRORS
from runtime_agent.formats.translation import FORMATS, TRANSLATORS

# What defines the task. The other fields, such as a vendor's sampling options, are sent but not read.
_TASK_FIELDS = frozenset({
    "messages", "input", "instructions", "system", "tools", "tool_choice", "response_format", "text",
    "output_config", "max_tokens", "modalities", "n", "functions",
})  # fmt: skip
# Fields with which a provider acts for the caller, or reads what it has stored.
_HOSTED_FIELDS = (
    "web_search_options", "search_parameters", "enable_search", "mcp_servers", "container", "plugins",
    "data_sources", "prompt", "background", "conversation", "previous_response_id",
)  # fmt: skip


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a model replied. `failure` is the fault of a call that got no reply."""

    text: str = ""
    tool_calls: tuple[tuple[str, str], ...] = ()  # each a name, and its arguments as JSON text
    is_cut_off: bool = False
    failure: str | None = None


def read_task(request: Request) -> neutral.Prompt:
    """Return what `request` asks for.

    Raises `UnsupportedError` if it must not be sent twice, or if its answers cannot be compared: it uses a
    hosted tool, refers to stored state, or asks for something other than one reply in text.
    """
    body = request.body
    if request.is_stateful or request.path_suffix or request.format.kind != "chat":
        raise UnsupportedError("stored state")
    if name := next((name for name in _HOSTED_FIELDS if body.get(name) not in (None, False, "", [])), None):
        raise UnsupportedError(f"the request field {name!r}")
    fields = {name: value for name, value in body.items() if name in _TASK_FIELDS}
    try:
        return TRANSLATORS[request.format.name].read_prompt(msgspec.structs.replace(request, body=fields))
    except (*SHAPE_ERRORS, ValueError):
        raise UnsupportedError("a field of an unexpected shape") from None


def read_answer(request: Request, body: dict[str, Any]) -> Answer:
    """Return the answer in `body`, a complete reply to `request`. Its reasoning is left out."""
    translator = TRANSLATORS[request.format.name]
    parser, reader = (
        FORMATS[request.format.name].create_stream_parser(request, False),
        translator.create_reader(),
    )
    text, tool_calls = "", list[tuple[str, str]]()
    events = [event for chunk in parser.feed_reply(body) for event in reader.read_chunk(chunk)]
    for event in (*events, *reader.flush()):
        match event:
            case neutral.TextDelta():
                text += event.text
            case neutral.ToolCallStart():
                tool_calls.append((event.name, ""))
            case neutral.ArgumentsDelta():
                tool_calls[-1] = tool_calls[-1][0], tool_calls[-1][1] + event.text
    return Answer(text, tuple(tool_calls), translator.get_stop_reason(body) == "length")
