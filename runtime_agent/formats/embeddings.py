"""OpenAI's embeddings API."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Never

import msgspec

from runtime_agent.errors import AttemptFault, RequestRefused
from runtime_agent.formats.base import BodyOptions, ParsedReply, Request, RequestSettings, Usage
from runtime_agent.formats.json_body import SHAPE_ERRORS, apply_field_repairs, apply_params
from runtime_agent.formats.openai_body import decode_success_body, parse_usage
from runtime_agent.formats.openai_errors import classify_response
from runtime_agent.formats.tokens import estimate_text_tokens


class _EmbeddingsSchema(msgspec.Struct):
    model: str
    input: (
        Annotated[str, msgspec.Meta(min_length=1)]
        | Annotated[list[str | int | list[int]], msgspec.Meta(min_length=1)]
    )
    dimensions: Annotated[int, msgspec.Meta(ge=1)] | None = None
    encoding_format: Literal["float", "base64"] | None = None


class EmbeddingsFormat:
    """The `Format` of `/embeddings`."""

    kind: Literal["chat", "embedding"] = "embedding"
    name = "embeddings"
    path = "/embeddings"
    parse_error = staticmethod(classify_response)

    def parse_request(self, body: Mapping[str, Any]) -> Request:
        """Validate a caller's request. Raises `RequestRefused` if it is malformed."""
        try:
            fields = msgspec.convert(body, _EmbeddingsSchema)
        except msgspec.ValidationError as error:
            raise RequestRefused(f"invalid embeddings request: {error}") from None
        items = [fields.input] if isinstance(fields.input, str) else fields.input
        return Request(self, body, input_tokens=math.ceil(sum(map(_estimate_item_tokens, items))))

    def build_body(self, request: Request, settings: RequestSettings, options: BodyOptions) -> dict[str, Any]:
        """Return the caller's body with the deployment's model and params."""
        body = {**request.body, "model": settings.upstream_model}
        apply_params(body, settings.params)
        apply_field_repairs(body, settings.field_repairs)
        return body

    def get_headers(self, request: Request) -> tuple[str, ...]:
        """Return no headers."""
        return ()

    def parse_reply(self, request: Request, content: bytes) -> ParsedReply:
        """Parse a list of embeddings. It counts as empty unless it has a vector for each input."""
        body = decode_success_body(content)
        try:
            vector_count = sum(1 for item in body["data"] if item["embedding"])
        except SHAPE_ERRORS:
            raise AttemptFault("unreadable", "unreadable (not a list of embeddings)", 200) from None
        inputs = request.body["input"]
        is_single_input = isinstance(inputs, str) or isinstance(next(iter(inputs)), int)
        expected_count = 1 if is_single_input else len(inputs)
        usage = parse_usage(body, request) or Usage(request.input_tokens, estimated=True)
        return ParsedReply(body, "", usage, None if vector_count == expected_count else "empty")

    parse_body = parse_reply

    def create_stream_parser(self, request: Request, as_json: bool) -> Never:
        """Raise `TypeError`: this API has no streams."""
        raise TypeError("an embeddings request cannot be streamed")

    def build_template_reply(self, request: Request, text: str) -> None:
        """Return None: text cannot replace a vector."""


EMBEDDINGS = EmbeddingsFormat()


def _estimate_item_tokens(item: str | int | list[int]) -> float:
    if isinstance(item, str):
        return estimate_text_tokens(item)
    return len(item) if isinstance(item, list) else 1
