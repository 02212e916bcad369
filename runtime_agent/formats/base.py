"""The interface of an API format, and the format-neutral types that cross it."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Protocol, cast

import msgspec

from runtime_agent.errors import AttemptFault
from runtime_agent.formats.deferred_fields import DeferredFields

TEMPLATE_MODEL = "template"
_NO_HEADERS: Mapping[str, str] = frozendict()


class Usage(msgspec.Struct, frozen=True, gc=False):
    """Token counts. `cached_tokens` and `cache_write_tokens` are parts of `input_tokens`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    estimated: bool = False
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0  # a part of `output_tokens`, if the provider states it

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.estimated or other.estimated,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


class Request(msgspec.Struct):
    """A caller's validated request, with the format-neutral facts that the call path needs."""

    format: Format
    body: Mapping[str, Any]
    streamed: bool = False
    choice_count: int = 1
    input_tokens: int = 0  # an estimate, for a reply that reports no usage
    includes_usage: bool = False  # whether the caller asked for usage in its stream
    output_limit: int | None = None
    has_signatures: bool = False  # whether it has reasoning that may belong to another provider
    routing_view: Mapping[str, Any] | None = None
    is_stateful: bool = False  # whether it refers to state that one provider has stored
    state_provider: str | None = None  # that provider, if known
    state_endpoint: str | None = None  # the id of the endpoint that holds the state, or made the last item
    stored_tokens: int = 0  # an estimate of the stored conversation that it continues
    headers: Mapping[str, str] = _NO_HEADERS  # the caller's that its format passes on, by lower-case name
    path_suffix: str = ""  # for a variant of the format's operation, such as "/compact"
    # The caller's encoding of the large fields of `body`. It is set only if this request owns `body`.
    encoded_fields: Mapping[str, msgspec.Raw] | None = None

    def get_routing_view(self) -> Mapping[str, Any]:
        """Return the request in the shape of a chat request, as far as routing reads one."""
        return self.body if self.routing_view is None else self.routing_view

    def reuse_encoded_fields(self, outbound_body: dict[str, Any]) -> None:
        """Put the caller's encoding into `outbound_body` for each unchanged field, and free decoded ones.

        A call waits for seconds or minutes, and a decoded conversation takes several times its encoded size.
        """
        body, encoded_fields, api_format = self.body, self.encoded_fields or {}, self.format
        for name, encoded_value in encoded_fields.items():
            if name in outbound_body and outbound_body[name] is body[name]:
                outbound_body[name] = encoded_value
        deferred_body = self.body = DeferredFields(
            body, encoded_fields, lambda name: msgspec.json.decode(encoded_fields[name])
        )
        if isinstance(body, dict):
            body.clear()  # the HTTP handler still refers to it
        if self.routing_view is not None:
            parse_request = cast(ConversationFormat, api_format).parse_request
            self.routing_view = DeferredFields(
                self.routing_view,
                ("messages", "tools"),
                lambda name: parse_request(deferred_body, False).get_routing_view()[name],
            )


class RequestSettings(msgspec.Struct, frozen=True):
    """What a deployment changes in each request that it sends."""

    upstream_model: str
    params: dict[str, Any]
    max_tokens_field: str | None
    fallback_prompt: str | None
    stream_usage: bool
    provider: str = ""
    max_output_tokens: int | None = None
    needs_thought_signatures: bool = False
    # Optional fields that the server has rejected, and their replacements. It grows as they are discovered.
    field_repairs: dict[str, str | None] = {}


class BodyOptions(msgspec.Struct, gc=False):
    """What one attempt changes in its request."""

    output_limit: float | None = None
    is_degraded: bool = False  # whether the model replaces a stronger one
    keeps_reasoning: bool = True  # false once the provider has rejected the reasoning in the history
    is_home: bool = True  # whether the provider is the first of the route to speak the caller's format


class ParsedReply(msgspec.Struct):
    """A provider's complete reply."""

    body: dict[str, Any]
    text: str
    usage: Usage
    fault: Literal["empty", "content_filter"] | None = None
    error: AttemptFault | None = None  # the provider failed in the middle, and may still bill the usage
    is_truncated: bool = False  # the reply ended at its output limit
    wire_id: Any = None  # of a translated reply: the `id` in the provider's own, or "" if it has none


