"""Determines which capabilities a request requires of a model."""

from collections.abc import Iterator, Mapping
from typing import Any

from runtime_agent.errors import RequestRefused
from runtime_agent.formats.tokens import list_attachment_types
from runtime_agent.routing.features import MALFORMED_REQUEST_ERRORS, MALFORMED_REQUEST_MESSAGE, Features

# OpenAI's content part types, then those of servers that extend its chat API.
_CAPABILITIES_BY_PART_TYPE = {
    "image_url": "images",
    "input_audio": "audio",
    "file": "documents",
    "image": "images",
    "audio_url": "audio",
    "document": "documents",
    "document_url": "documents",
}


def find_required_capabilities(features: Features, request: Mapping[str, Any] | None) -> frozenset[str]:
    """Return the capabilities that a request requires. If `request` is None, only "tools" can be known.

    Raises `RequestRefused` if `request` is malformed.
    """
    required = {"tools"} if features.tools_count else set()
    if request is not None:
        try:
            required.update(_iter_request_capabilities(request))
        except MALFORMED_REQUEST_ERRORS:
            raise RequestRefused(MALFORMED_REQUEST_MESSAGE) from None
    return frozenset(required)


def _iter_request_capabilities(request: Mapping[str, Any]) -> Iterator[str]:
    roles = {message.get("role") for message in request["messages"]}
    if request.get("tools") or request.get("functions") or "tool" in roles or "function" in roles:
        yield "tools"
    if "audio" in (request.get("modalities") or ()):
        yield "audio"
    if (request.get("response_format") or {}).get("type", "text") != "text":
        yield "structured_output"
    yield from filter(None, map(_CAPABILITIES_BY_PART_TYPE.get, list_attachment_types(request)))
