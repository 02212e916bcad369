"""The neutral form through which one API's requests and replies are translated into another's.

Loops over parts and events test `type(part) is`, which is several times faster than `isinstance` or a class
pattern on a `Struct`.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from hashlib import sha256
from typing import Any, Literal, Protocol, final

import msgspec

from runtime_agent.errors import UnsupportedError
from runtime_agent.formats.base import Request, Usage

type StopReason = Literal["stop", "length", "tool_calls", "content_filter"]

_PORTABLE_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


@final
class Text(msgspec.Struct):
    """Text in a turn or in a tool's result."""

    text: str


@final
class Image(msgspec.Struct):
    """An image. `url` may be a data URL."""

    url: str
    detail: str | None = None


@final
class Document(msgspec.Struct):
    """A file such as a PDF. `url` may be a data URL."""

    url: str
    filename: str | None = None


@final
class ToolCall(msgspec.Struct):
    """The model's call of a tool. `arguments` is JSON text."""

    id: str
    name: str
    arguments: str


@final
class ToolResult(msgspec.Struct):
    """What a tool returned."""

    call_id: str
    parts: list[Text | Image | Document]
    is_error: bool = False


@final
class Reasoning(msgspec.Struct):
    """The model's earlier reasoning. `signature` is opaque, and is tagged with the provider that made it."""

    text: str
    signature: str | None = None


type Part = Text | Image | Document | ToolCall | ToolResult | Reasoning


class Turn(msgspec.Struct):
    """One message. A tool's result is a part of a user turn."""

    role: Literal["system", "user", "assistant"]
    parts: list[Part]


class Tool(msgspec.Struct):
    """A function that the caller runs."""

    name: str
    description: str | None
    parameters: dict[str, Any]
    strict: bool = False


class OutputSchema(msgspec.Struct):
    """Structured output. With no `schema`, it is any JSON object."""

    schema: dict[str, Any] | None = None
    name: str = "output"
    strict: bool = False
    description: str | None = None


class Prompt(msgspec.Struct):
    """A request in neutral form. `required_tool` names the one tool that must be called."""

    turns: list[Turn]
    tools: list[Tool] = []
    tool_choice: Literal["auto", "none", "required"] | None = None
    required_tool: str | None = None
    parallel_tool_calls: bool | None = None
    output_schema: OutputSchema | None = None
    reasoning_effort: str | None = None
    verbosity: str | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop: list[str] = []
    user: str | None = None


@final
class TextDelta(msgspec.Struct):
    """More of the reply's text."""

    text: str


@final
class ReasoningDelta(msgspec.Struct):
    """More of the reply's reasoning."""

    text: str


@final
class SignatureDelta(msgspec.Struct):
    """The signature of the reasoning so far, which ends that block."""

    signature: str


@final
class ToolCallStart(msgspec.Struct):
    """The start of a tool call. Its arguments follow, before any other event."""

    id: str
    name: str


@final
class ArgumentsDelta(msgspec.Struct):
    """More of the current tool call's arguments."""

    text: str


type ReplyEvent = TextDelta | ReasoningDelta | SignatureDelta | ToolCallStart | ArgumentsDelta


class EventReader(Protocol):
    """Turns one API's stream chunks into neutral events. It does no I/O."""

    model: str  # as the provider names it

    def read_chunk(self, chunk: dict[str, Any]) -> Iterable[ReplyEvent]:
        """Return the events of one chunk."""

    def flush(self) -> Iterable[ReplyEvent]:
        """Return the events that were held back until the end."""


class EventWriter(Protocol):
    """Turns neutral events into one API's stream chunks. It does no I/O."""

    def write_start(self, model: str) -> Iterable[dict[str, Any]]:
        """Return the chunks that begin a reply."""

    def write_event(self, event: ReplyEvent) -> Iterable[dict[str, Any]]:
        """Return the chunks of one event."""

    def write_end(self, stop_reason: StopReason, usage: Usage) -> Iterable[dict[str, Any]]:
        """Return the chunks that end a reply."""


class Translator(Protocol):
    """The translation of one API to and from the neutral form. A module implements it."""

    def read_prompt(self, request: Request) -> Prompt:
        """Return a caller's request in neutral form. Raises `UnsupportedError` if it has none."""

    def write_prompt(self, prompt: Prompt) -> dict[str, Any]:
        """Return a request body, with no model or output limit. Raises `UnsupportedError`."""

    def create_reader(self) -> EventReader:
        """Return a reader for one reply."""

    def create_writer(self, request: Request) -> EventWriter:
        """Return a writer for the reply to `request`."""

    def get_stop_reason(self, body: dict[str, Any]) -> StopReason:
        """Return why a complete reply ended. A tool call need not be reported as `tool_calls`."""


def check_fields(
    fields: Mapping[str, Any], known: Collection[str], owner: str, defaults: Mapping[str, Any] = {}
) -> None:
    """Raise `UnsupportedError` for a field that is not `known`, unless it is empty or has its default."""
    for name, value in fields.items():
        if value and name not in known and value != defaults.get(name):
            raise UnsupportedError(f"the {owner} field {str(name)[:64]!r}")


def read_output_schema(
    output_format: dict[str, Any], field_name: str, schema_key: str | None = None
) -> OutputSchema | None:
    """Read one of OpenAI's output formats, whose schema is in `output_format` or under its `schema_key`."""
    match output_format.get("type", "text"):
        case "text":
            return None
        case "json_object":
            return OutputSchema()
        case "json_schema":
            fields = output_format[schema_key] if schema_key else output_format
            return OutputSchema(
                fields["schema"],
                fields.get("name", "output"),
                bool(fields.get("strict")),
                fields.get("description"),
            )
    raise UnsupportedError(f"this kind of {field_name}")


def read_function(fields: dict[str, Any]) -> Tool:
    """Read the definition of a function in one of OpenAI's APIs."""
    return Tool(
        fields["name"], fields.get("description"), fields.get("parameters") or {}, bool(fields.get("strict"))
    )


def get_portable_call_id(call_id: str) -> str:
    """Return `call_id`, or a stable replacement if some vendor would reject its characters or length."""
    if _PORTABLE_CALL_ID.fullmatch(call_id):
        return call_id
    return f"call_{sha256(call_id.encode(errors='replace')).hexdigest()[:24]}"


def get_portable_user(user: str | None) -> str | None:
    """Return `user`, or a stable replacement if it is longer than OpenAI accepts."""
    return user if user is None or len(user) <= 64 else sha256(user.encode(errors="replace")).hexdigest()


def omit_none(**fields: Any) -> dict[str, Any]:
    """Return the fields whose value is not None."""
    return {name: value for name, value in fields.items() if value is not None}


def get_result_parts(result: ToolResult) -> list[Text | Image | Document]:
    """Return a tool result's parts for an API with no `is_error`, where the text has to say it."""
    return [Text("Error:"), *result.parts] if result.is_error else result.parts


def merge_turns(turns: Iterable[Turn]) -> list[Turn]:
    """Join consecutive turns of one role, and drop blank text and empty turns, which some APIs reject."""
    merged: list[Turn] = []
    for turn in turns:
        parts = [part for part in turn.parts if type(part) is not Text or part.text.strip()]
        if merged and merged[-1].role == turn.role:
            merged[-1].parts += parts
        elif parts:
            merged.append(Turn(turn.role, parts))
    return merged