class StreamParser(Protocol):
    """The state of one attempt's stream. Bytes are pushed in, so it does no I/O."""

    @property
    def has_output(self) -> bool:
        """Whether there has been text, reasoning or a tool call."""

    @property
    def has_end_marker(self) -> bool:
        """Whether the provider has said that the stream is over."""

    @property
    def event_count(self) -> int:
        """The number of events so far, without keep-alives."""

    @property
    def fault(self) -> AttemptFault | None:
        """What ended the stream. The chunks before it are still returned."""

    @property
    def provider_fault(self) -> AttemptFault | None:
        """A fault that the provider stated, which fails even a complete reply."""

    @property
    def is_complete(self) -> bool:
        """Whether the reply is complete if the stream ends now."""

    @property
    def has_every_choice(self) -> bool:
        """Whether nothing but the usage can follow."""

    def feed(self, data: bytes) -> list[Any]:
        """Parse `data` and return the caller's chunks. Empty `data` marks the end of the stream."""

    def feed_reply(self, body: dict[str, Any]) -> list[Any]:
        """Return a complete reply as the caller's chunks."""

    def feed_chunks(self, chunks: Iterable[dict[str, Any]]) -> list[Any]:
        """Parse decoded chunks, and return them as the caller's."""

    def flush(self) -> list[Any]:
        """Return the chunks that were held back. Call it once, when the reply is complete."""

    def build_reply(self) -> ParsedReply:
        """Assemble the chunks received so far into a reply."""

    def get_response_id(self) -> Any:
        """Return the `id` that the provider has given its reply so far, or None."""

    def get_partial_usage(self) -> Usage | None:
        """Return the usage of a stream that ended early, or None if it had no output."""


class Adapter(Protocol):
    """Carries a caller's request to an endpoint, and its reply back in the caller's format."""

    name: str  # of the format that the endpoint speaks
    path: str

    def build_body(self, request: Request, settings: RequestSettings, options: BodyOptions) -> dict[str, Any]:
        """Return the body to send."""

    def get_headers(self, request: Request) -> tuple[str, ...]:
        """Return the header lines to send, besides the endpoint's own."""

    def parse_reply(self, request: Request, content: bytes) -> ParsedReply:
        """Parse the body of a 2xx response. Raises `AttemptFault` if it is not a reply."""

    def parse_error(self, status: int, headers: Mapping[str, str], content: bytes) -> AttemptFault:
        """Classify a response that is not 2xx. Header names are in lower case."""

    def create_stream_parser(self, request: Request, as_json: bool) -> StreamParser:
        """Return a parser whose chunks are dicts or, with `as_json`, JSON bytes."""


class Format(Adapter, Protocol):
    """One API. As an `Adapter`, it passes a request through with only the fields that we own changed."""

    kind: Literal["chat", "embedding"]

    def parse_body(self, request: Request, content: bytes) -> ParsedReply:
        """Parse a reply that is one JSON object. Raises `AttemptFault` if it is not one."""

    def build_template_reply(self, request: Request, text: str) -> ParsedReply | None:
        """Return `text` as a reply, or None if fixed text cannot answer `request`."""


class ConversationFormat(Format, Protocol):
    """An API for conversations, which a caller can speak over HTTP."""

    id_prefix: str
    keep_alive: bytes
    end_marker: bytes
    verbatim_fields: tuple[str, ...]  # large request fields whose encoding may be forwarded as it is
    forwarded_header_prefix: tuple[str, ...]  # of the caller's headers that reach a provider of this format

    def parse_request(self, body: Mapping[str, Any], streamed: bool) -> Request:
        """Validate a caller's request. Raises `RequestRefused` if it is malformed."""

    def encode_events(self, chunks: list[bytes]) -> bytes:
        """Frame JSON chunks as server-sent events."""

    def build_error_event(self, status: int, body: dict[str, Any], event_count: int) -> dict[str, Any]:
        """Return the event that ends a stream after `event_count` others. `body` is in OpenAI's shape."""
